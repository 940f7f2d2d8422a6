/** What one job of a submission runs, and where its output goes: its parameters and its IDs, filled in. */

import { hostname } from "node:os";
import { resolve } from "node:path";
import { withoutIndex } from "../../common/format.js";
import { FILE_PATTERN, patternText } from "../../common/slurm.js";
import { arrayIdOf, idOf, type Params, type Task } from "../../core/index.js";
import type { Launch } from "../../drivers/driver.js";
import type { Details } from "../../store/records.js";

/** `${lr}` is a shell's variable, and no placeholder. */
const PLACEHOLDER = /(?<!\$)\{(\w+)\}/g;
const EITHER = new RegExp(`${FILE_PATTERN.source}|${PLACEHOLDER.source}`, "g");
/** As much as the kernel reads of a #! line. */
export const SHEBANG_BYTES = 256;

export const placeholdersIn = (word: string): string[] =>
  [...word.matchAll(PLACEHOLDER)].map(([, name = ""]) => name);

const valueIn = (params: Params | undefined, name: string): string | undefined =>
  params && Object.hasOwn(params, name) ? params[name] : undefined;

export const withParams = (argv: string[], params: Params | undefined): string[] =>
  params
    ? argv.map((word) => word.replaceAll(PLACEHOLDER, (all, name) => valueIn(params, name) ?? all))
    : argv;

/**
 * The command with a script's copy, at `path`, in place of the script. The copy is handed to the program of its
 * #! line, as the state folder may be on a file system that runs nothing.
 */
export function withScript(argv: string[], script: Details["script"], path: string): string[] {
  if (!script) return argv;
  if (script.argument > 0) return argv.with(script.argument, path);
  const [firstLine = ""] = Buffer.from(script.content, "base64")
    .toString("utf8", 0, SHEBANG_BYTES)
    .split("\n");
  const [, program = "/bin/sh", argument] = firstLine.trimEnd().match(/^#!\s*(\S+)(?:\s+(.+))?$/) ?? [];
  return [program, ...(argument ? [argument] : []), path, ...argv.slice(1)];
}

interface Job {
  id: number;
  name: string;
  owner: string | null;
  task: Task | null | undefined;
}

export const baseNameOf = ({ name, task }: Pick<Job, "name" | "task">): string =>
  task?.array ? withoutIndex(name) : name;

function pathOf(pattern: string, job: Job, cwd: string): string {
  const { task, owner } = job;
  const values = {
    job: idOf(job),
    array: task?.array ? arrayIdOf(task) : undefined,
    index: task?.array?.index,
    step: undefined,
    task: 0,
    node: hostname(),
    user: owner ?? "",
    name: baseNameOf(job),
  };
  const fill = (all: string, width: string, letter: string | undefined, name: string) =>
    letter === undefined ? (valueIn(task?.params, name) ?? all) : patternText(width, letter, values);
  return resolve(cwd, pattern.replaceAll(EITHER, fill));
}

/** Whether each job of an array gets a file of its own. */
function isOwnFile(pattern: string, { array, params = {} }: Task): boolean {
  const named = placeholdersIn(pattern);
  const hasOwnNumber = [...pattern.matchAll(FILE_PATTERN)].some(([, , letter = ""]) =>
    "ajJ".includes(letter),
  );
  const names = Object.keys(params);
  return !array || hasOwnNumber || (names.length > 0 && names.every((name) => named.includes(name)));
}

/** A file is emptied only for a job's first attempt, and only if no other job of its array writes to it. */
export function outputFilesOf(job: Job & { attempts: number }, { files, cwd }: Details): Launch["files"] {
  const { task, attempts } = job;
  if (!files || !task) return undefined;
  const [output = null, error = null] = [files.output, files.error].map((pattern) =>
    pattern === null
      ? null
      : {
          path: pathOf(pattern, job, cwd),
          appends: files.appends || attempts > 1 || !isOwnFile(pattern, task),
        },
  );
  return { output, error: error?.path === output?.path ? null : error };
}
