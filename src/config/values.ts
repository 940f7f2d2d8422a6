/** The kinds of value in the config. Every scalar arrives as text; `meta` tells an editor how it may be typed. */
import { z } from "zod";
import { splitCommand } from "./command.js";
import {
  isOff,
  parseCount,
  parseCpus,
  parseDuration,
  parseFlag,
  parseLimit,
  parseSize,
  substituteVariables,
  UnitError,
} from "./units.js";

export function catching<In, Out>(parse: (input: In) => Out) {
  return (input: In, context: z.RefinementCtx): Out => {
    try {
      return parse(input);
    } catch (error) {
      if (!(error instanceof UnitError)) throw error;
      context.addIssue({ code: "custom", message: error.message });
      return z.NEVER;
    }
  };
}

const SCALARS = ["string", "number", "boolean"];

export const scalar = <T>(parse: (text: string) => T, examples?: unknown[]) =>
  z
    .string("Write a single value here.")
    .transform(catching((value: string) => parse(substituteVariables(value))))
    .meta({ type: SCALARS, examples });

export const text = scalar((value) => {
  if (value.includes("\0")) throw new UnitError("It holds a NUL character.");
  return value;
});
export const name = text.pipe(z.string().trim().min(1, "It must not be empty."));
export const apiKey = text.pipe(
  z.string().regex(/^[!-~]+$/, "An API key has to be one word of plain ASCII."),
);
export const size = scalar(parseSize, ["512M", "6G"]);
export const duration = scalar(parseDuration, ["90s", "15m", "off"]);
export const limit = scalar(parseLimit, ["90s", "15m", "off"]);
export const count = scalar(parseCount);
export const cpus = scalar(parseCpus);
export const flag = scalar(parseFlag, [true, false]).prefault("false");

export const orOff = <T, Off>(parse: (text: string) => T, off: Off) =>
  scalar((value) => (isOff(value) ? off : parse(value)), ["off"]);

/** A list, or one value that `split` makes into one. */
export const listOf = <T extends z.ZodType>(item: T, split = (value: string) => [value]) =>
  z
    .preprocess(
      catching((value: unknown) => (typeof value === "string" ? split(value) : value)),
      z.array(item, "Write a list here, like [a, b]."),
    )
    .meta({ type: ["array", ...SCALARS] });

export const byCommas = (value: string) => value.split(",").map((part) => part.trim());
export const names = listOf(name, byCommas);
export const words = listOf(text, splitCommand);
export const command = words.refine((argv) => argv.length > 0, "The command is empty.");

export const variables = z
  .preprocess(
    catching((value: unknown) => {
      if (!Array.isArray(value) && typeof value !== "string") return value;
      const entries = [value].flat().map((entry) => {
        const found = typeof entry === "string" && entry.match(/^([^=\s]+)=(.*)$/s);
        if (!found) throw new UnitError("Write each entry as NAME=value.");
        return found.slice(1);
      });
      return Object.fromEntries(entries);
    }),
    z.record(z.string(), text),
  )
  .meta({ type: ["object", "array", "string"] });

export const origin = (example: string) =>
  name
    .pipe(z.string().regex(/^https?:\/\/[^/\s@?#]+\/?$/i, `Write it with no path, like ${example}.`))
    .refine(URL.canParse, "That is not a URL.");

export const section = <Shape extends z.ZodRawShape>(shape: Shape) =>
  z.object(shape, "Write keys and values below it.");

export const byName = <T extends z.ZodType>(entry: T, howToWrite: string) =>
  z.record(z.string(), entry, howToWrite).default({});
