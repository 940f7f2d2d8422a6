/** Results go to stdout; progress and errors to stderr. Names and logs reach the terminal as text. */
import type { ErrorJson } from "../../api/answers.js";

/** Replaces control characters, which could move the cursor or retitle the window. */
export const printable = (text: string): string => text.replaceAll(/[^\P{Cc}\n\t]/gu, "\ufffd");

/** Drops a log's control characters, but keeps its colours and its progress bars. */
export const printableLog = (text: string): string =>
  // biome-ignore lint/suspicious/noControlCharactersInRegex: a colour starts with ESC.
  text.replaceAll(/\x1b\[[\d;]*m|[^\P{Cc}\n\t\r]/gu, (found) => (found.length > 1 ? found : ""));

export function note(text: string): void {
  process.stderr.write(`${printable(text)}\n`);
}

/** A note that stands out among a job's output. A terminal in raw mode needs the carriage return. */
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

export const joinPresent = (separator: string, parts: unknown[]): string =>
  parts.filter(Boolean).join(separator);

export const sayDaemonIsGone = (): void => say("The daemon is gone. Waiting for it to come back.");
