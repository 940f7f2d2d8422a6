/** Whether a path is one that no other user can change, so that what it says may be run. */
import { spawnSync } from "node:child_process";
import { lstatSync, readlinkSync, type Stats } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { shellWord } from "../common/format.js";
import { fail } from "../common/problem.js";
import { SYSTEM_PATH } from "../system/programs.js";
import { ownUser, type User } from "../system/user.js";

const STICKY = 0o1000;
const MAX_LINKS = 40;

/** Many systems give each user a group of their own, and let that write to all their files. */
function isOwnGroup(gid: number, user: User): boolean {
  if (gid !== user.gid) return false;
  const { stdout } = spawnSync("getent", ["group", `${gid}`], {
    env: { PATH: SYSTEM_PATH },
    encoding: "utf8",
  });
  const [name, , , members] = (stdout ?? "").trim().split(":");
  return name === user.name && (members === "" || members === user.name);
}

/** The first part of the path, or of a link in it, that someone but root and `user` could write to or replace. */
function weakPartOf(path: string, user?: User, linksLeft = MAX_LINKS): string | undefined {
  const isOpen = ({ mode, gid }: Stats) => mode & 0o002 || (mode & 0o020 && !(user && isOwnGroup(gid, user)));
  const parts = path.split("/").filter(Boolean);
  let at = "/";
  for (const [nth, part] of parts.entries()) {
    at = join(at, part);
    const stat = lstatSync(at, { throwIfNoEntry: false });
    // In a sticky folder, anyone could be the first to make it.
    if (!stat) return isOpen(lstatSync(dirname(at))) ? dirname(at) : undefined;
    if (stat.uid !== 0 && stat.uid !== user?.uid) return at;
    if (stat.isSymbolicLink()) {
      const target = resolve(dirname(at), readlinkSync(at), ...parts.slice(nth + 1));
      return linksLeft > 0 ? weakPartOf(target, user, linksLeft - 1) : at;
    }
    if (isOpen(stat) && !(stat.mode & STICKY && nth < parts.length - 1)) return at;
  }
  return undefined;
}

export const isRootOwned = (path: string): boolean => weakPartOf(resolve(path)) === undefined;

export function requireRootOwned(what: string, path: string, hint?: string): void {
  const weak = weakPartOf(resolve(path));
  if (weak === undefined) return;
  fail(
    "cannot_start",
    `A system-wide daemon does not use that ${what}, as a user other than root can change ${weak}.`,
    hint ??
      `Move it to a folder that only root can write to, or run \`chown root ${shellWord(weak)}; chmod go-w ${shellWord(weak)}\`.`,
  );
}

/** Checks a config that was found and not named, as anyone can leave one in /tmp. */
export function requireOwnConfig(file: string): void {
  const user = ownUser();
  const weak = weakPartOf(resolve(file), user);
  if (weak === undefined) return;
  const isOthers = ![0, user.uid].includes(lstatSync(weak).uid);
  fail(
    "invalid_config",
    `${file} is not used, as another user ${isOthers ? "owns" : "can change"} ${weak === file ? "it" : weak}, and could have it run commands as you.`,
    `${isOthers ? "Work in another folder" : `Run \`chmod go-w ${shellWord(weak)}\``}. To use it as it is, name it with --config or HOTDESK_CONFIG.`,
  );
}
