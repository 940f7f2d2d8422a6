import { accessSync, constants, statSync } from "node:fs";
import { delimiter, resolve } from "node:path";

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** The file that a shell in `cwd`, with this PATH, would run. */
export function findProgram(name: string, path = process.env.PATH ?? "", cwd = "."): string | undefined {
  const folders = name.includes("/") ? [""] : path.split(delimiter);
  return folders.map((folder) => resolve(cwd, folder, name)).find(isExecutable);
}
