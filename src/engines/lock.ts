/** Keeps the machine's other users from an engine: by a Unix socket where it can listen on one, and else by a key. */

import { randomBytes } from "node:crypto";
import { hasFlag } from "./flags.js";
import type { Recipe } from "./recipe.js";

export type Lock =
  | { by: "socket" }
  | { by: "variable"; key: string; variable: string }
  | { by: "file"; key: string; flag: string };

/** Undefined if the engine cannot be locked, or the config gives it a key of its own. */
export function lockFor(
  { engine, argv, env, isWritten, mayUseSocket }: Recipe,
  { inherited, sharesFiles }: { inherited: Record<string, string>; sharesFiles: boolean },
): Lock | undefined {
  const { socketFlag, keyVariable: variable, keyFileFlag: flag } = engine ?? {};
  if (socketFlag && mayUseSocket && sharesFiles) return { by: "socket" };
  if (argv.some((word) => word.includes("--api-key"))) return undefined;
  const key = randomBytes(24).toString("hex");
  if (variable) return env[variable] || inherited[variable] ? undefined : { by: "variable", key, variable };
  return flag && sharesFiles && !isWritten && !hasFlag(argv, flag) ? { by: "file", key, flag } : undefined;
}

/** A built command, with the socket in place of `--host` and `--port`. */
export const onSocket = ({ argv, engine }: Recipe, socket: string): string[] =>
  argv.toSpliced(argv.indexOf("--host"), 4, `${engine?.socketFlag}`, socket);

/** Where a client puts its key, in OpenAI's protocol and in Anthropic's. */
export const KEY_HEADERS = new Set(["authorization", "x-api-key"]);
