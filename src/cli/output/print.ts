/** Results go to stdout; progress and errors to stderr. Names and logs reach the terminal as text. */
import type { ErrorJson } from "../../api/answers.js";

/** Control characters could move the cursor or retitle the window. */
export const printable = (text: string): string => text.replaceAll(/[^\P{Cc}\n\t]/gu, "\ufffd");

/** For a log, which may keep its colours and its progress bars. */
export const printableLog = (text: string): string =>
  // biome-ignore lint/suspicious/noControlCharactersInRegex: it is what a colour starts with.
  text.replaceAll(/\x1b\[[\d;]*m|[^\P{Cc}\n\t\r]/gu, (found) => (found.length > 1 ? found : ""));

export function note(text: string): void {
  process.stderr.write(`${printable(text)}\n`);
}

/** For when the command's own output may be all around it. A terminal in raw mode needs the return. */
export function say(text: string): void {
  const lineEnd = process.stderr.isTTY ? "\r\n" : "\n";
  process.stderr.write(`hotdesk: ${printable(text)}${lineEnd}`);
}

export function print<T>(options: { json?: boolean }, value: T, render: (value: T) => string): void {
  const text = options.json ? JSON.stringify(value, null, 2) : printable(render(value));
  process.stdout.write(`${text}\n`);
}

export function printError(json: boolean, error: ErrorJson): void {
  if (json) process.stdout.write(`${JSON.stringify({ error }, null, 2)}\n`);
  else note(`hotdesk: ${error.message}\n${error.hint} (${error.code})`);
}

/** One long name must not push the other columns off the screen. Its end is kept, as an array's index is there. */
export function shortened(text: string, most: number): string {
  const letters = [...text];
  return letters.length > most
    ? `${letters.slice(0, most - 7).join("")}…${letters.slice(-6).join("")}`
    : text;
}

/** The last column is a note, which may run on. It is put on a line of its own only if less than this is left. */
const LEAST_NOTE_WIDTH = 12;

/** In a terminal that is too narrow, each row is folded between the same two columns. */
export function table(rows: string[][], room = process.stdout.columns || Infinity): string {
  const widths = (rows[0] ?? []).map((_, column) =>
    rows.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0),
  );
  let used = 0;
  const gaps = widths.map((width, column) => {
    const needed = column === widths.length - 1 ? Math.min(width, LEAST_NOTE_WIDTH) : width;
    const folds = column > 0 && used + needed > room;
    used = (folds ? 2 : used) + width + 2;
    return column === 0 ? "" : folds ? "\n  " : "  ";
  });
  return rows
    .map((row) =>
      row
        .map(
          (cell, column) =>
            `${gaps[column] ?? "  "}${cell.replaceAll("\n", " ").padEnd(widths[column] ?? 0)}`,
        )
        .join("")
        .replaceAll(/ +\n/g, "\n")
        .trimEnd(),
    )
    .join("\n");
}

export const sayDaemonIsGone = (): void => say("The daemon is gone. Waiting for it to come back.");
