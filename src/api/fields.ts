/** The kinds of field that requests are made of. Each has a bound, which is checked before any work is spent on it. */

import { delimiter } from "node:path";
import { z } from "zod";
import { catching } from "../config/values.js";

export const MAX_PATH = 4096;
/** Linux starts no program with a longer argument or variable. */
export const MAX_WORD = 128 * 1024;
const MAX_PATH_FOLDERS = 512;

export const text = (most: number, wrongType?: string) =>
  z.string(wrongType).max(most, { error: `It can have at most ${most} characters`, abort: true });

/** Text that can be passed to a program. */
export const word = (most: number) =>
  text(most)
    .regex(/^[^\0]*$/, "It contains a NUL character")
    .refine((value) => !/\p{Cs}/u.test(value), "It is not valid Unicode");

export const label = text(200).regex(/^[^\p{Cc}]+$/u, "It has to be 1 to 200 printable characters");

/** A size, a duration or the like, as the config has them. */
export const parsed = <T>(parse: (text: string) => T, most = 100) =>
  text(most, 'Write it as text, like "8G" or "90s"').transform(catching(parse));

/** zod checks every item before it counts them, so it is given only those up to the first fault. */
function upToFirstFault<T>(items: T[], isSound: (item: T) => boolean): T[] {
  const fault = items.findIndex((item) => !isSound(item));
  return fault < 0 ? items : items.slice(0, fault + 1);
}

function tooMany(context: z.RefinementCtx, most: number): never {
  context.addIssue(`It can have at most ${most} entries`);
  return z.NEVER;
}

/** `isSound` can spare a very long list the time that zod takes to check each item twice. */
export function list<T extends z.ZodType>(
  item: T,
  most: number,
  least = 0,
  isSound = (one: unknown) => item.safeParse(one).success,
) {
  const cut = (value: z.input<T>[], context: z.RefinementCtx) => {
    if (!Array.isArray(value)) return value;
    if (value.length > most) return tooMany(context, most);
    return upToFirstFault(value, isSound);
  };
  return z.preprocess(cut, z.array(item).min(least).max(most));
}

export function mapping<T extends z.ZodType>(key: z.ZodString, value: T, most: number) {
  const cut = (given: Record<string, z.input<T>>, context: z.RefinementCtx) => {
    if (typeof given !== "object" || given === null || Array.isArray(given)) return given;
    const entries = Object.entries(given);
    if (entries.length > most) return tooMany(context, most);
    const isSound = ([name, one]: [string, unknown]) =>
      key.safeParse(name).success && value.safeParse(one).success;
    return Object.fromEntries(upToFirstFault(entries, isSound));
  };
  const error = ({ code }: { code: string }) =>
    code === "invalid_key"
      ? `That cannot be a name, or is longer than ${key.maxLength} characters`
      : undefined;
  return z.preprocess(cut, z.record(key, value, { error }).meta({ maxProperties: most }));
}

/** A program is looked for in each folder of a PATH, so their number is bounded. */
export const hasFewFolders = (path = ""): boolean =>
  path.split(delimiter, MAX_PATH_FOLDERS + 1).length <= MAX_PATH_FOLDERS;
export const TOO_MANY_FOLDERS = `A PATH can have at most ${MAX_PATH_FOLDERS} folders`;
