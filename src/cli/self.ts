import { realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";

/** What runs this very command, whatever the PATH is then. */
export const selfArgv = (): [node: string, main: string] => [
  process.execPath,
  realpathSync(fileURLToPath(new URL("./main.js", import.meta.url))),
];
