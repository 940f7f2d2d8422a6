import { execFile } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { delimiter, resolve } from "node:path";
import { succeeds, tryGet } from "./try.js";

/** Root runs nothing from a folder that the environment names. */
export const SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

export const mayAccess = (path: string, mode: number): boolean => succeeds(() => accessSync(path, mode));

export function isExecutable(path: string): boolean {
  // Most places have no such file, and an exception for each is slow.
  const stats = tryGet(() => statSync(path, { throwIfNoEntry: false }));
  return stats?.isFile() === true && mayAccess(path, constants.X_OK);
}

export const runsCleanly = (program: string, args: string[], timeout: number): Promise<boolean> =>
  new Promise((resolve) => execFile(program, args, { timeout }, (error) => resolve(!error)));

/** Where a shell in `cwd`, with this PATH, would look for a program. */
export const searchedFor = (name: string, path = process.env.PATH ?? "", cwd = "."): string[] =>
  (name.includes("/") ? [""] : [...new Set(path.split(delimiter))]).map((folder) =>
    resolve(cwd, folder, name),
  );

export const findProgram = (name: string, path?: string, cwd?: string): string | undefined =>
  searchedFor(name, path, cwd).find(isExecutable);

export async function programsBeginning(start: string): Promise<string[]> {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = await Promise.all(folders.map((folder) => readdir(folder).catch(() => [])));
  return [...new Set(names.flat())].filter((name) => name.startsWith(start) && findProgram(name));
}
