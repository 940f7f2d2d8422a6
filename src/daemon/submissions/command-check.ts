/** What is sure to fail is refused now, not after a day in the queue and an eviction. */

import { relative, resolve } from "node:path";
import { formatBytes, shellWord } from "../../common/format.js";
import { fail } from "../../common/problem.js";
import type { ContainerOptions, Mount } from "../../core/index.js";
import { JUPYTER_PROGRAMS } from "../../engines/jupyter.js";
import { readAt } from "../../system/read-file.js";
import type { User } from "../../system/user.js";
import { checkPaths, placesOf } from "../../users/path-checks.js";
import type { Request } from "./submissions.js";

/** With no `user`, it is looked at as the daemon's own. */
export async function checkCommand({ task, details }: Request, user: User | undefined): Promise<void> {
  const { argv, cwd, env, engine, container, isConfined } = details;
  checkLengths(argv, env);
  if (container && isConfined) return confine(container, user);
  // An earlier job may yet make its folder or its program.
  if (task.start === "none" || task.after.length > 0) return;
  if (container)
    return requireAll(
      container.mounts.map(({ source }) => source),
      user,
    );

  const [program = ""] = engine ? JUPYTER_PROGRAMS.slice(-1) : argv;
  const places = (engine ? JUPYTER_PROGRAMS : [program]).flatMap((name) => placesOf(name, env.PATH, cwd));
  const here = resolve(cwd, program);
  const [hasFolder, isHere = false, ...found] = await checkPaths(user, [
    ["folder", cwd],
    ["there", here],
    ...places,
  ]);
  if (!hasFolder)
    fail(
      "launch_failed",
      `There is no folder ${cwd}${whoCan(user, "enter")}.`,
      "Submit it from one that exists.",
    );
  const file = places[found.indexOf(true)]?.[1];
  // Root opens no user's file.
  if (file !== undefined && !user && hasWindowsShebang(file))
    fail(
      "launch_failed",
      `${program} has Windows line ends, so its #! line names no program.`,
      `Mend it with \`sed -i 's/\\r$//' ${shellWord(file)}\`.`,
    );
  if (file !== undefined) return;
  const cause = program.includes("/")
    ? `${program} is not a file that can be run`
    : `${program} is not on the PATH`;
  fail(
    "launch_failed",
    `${cause}.`,
    engine ? "Install JupyterLab, or activate the environment that has it." : hintFor(program, isHere),
  );
}

/** Linux starts no program with a longer argument or variable. */
const MAX_WORD_BYTES = 128 * 1024 - 1;

function checkLengths(argv: string[], env: Record<string, string>): void {
  const words = [
    ...argv.map((word, nth) => ({ what: `Argument ${nth}`, word })),
    ...Object.entries(env).map(([name, value]) => ({
      what: `The variable ${name}`,
      word: `${name}=${value}`,
    })),
  ];
  const long = words.find(({ word }) => Buffer.byteLength(word) > MAX_WORD_BYTES);
  if (long)
    fail(
      "invalid_request",
      `${long.what.slice(0, 200)} is ${formatBytes(Buffer.byteLength(long.word))} long, and no program can be given 128 KiB or more in one.`,
      "Put the text into a file, and pass its name.",
    );
}

/** `isHere`: it names a file, so it is no command line. */
function hintFor(program: string, isHere: boolean): string {
  if (!isHere && /^\w+=/.test(program)) return "No shell runs the command. Set variables with --env.";
  if (!isHere && /\s/.test(program))
    return "No shell runs the command. Leave out the quotes, or use sh -c '…'.";
  if (program.includes("/")) return "Check its path, and that it is executable (chmod +x).";
  return `Check its name, and that its environment is active. For one in this folder, write ${shellWord(`./${program}`)}.`;
}

/** As much as the kernel reads of a #! line. */
const SHEBANG_BYTES = 256;

function hasWindowsShebang(file: string): boolean {
  try {
    return /^#! *\S+( +\w+)?\r\n/.test(readAt(file, 0, SHEBANG_BYTES).toString("latin1"));
  } catch {
    return false; // It may be run without being read.
  }
}

const whoCan = (user: User | undefined, deed: string): string =>
  user ? ` that ${user.name} can ${deed}` : "";

async function requireAll(paths: string[], user: User | undefined): Promise<void> {
  const absent =
    paths[
      (
        await checkPaths(
          user,
          paths.map((path) => ["there", path]),
        )
      ).indexOf(false)
    ];
  if (absent !== undefined)
    fail(
      "launch_failed",
      `There is no ${absent} to mount${whoCan(user, "reach")}.`,
      "Make it, or name another.",
    );
}

/** Where on this machine a path of the container is, for each mount that it lies within. */
const behind = (path: string, mounts: Mount[]): string[] =>
  mounts.flatMap(({ source, target }) => {
    const below = relative(target, path);
    return below === "" || /^\.\.(\/|$)/.test(below) ? [] : resolve(source, below);
  });

/** A runtime mounts as root, and makes what it finds missing as root. It is to do neither beyond the user's reach. */
async function confine({ mounts, workdir }: ContainerOptions, user: User | undefined): Promise<void> {
  const inside = [...mounts.map(({ target }) => target), ...(workdir ? [workdir] : [])];
  await requireAll(
    [...mounts.map(({ source }) => source), ...inside.flatMap((path) => behind(path, mounts))],
    user,
  );
  const writable = await checkPaths(
    user,
    mounts.map(({ source }) => ["writable", source]),
  );
  for (const [nth, mount] of mounts.entries()) mount.readOnly ||= !writable[nth];
}
