/** The checks that could refuse a launch, which run before anything is evicted for it. */
import { statSync } from "node:fs";
import type { Problem } from "../../common/problem.js";
import { exclusionsOf, type State } from "../../core/index.js";
import type { Recipe } from "../../engines/recipe.js";
import { statOf } from "../../engines/sizes/files.js";
import { weigh } from "../../engines/sizes/weights.js";
import { hostOf, isListening, isLoopback } from "../../system/ports.js";
import { findProgram } from "../../system/programs.js";

/** Runs an action with the file rights of the models' user. */
export type AsModelUser = <T>(action: () => T) => T;

export async function obstacleTo(
  recipe: Recipe,
  state: State,
  asModel: AsModelUser,
): Promise<Problem | undefined> {
  const { spec, proxy } = recipe;
  // A port that one of our own attempts has is the planner's to free.
  const isOurs = () =>
    [...state.holders].some(({ exclusions }) => exclusionsOf(spec).some((key) => exclusions.includes(key)));
  const taken = spec.address !== null && !isOurs() && (await takenAddress(recipe, new URL(proxy)));
  return asModel(() => missingPart(recipe)) ?? (taken && !isOurs() ? taken : undefined);
}

function isClosed(path: string): boolean {
  try {
    statSync(path);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EACCES";
  }
}

export function missingPart(recipe: Recipe): Problem | undefined {
  const { spec, argv, env, cwd, files, engine, isWritten, container } = recipe;
  const problem = (cause: string, hint: string): Problem => ({
    code: "launch_failed",
    message: `${spec.name} cannot start: ${cause}.`,
    hint,
  });
  const [program] = argv;
  if (program === undefined && !container)
    return problem("it has no cmd", "Give it one: hotdesk serves only what it starts.");
  if (!statOf(cwd)?.isDirectory())
    return problem(`there is no folder ${cwd}`, "Correct its `folder` in the config.");
  if (program !== undefined && !container && !findProgram(program, env.PATH, cwd)) {
    const cause = program.includes("/")
      ? `${program} is not a file that can be run`
      : `${program} is not on the daemon's PATH`;
    const key = isWritten ? "`cmd`" : "`program`";
    if (program === "llama-server")
      return problem(
        cause,
        `Fetch it with \`hotdesk engine fetch\`, or give its full path in the model's ${key}.`,
      );
    return problem(cause, `Install it, or give its full path in the model's ${key}.`);
  }
  if (recipe.contradiction) return problem(recipe.contradiction.cause, recipe.contradiction.hint);
  // The repository is downloaded before the launch.
  if (recipe.hub?.isRequired && files.length === 0) return undefined;
  const absent = files.find(
    (file) => !(engine?.takes === "repository" ? statOf(file) : statOf(file)?.isFile()),
  );
  if (absent !== undefined && isClosed(absent))
    return problem(
      `the user that it runs as may not reach ${absent}`,
      "Move it, or give that user access to the folders above it.",
    );
  if (absent !== undefined)
    return problem(
      statOf(absent) ? `${absent} is a folder or a pipe, and not a file` : `there is no file ${absent}`,
      engine?.checkout
        ? `Set its \`folder\` to your checkout of ${engine.name}.`
        : "Correct its `model` in the config.",
    );
  const mount = container?.mounts.find(({ source }) => !statOf(source))?.source;
  if (mount !== undefined)
    return problem(`there is no ${mount} to mount`, "Create it, or correct its `mounts`.");
  const { damage } = weigh(recipe);
  return damage?.refuses ? problem(damage.cause, "Download it again, or name another file.") : undefined;
}

/** Whether the address falls silent when the model stops. A server on another machine may stay up. */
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
