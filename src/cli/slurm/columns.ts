/** The formats of squeue and sinfo: `-o "%.8i %j"` by letters, and `-O JobID:.8,Name` by names. */

import { refuse } from "../../client/errors.js";
import { type Options, quoted } from "./getopt.js";

export interface Field<Row> {
  letter: string;
  /** For `-O`. */
  name: string;
  heading: string;
  value(row: Row): string | number;
}

export const field = <Row>(
  letter: string,
  name: string,
  heading: string,
  value: Field<Row>["value"],
): Field<Row> => ({ letter, name, heading, value });

export interface Format<Row> {
  prefix: string;
  /** A width of 0 is as wide as each value. */
  columns: { field: Field<Row>; width: number; isRight: boolean; suffix: string }[];
}

export function fieldLettered<Row>(fields: Field<Row>[], letter: string): Field<Row> {
  const known = fields.flatMap((one) => (one.letter ? `%${one.letter}` : []));
  return (
    fields.find((one) => letter !== "" && one.letter === letter) ??
    refuse(
      `hotdesk has no field ${quoted(`%${letter}`)} here.`,
      `The supported fields are ${known.join(" ")}.`,
    )
  );
}

export function formatByLetters<Row>(fields: Field<Row>[], text: string): Format<Row> {
  const [prefix = "", ...parts] = text.split("%");
  const columns = parts.map((part) => {
    const [, dot, width, letter = "", suffix = ""] = part.match(/^-?(\.)?(\d{0,4})(all|.?)(.*)$/s) ?? [];
    return { field: fieldLettered(fields, letter), width: Number(width), isRight: dot === ".", suffix };
  });
  return { prefix, columns };
}

function formatByNames<Row>(fields: Field<Row>[], text: string): Format<Row> {
  const known = fields.flatMap(({ name }) => name || []);
  const columns = text.split(",").map((part) => {
    const [, name = "", dot, width = 20, suffix = ""] =
      part.match(/^([^:]*)(?::(\.)?(\d{0,4})(.*))?$/s) ?? [];
    const found =
      fields.find((one) => name !== "" && one.name.toLowerCase() === name.toLowerCase()) ??
      refuse(`hotdesk has no field ${quoted(name)} here.`, `The supported fields are ${known.join(", ")}.`);
    return { field: found, width: Number(width), isRight: dot === ".", suffix };
  });
  return { prefix: "", columns };
}

/** The format of `-o` or `-O`, if either was given. */
export function askedFormat<Row>(fields: Field<Row>[], options: Options): Format<Row> | undefined {
  const option = options.last("format", "Format");
  return option && (option.name === "format" ? formatByLetters : formatByNames)(fields, option.value);
}

/** Cuts or pads a text to `width` characters. */
export function fitted(text: string, width: number, isRight: boolean): string {
  if (width === 0) return text;
  const kept = [...text].slice(0, width);
  const padding = " ".repeat(width - kept.length);
  return isRight ? padding + kept.join("") : kept.join("") + padding;
}

export function linesOf<Row>({ prefix, columns }: Format<Row>, rows: Row[], hasHeader: boolean): string[] {
  const lineOf = (textOf: (field: Field<Row>) => string | number) =>
    prefix +
    columns.map((one) => fitted(`${textOf(one.field)}`, one.width, one.isRight) + one.suffix).join("");
  const header = hasHeader ? [lineOf(({ heading }) => heading)] : [];
  return [...header, ...rows.map((row) => lineOf(({ value }) => value(row)))];
}

/** The line that `--long` prints first, such as `Thu Dec 31 20:19:55 2026`. */
export function dateLine(now = new Date()): string {
  const [weekday, month, day, year, time] = now.toString().split(" ");
  return [weekday, month, day, time, year].join(" ");
}
