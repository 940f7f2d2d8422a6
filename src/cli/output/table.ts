import { createRequire } from "node:module";
import { printable } from "./print.js";

/** ASCII and hotdesk's own symbols, which each take one column. */
const NARROW = /^[ -~·°×…█▒░]*$/;

/** string-width is slow to load, so it is a file of its own in the bundle: see vite.cli.config.ts. */
let stringWidth: ((text: string) => number) | undefined;
function widthOf(text: string): number {
  if (NARROW.test(text)) return text.length;
  stringWidth ??= createRequire(import.meta.url)("./string-width.js") as (text: string) => number;
  return stringWidth(text);
}

/** Cuts a name to `most` columns. The end is kept, as an array's index is there. */
export function shortened(text: string, most: number): string {
  if (widthOf(text) <= most) return text;
  const end = `…${[...text].slice(-6).join("")}`;
  const start = [...text].slice(0, -6).slice(0, most);
  while (start.length > 0 && widthOf(start.join("") + end) > most) start.pop();
  return start.join("") + end;
}

/** The last column is a note, which may run on. The note gets its own line only if less than this is left. */
const LEAST_NOTE_WIDTH = 12;

/** In a terminal that is too narrow, each row is folded between the same two columns. */
export function table(rows: string[][]): string {
  const room = process.stdout.columns || Infinity;
  const cells = rows.map((row) => row.map((cell) => printable(cell).replaceAll("\n", " ")));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((most, row) => Math.max(most, widthOf(row[column] ?? "")), 0),
  );
  let used = 0;
  const gaps = widths.map((width, column) => {
    const needed = column === widths.length - 1 ? Math.min(width, LEAST_NOTE_WIDTH) : width;
    const folds = column > 0 && used + needed > room;
    used = (folds ? 2 : used) + width + 2;
    return column === 0 ? "" : folds ? "\n  " : "  ";
  });
  const padded = (cell: string, column: number) =>
    gaps[column] + cell + " ".repeat((widths[column] ?? 0) - widthOf(cell));
  return cells.map((row) => row.map(padded).join("").replaceAll(/ +\n/g, "\n").trimEnd()).join("\n");
}

/** A table whose headings are the records' keys. A column of `false` is left out. */
export function recordTable(records: Record<string, string | false>[]): string {
  const headings = Object.entries(records[0] ?? {}).flatMap(([key, cell]) => (cell === false ? [] : key));
  return table([headings, ...records.map((record) => headings.map((key) => record[key] || ""))]);
}

/** A row for each field that has a value. */
export function fieldTable(fields: Record<string, string | number | null | undefined>, indent = ""): string {
  const rows = Object.entries(fields).map(([name, value]) => [indent + name, `${value ?? ""}`]);
  return table(rows.filter(([, text]) => text));
}
