/** Reads the values of a sweep: those of `--param`, and the lines of `--each-line`. */

import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { InvalidArgumentError } from "commander";
import { refuse } from "../../client/errors.js";
import { messageOf } from "../../common/problem.js";
import { MAX_ARRAY } from "../../config/units.js";
import { MAX_BODY_BYTES } from "../../system/home.js";

export type Grid = Record<string, string[]>;

/** `lr=0.1,0.01`. A comma that is part of a value has a backslash in front. */
export function paramOf(text: string, earlier: Grid = {}): Grid {
  const [, name, list] = text.match(/^([A-Za-z]\w{0,63})=(.*)$/s) ?? [];
  if (name === undefined || list === undefined)
    throw new InvalidArgumentError("Write it like lr=0.1,0.01, with a name of letters, digits and _.");
  const values = list.split(/(?<!\\),/).map((value) => value.trim().replaceAll("\\,", ","));
  if (values.includes("")) throw new InvalidArgumentError("One of its values is empty.");
  return { ...earlier, [name]: [...(Object.hasOwn(earlier, name) ? (earlier[name] ?? []) : []), ...values] };
}

/** The lines that have any text, without the spaces around it. `-` is stdin. */
export async function linesOf(file: string): Promise<string[]> {
  const source =
    file === "-"
      ? createReadStream("", { fd: 0, end: MAX_BODY_BYTES })
      : createReadStream(file, { end: MAX_BODY_BYTES });
  const bytes = await buffer(source).catch((error) =>
    refuse(`${file} cannot be read: ${messageOf(error)}.`, "Check its path."),
  );
  if (bytes.length > MAX_BODY_BYTES) refuse(`${file} is larger than 1 MiB.`, "Submit it in parts.");
  const { legacyHookDecode } = await import("@exodus/bytes/encoding-lite.js");
  const all = legacyHookDecode(bytes, "utf-8").split(/\r\n|\r|\n/);
  const unreadable = all.findIndex((line) => /[\0\ufffd]/.test(line));
  if (unreadable >= 0)
    refuse(`Line ${unreadable + 1} of ${file} is not UTF-8 text.`, "Save the file as UTF-8.");
  const lines = all.map((line) => line.trim()).filter((line) => line !== "");
  if (lines.length === 0)
    refuse(`${file} has no lines, so there is nothing to run.`, "Put one value on each line.");
  if (lines.length > MAX_ARRAY)
    refuse(
      `${file} has ${lines.length} lines, and an array has at most ${MAX_ARRAY} jobs.`,
      "Submit it in parts.",
    );
  return lines;
}

export interface SweepOptions {
  param?: Grid;
  eachLine?: string;
}

export async function gridOf(
  { param, eachLine }: SweepOptions,
  env: Record<string, string> = {},
): Promise<Grid | undefined> {
  if (eachLine !== undefined && param?.line)
    refuse("--each-line already defines the parameter `line`.", "Give that --param another name.");
  const grid = eachLine === undefined ? param : { line: await linesOf(eachLine), ...param };
  for (const name of Object.keys(grid ?? {})) {
    const [variable] = Object.entries(env).find(([, value]) => value.includes(`{${name}}`)) ?? [];
    if (variable)
      refuse(
        `{${name}} is not filled in within --env.`,
        `Start the command with: env ${variable}={${name}} …`,
      );
  }
  return grid;
}
