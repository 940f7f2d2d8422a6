/** The checks that could refuse a launch. They run before anyone is evicted for it. */
import { statSync } from "node:fs";
import type { Problem } from "../core/problem.js";
import type { Recipe } from "../engines/engine.js";
import { hostOf, isListening, isLoopback } from "../system/ports.js";
import { findProgram } from "../system/programs.js";

export function missingPart({ spec, argv, env, cwd, files, engine }: Recipe): Problem | undefined {
  const problem = (cause: string, hint: string): Problem => ({
    code: "launch_failed",
    message: `${spec.name} cannot start: ${cause}.`,
    hint,
  });
  const [program = ""] = argv;
  if (!findProgram(program, env.PATH, cwd)) {
    const cause = program.includes("/")
      ? `${program} is not a file that can be run`
      : `${program} is not on the daemon's PATH`;
    return problem(
      cause,
      `Install it, or give its full path in the model's ${engine && files.length > 0 ? "`program`" : "`cmd`"}.`,
    );
  }
  const absent = files.find((file) => !statSync(file, { throwIfNoEntry: false })?.isFile());
  return absent === undefined
    ? undefined
    : problem(`there is no file ${absent}`, "Correct its `model` in the config.");
}

/** Whether its address falls silent when it stops. A server on another machine may just stay up. */
export const ownsAddress = (recipe: Recipe, url: URL): boolean =>
  recipe.stopArgv !== null || isLoopback(hostOf(url));

export async function takenAddress(recipe: Recipe, url: URL): Promise<Problem | undefined> {
  if (!ownsAddress(recipe, url) || !(await isListening(url))) return undefined;
  return {
    code: "launch_failed",
    message: `${recipe.spec.name} cannot start: something else already listens on ${url.host}.`,
    hint: "Stop that program, or give the model another port.",
  };
}
