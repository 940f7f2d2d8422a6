/** Unix accounts, as the machine's name service has them, so that LDAP and the like count too. */

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { fail } from "../core/problem.js";
import { isOutOfResources } from "../system/proc.js";
import { SYSTEM_PATH } from "../system/programs.js";
import type { User } from "../system/user.js";

const LOOKUP_TIMEOUT_MS = 10_000;

export interface Account extends User {
  home: string;
  shell: string;
}

/** Nothing, if there is no such entry. A name service that does not answer is no word that there is none. */
async function ask(program: "getent" | "id", ...args: string[]): Promise<string | undefined> {
  const options = { env: { PATH: SYSTEM_PATH }, timeout: LOOKUP_TIMEOUT_MS };
  try {
    return (await promisify(execFile)(program, args, options)).stdout.trim() || undefined;
  } catch (error) {
    if (typeof (error as { code?: unknown }).code === "number") return undefined;
    if (isOutOfResources(error)) throw error;
    return fail(
      "internal_error",
      `\`${program}\` does not say who ${args.at(-1)} is.`,
      "Mend the name service.",
    );
  }
}

export async function findAccount(nameOrUid: string | number): Promise<Account | undefined> {
  const entry = await ask("getent", "passwd", "--", `${nameOrUid}`);
  const [name, , uid, gid, , home, shell] = entry?.split("\n")[0]?.split(":") ?? [];
  if (name === undefined) return undefined;
  const groups = (await ask("id", "-G", "--", name))?.split(" ").map(Number) ?? [Number(gid)];
  return { name, uid: Number(uid), gid: Number(gid), groups, home: home || "/", shell: shell || "/bin/sh" };
}

export async function findGroup(name: string): Promise<number | undefined> {
  const gid = (await ask("getent", "group", "--", name))?.split(":")[2];
  return gid === undefined ? undefined : Number(gid);
}

/** What a login would set, and no more. */
export const loginEnvOf = ({ name, home, shell }: Account): Record<string, string> => ({
  ...{ HOME: home, USER: name, LOGNAME: name, SHELL: shell },
  PATH: "/usr/local/bin:/usr/bin:/bin",
});

/** Makes the default service user. Engines keep their caches in its home. */
export const USERADD = "useradd --system --create-home --home-dir /var/cache/hotdesk --groups video hotdesk";
