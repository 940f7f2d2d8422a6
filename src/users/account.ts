/** Unix accounts, as the machine's name service has them, so that LDAP and the like count too. */

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { fail } from "../common/problem.js";
import { isOutOfResources } from "../system/proc.js";
import { SYSTEM_PATH } from "../system/programs.js";
import { DAY_MS } from "../system/time.js";
import type { User } from "../system/user.js";

const LOOKUP_TIMEOUT_MS = 10_000;

export interface Account extends User {
  home: string;
  shell: string;
  /** Set if the user may not log in. */
  lock?: "expired" | "nologin";
}

/** `undefined` if there is no such entry. Throws if the name service does not answer, as the entry may then exist. */
async function ask(program: "getent" | "id", ...args: string[]): Promise<string | undefined> {
  const options = { env: { PATH: SYSTEM_PATH }, timeout: LOOKUP_TIMEOUT_MS };
  try {
    return (await promisify(execFile)(program, args, options)).stdout.trim() || undefined;
  } catch (error) {
    const { code, stdout } = error as { code?: unknown; stdout?: string };
    if (typeof code === "number") return stdout?.trim() || undefined;
    if (isOutOfResources(error)) throw error;
    const message = `\`${program}\` does not say who ${args.at(-1)} is.`;
    return fail("internal_error", message, "Check this machine's user database, such as LDAP or SSSD.");
  }
}

export async function findAccount(nameOrUid: string | number): Promise<Account | undefined> {
  const entry = await ask("getent", "passwd", "--", `${nameOrUid}`);
  const [name, , uid, gid, , home, shell] = entry?.split("\n")[0]?.split(":") ?? [];
  if (name === undefined) return undefined;
  const [gids, shadow] = await Promise.all([
    ask("id", "-G", "--", name),
    ask("getent", "shadow", "--", name),
  ]);
  const groups = gids?.split(" ").map(Number) ?? [Number(gid)];
  const lock = lockOf(shell ?? "", shadow?.split(":")[7] ?? "");
  const user = { name, uid: Number(uid), gid: Number(gid), groups };
  return { ...user, home: home || "/", shell: shell || "/bin/sh", ...(lock && { lock }) };
}

/** `expiry` is a day since 1970, as in shadow(5). A locked password is no lock, as ssh keys still work with one. */
function lockOf(shell: string, expiry: string): Account["lock"] {
  if (/^\d+$/.test(expiry) && Number(expiry) * DAY_MS <= Date.now()) return "expired";
  return /(^|\/)(nologin|false)$/.test(shell) ? "nologin" : undefined;
}

export const LOCKS = { expired: "has expired", nologin: "has no login shell" };

export function requireUnlocked({ name, lock }: Account): void {
  if (lock)
    fail(
      "forbidden",
      `The account ${name} ${LOCKS[lock]}, so it cannot start or change anything.`,
      "An admin can fix the account, or list it in `users.allowLocked`.",
    );
}

/** The uid that each of these names has now. */
export async function findUids(names: string[]): Promise<Map<string, number>> {
  const entries = names.length === 0 ? undefined : await ask("getent", "passwd", "--", ...names);
  const rows = entries?.split("\n").map((entry) => entry.split(":")) ?? [];
  return new Map(rows.map(([name = "", , uid]) => [name, Number(uid)]));
}

export async function findUserName(uid: number): Promise<string | undefined> {
  return (await ask("getent", "passwd", "--", `${uid}`))?.split(":")[0];
}

export async function findGroup(name: string): Promise<number | undefined> {
  const gid = (await ask("getent", "group", "--", name))?.split(":")[2];
  return gid === undefined ? undefined : Number(gid);
}

/** The variables that a login would set, and no more. */
export const loginEnvOf = ({ name, home, shell }: Account): Record<string, string> => ({
  HOME: home,
  USER: name,
  LOGNAME: name,
  SHELL: shell,
  PATH: "/usr/local/bin:/usr/bin:/bin",
});

/** Makes the default service user. Engines keep their caches in its home. */
export const USERADD = "useradd --system --create-home --home-dir /var/cache/hotdesk --groups video hotdesk";
