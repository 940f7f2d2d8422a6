import { realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";

/** The arguments that run this same hotdesk, whatever the PATH is. main.js is in the bundle, dist/cli. */
export const selfArgv = (): [node: string, main: string] => [
  process.execPath,
  realpathSync(fileURLToPath(new URL("./main.js", import.meta.url))),
];
