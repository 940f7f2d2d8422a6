/** Makes an array out of a range of indices, or out of a grid of parameters. */

import { basename } from "node:path";
import { shellWord } from "../common/format.js";
import { sum } from "../common/numbers.js";
import { MAX_ARRAY } from "../config/units.js";
import type { Params, Submission } from "../core/index.js";
import { placeholdersIn } from "../daemon/launch/job-command.js";
import { MAX_PATH } from "./fields.js";
import type { Submitted } from "./requests.js";
import { invalid } from "./route.js";

type Asked = Pick<Extract<Submitted, { kind: "job" }>, "array" | "array_limit" | "params" | "command">;
type Grid = [name: string, values: string[]][];

const SHELL = /^(sh|ash|dash|bash|zsh|ksh|fish)$/;

export function arrayOf({
  array,
  array_limit: askedLimit,
  params = {},
  command,
}: Asked): Submission["array"] {
  const grid = Object.entries(params);
  const limit = askedLimit === undefined ? (array?.limit ?? null) : askedLimit;
  if (grid.length === 0) {
    if (!array && limit !== null)
      invalid("--array-limit is for an array.", "Add --array, --param or --each-line.");
    return array ? { indices: array.indices, limit } : null;
  }
  if (array)
    invalid(
      "A sweep has a job for each combination of its values, so it takes no --array.",
      "Add a parameter such as --param seed=1,2,3, or limit it with --array-limit.",
    );
  checkSize(grid);
  checkUse(grid, command);
  const combinations = Array.from({ length: countOf(grid) }, (_, nth) => combinationAt(grid, nth));
  return { indices: combinations.map((_, nth) => nth + 1), limit, params: combinations };
}

const countOf = (grid: Grid): number => grid.reduce((product, [, values]) => product * values.length, 1);

/** The last parameter changes fastest. */
function combinationAt(grid: Grid, nth: number): Params {
  const params: Params = {};
  let period = countOf(grid);
  for (const [name, values] of grid) {
    period /= values.length;
    params[name] = values[Math.floor(nth / period) % values.length] as string;
  }
  return params;
}

function checkSize(grid: Grid): void {
  const count = countOf(grid);
  if (count > MAX_ARRAY)
    invalid(`That sweep has ${count} jobs, and an array has at most ${MAX_ARRAY}.`, "Submit it in parts.");
  // The values are stored with each job.
  if (sum(grid, ([, values]) => Math.max(...values.map(({ length }) => length))) > MAX_PATH)
    invalid(
      `One job's values can have at most ${MAX_PATH} characters together.`,
      "Put long ones into files, and pass their names.",
    );
}

/** The text that a command such as `sh -c TEXT` hands to a shell: the first word after the shell's options. */
function shellTextIn(command: string[]): string | undefined {
  const shell = command.findIndex((word) => SHELL.test(basename(word)));
  const words = shell < 0 ? [] : command.slice(shell + 1);
  const takesValue = (word = "") => /^([-+][a-z]*o|--rcfile|--init-file)$/i.test(word);
  const first = words.findIndex((word, nth) => !/^[-+]/.test(word) && !takesValue(words[nth - 1]));
  return words.slice(0, first).some((word) => /^(-[A-Za-z]*c[A-Za-z]*|--command)$/.test(word))
    ? words[first]
    : undefined;
}

function checkUse(grid: Grid, command: string[]): void {
  const used = new Set(command.flatMap(placeholdersIn));
  const text = shellTextIn(command) ?? "";
  for (const [name, values] of grid) {
    if (!used.has(name))
      invalid(
        `The command has no {${name}}, so its jobs would not get those values.`,
        `Write {${name}} where the value goes.`,
      );
    // With the placeholder as its whole text, each value is meant as a command line.
    if (text === `{${name}}` || !placeholdersIn(text).includes(name)) continue;
    const unsafe = values.find((value) => shellWord(value) !== value);
    if (unsafe !== undefined)
      invalid(
        `{${name}} is inside a shell command, so the shell would read the value ${shellWord(unsafe.slice(0, 100))} as code.`,
        `Pass it as an argument: sh -c '… "$1"' sh {${name}}.`,
      );
  }
}
