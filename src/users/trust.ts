/** What a system-wide daemon may open as root. */
import { lstatSync, readlinkSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { shellWord } from "../core/format.js";
import { fail } from "../core/problem.js";

const STICKY = 0o1000;
const MAX_LINKS = 40;

/** The first part of the path, or of a link in it, that another user could write to or replace. */
function weakPartOf(path: string, linksLeft = MAX_LINKS): string | undefined {
  const parts = path.split("/").filter(Boolean);
  let at = "/";
  for (const [nth, part] of parts.entries()) {
    at = join(at, part);
    const stat = lstatSync(at, { throwIfNoEntry: false });
    // In a sticky folder, anyone could be the first to make it.
    if (!stat) return lstatSync(dirname(at)).mode & 0o022 ? dirname(at) : undefined;
    if (stat.uid !== 0) return at;
    if (stat.isSymbolicLink()) {
      const target = resolve(dirname(at), readlinkSync(at), ...parts.slice(nth + 1));
      return linksLeft > 0 ? weakPartOf(target, linksLeft - 1) : at;
    }
    if (stat.mode & 0o022 && !(stat.mode & STICKY && nth < parts.length - 1)) return at;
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
      `Move it to a place of root's, or run \`chown root ${shellWord(weak)}; chmod go-w ${shellWord(weak)}\`.`,
  );
}
