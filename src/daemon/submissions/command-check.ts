/** Refuses a command that is sure to fail at submission, not after a day in the queue and an eviction. */

import { dirname, relative, resolve } from "node:path";
import { formatBytes, shellWord } from "../../common/format.js";
import { fail } from "../../common/problem.js";
import type { ContainerOptions, Mount, Submission } from "../../core/index.js";
import { JUPYTER_PROGRAMS } from "../../engines/jupyter.js";
import type { Details } from "../../store/records.js";
import { readAt } from "../../system/read-file.js";
import type { User } from "../../system/user.js";
import { checkPaths, type PathCheck, placesOf } from "../../users/path-checks.js";
import { SHEBANG_BYTES, withParams, withScript } from "../launch/job-command.js";

const refuse = (message: string, hint: string) => fail("launch_failed", message, hint);
const sourceOf = ({ source }: Mount) => source;

/** Checks files with the rights of `user`, or else the daemon's. */
export async function checkCommand(
  { task, array }: Pick<Submission, "task" | "array">,
  details: Details,
  user?: User,
): Promise<void> {
  const { cwd, env, engine, container, isConfined, script } = details;
  const argv = withScript(withParams(details.argv, array?.params?.[0] ?? task.params), script, "");
  checkLengths(argv, env);
  if (task.after.length === 0) await requireWritable(details, user);
  if (container && isConfined) return confine(container, user);
  // An earlier job may yet create the folder or the program.
  if (task.start === "none" || task.after.length > 0) return;
  if (container) return requireMountable(container.mounts.map(sourceOf), user);

  const [program = ""] = engine ? JUPYTER_PROGRAMS.slice(-1) : argv;
  const places = (engine ? JUPYTER_PROGRAMS : [program]).flatMap((name) => placesOf(name, env.PATH, cwd));
  const here = resolve(cwd, program);
  const [hasFolder, isHere = false, ...found] = await checkPaths(user, [
    ["folder", cwd],
    ["there", here],
    ...places,
  ]);
  if (!hasFolder)
    refuse(`There is no folder ${cwd}${whoCan(user, "enter")}.`, "Submit it from a folder that exists.");
  const file = places[found.indexOf(true)]?.[1];
  // Root opens no user's file.
  if (file !== undefined && !user && hasWindowsShebang(file))
    refuse(
      `${program} has Windows line endings, so its #! line names no program.`,
      `Fix it with \`sed -i 's/\\r$//' ${shellWord(file)}\`.`,
    );
  if (file !== undefined) return;
  const cause = program.includes("/")
    ? `${program} is not a file that can be run`
    : `${program} is not on the PATH`;
  const jupyterHint = "Install JupyterLab, or activate the environment that has it.";
  if (script?.argument === 0) refuse(`${cause}.`, `Correct the #! line of ${details.argv[0]}.`);
  refuse(`${cause}.`, engine ? jupyterHint : hintFor(program, isHere));
}

/** A path, and the folders above it, the nearest first. */
const withAncestors = (path: string): string[] =>
  path === "/" ? [path] : [path, ...withAncestors(dirname(path))];

/** The missing folders of an output file are made, so the nearest that exists has to be writable. */
async function requireWritable({ files, cwd }: Details, user: User | undefined): Promise<void> {
  for (const pattern of [files?.output ?? [], files?.error ?? []].flat()) {
    // The parts from the first pattern on are not known yet.
    const known = pattern.replace(/[^/]*[%{].*/s, "");
    const paths = withAncestors(resolve(cwd, known));
    const checksOf = (path: string) =>
      (["there", "folder", "writable"] as const).map((is): PathCheck => [is, path]);
    const results = await checkPaths(user, paths.flatMap(checksOf));
    const nth = paths.findIndex((_, at) => results[3 * at]);
    const [isFolder, isWritable] = results.slice(3 * nth + 1);
    const isFile = nth === 0 && known === pattern;
    if (isFile && isFolder)
      refuse(`The output file ${paths[0]} is a folder.`, "Name a file in it, such as %j.out.");
    if (!isWritable || !(isFile || isFolder))
      refuse(
        `The output cannot be written to ${paths[nth]}${user ? ` by ${user.name}` : ""}.`,
        "Name a file in a folder that can be written to.",
      );
  }
}

/** Linux starts no program with a longer argument or variable. */
const MAX_WORD_BYTES = 128 * 1024 - 1;

function checkLengths(argv: string[], env: Record<string, string>): void {
  const words = [
    ...argv.map((word, nth) => ({ what: `Argument ${nth}`, word })),
    ...Object.entries(env).map(([key, value]) => ({ what: `The variable ${key}`, word: `${key}=${value}` })),
  ];
  const long = words.find(({ word }) => Buffer.byteLength(word) > MAX_WORD_BYTES);
  if (long)
    fail(
      "invalid_request",
      `${long.what.slice(0, 200)} is ${formatBytes(Buffer.byteLength(long.word))} long, and no program can be given 128 KiB or more in one.`,
      "Put the text into a file, and pass its name.",
    );
}

/** `isHere`: a file of that name exists, so the text is no shell command line. */
function hintFor(program: string, isHere: boolean): string {
  if (!isHere && /^\w+=/.test(program)) return "No shell runs the command. Set variables with --env.";
  if (!isHere && /\s/.test(program))
    return "No shell runs the command. Leave out the quotes, or use sh -c '…'.";
  if (program.includes("/")) return "Check its path, and that it is executable (chmod +x).";
  return `Check its name, and that its environment is active. For a program in this folder, write ${shellWord(`./${program}`)}.`;
}

function hasWindowsShebang(file: string): boolean {
  try {
    return /^#! *\S+( +\w+)?\r\n/.test(readAt(file, 0, SHEBANG_BYTES).toString("latin1"));
  } catch {
    return false; // A program may be executable but not readable.
  }
}

const whoCan = (user: User | undefined, verb: string): string =>
  user ? ` that ${user.name} can ${verb}` : "";

async function requireMountable(paths: string[], user: User | undefined): Promise<void> {
  const checks = paths.map((path): ["there", string] => ["there", path]);
  const absent = paths[(await checkPaths(user, checks)).indexOf(false)];
  if (absent !== undefined)
    refuse(`There is no ${absent} to mount${whoCan(user, "reach")}.`, "Create it, or mount another path.");
}

/** The host's path for a path in the container, for each mount that contains it. */
const hostPathsOf = (path: string, mounts: Mount[]): string[] =>
  mounts.flatMap(({ source, target }) => {
    const below = relative(target, path);
    return below === "" || /^\.\.(\/|$)/.test(below) ? [] : resolve(source, below);
  });

/** A runtime mounts, and creates missing paths, as root. Keeps both within the user's own rights. */
async function confine({ mounts, workdir }: ContainerOptions, user: User | undefined): Promise<void> {
  const inside = [...mounts.map(({ target }) => target), ...(workdir ? [workdir] : [])];
  const hostPaths = inside.flatMap((path) => hostPathsOf(path, mounts));
  await requireMountable([...mounts.map(sourceOf), ...hostPaths], user);
  const writable = await checkPaths(
    user,
    mounts.map(({ source }) => ["writable", source]),
  );
  for (const [nth, mount] of mounts.entries()) mount.readOnly ||= !writable[nth];
}
