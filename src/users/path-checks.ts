/** Checks a user's paths. Root has a process of that user do it, as root sees more than they do, or on NFS less. */
import { execFile } from "node:child_process";
import { constants } from "node:fs";
import { promisify } from "node:util";
import { shellWord } from "../common/format.js";
import { fail } from "../common/problem.js";
import { asUser } from "../drivers/launcher.js";
import { isExecutable, mayAccess, searchedFor } from "../system/programs.js";
import type { User } from "../system/user.js";

const TIMEOUT_MS = 10_000;

export type PathCheck = [is: "there" | "folder" | "program" | "writable", path: string];

const TESTS: Record<PathCheck[0], string> = {
  there: '[ -e "$p" ]',
  folder: '[ -d "$p" ] && [ -x "$p" ]',
  program: '[ -f "$p" ] && [ -x "$p" ]',
  writable: '[ -w "$p" ]',
};

/** The script goes to the shell's stdin, as every user could read paths in the shell's arguments. */
const scriptFor = (checks: PathCheck[]): string =>
  checks.map(([is, path]) => `p=${shellWord(path)}; ${TESTS[is]} && printf y || printf n\n`).join("");

function passes([is, path]: PathCheck): boolean {
  if (is === "program") return isExecutable(path);
  // Only a folder has a ".".
  if (is === "folder") return mayAccess(`${path}/.`, constants.X_OK);
  return mayAccess(path, is === "there" ? constants.F_OK : constants.W_OK);
}

/** With no `user`, checks as the daemon itself. */
export async function checkPaths(user: User | undefined, checks: PathCheck[]): Promise<boolean[]> {
  if (!user || checks.length === 0) return checks.map(passes);
  const { argv, env, cwd } = asUser(user, { argv: ["/bin/sh"], env: {}, cwd: "/" });
  const [program = "", ...args] = argv;
  const options = { env, cwd, timeout: TIMEOUT_MS, killSignal: "SIGKILL" } as const;
  const answered = promisify(execFile)(program, args, options);
  answered.child.stdin?.on("error", () => undefined).end(scriptFor(checks));
  const message = `Its folder could not be checked as the user ${user.name}.`;
  const { stdout } = await answered.catch(() =>
    fail("launch_failed", message, "Check that its disk or network mount responds."),
  );
  return [...stdout].map((letter) => letter === "y");
}

/** A check for each place where the program could be. */
export const placesOf = (program: string, path?: string, cwd?: string): PathCheck[] =>
  searchedFor(program, path, cwd).map((place) => ["program", place]);
