import { basename } from "node:path";
import { expandHome } from "../system/home.js";
import { UnitError } from "./units.js";

const PIECE = /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.?)|([^\s'"\\]+)|(\s+)/gsy;

export const withoutComments = (command: string): string =>
  command
    .split(/\r?\n/)
    .filter((line) => !line.trimStart().startsWith("#"))
    .join("\n");

const joined = (command: string): string => withoutComments(command).replaceAll(/(?<!\\)\\[^\S\n]*$/gm, " ");

/** The text from an unclosed quote on, if there is one. */
const unclosedIn = (text: string): string => text.replace(PIECE, "");

export const hasOpenQuote = (command: string): boolean => unclosedIn(joined(command)) !== "";

/**
 * Splits a command into words as a POSIX shell would, and runs no shell: `$X`, `*`, `|` and `>` are
 * ordinary characters. Lines that start with `#` are dropped, and a leading `~/` is the home folder.
 */
export function splitCommand(command: string, { closesQuotes = false, expandsHome = true } = {}): string[] {
  const text = joined(command);
  const unclosed = unclosedIn(text);
  if (unclosed !== "" && !closesQuotes)
    throw new UnitError(`The quote before ${unclosed.slice(1, 30).trim()} is never closed.`);
  const words: string[] = [];
  let word: string | undefined;
  for (const [, single, double, escaped, bare, space] of (text + unclosed.slice(0, 1)).matchAll(PIECE)) {
    if (space === undefined) {
      const isHome = expandsHome && word === undefined && bare?.startsWith("~/");
      const plain = isHome ? expandHome("~") + bare?.slice(1) : bare;
      word = (word ?? "") + (single ?? double?.replaceAll(/\\(["\\$`])/g, "$1") ?? escaped ?? plain);
    } else if (word !== undefined) {
      words.push(word);
      word = undefined;
    }
  }
  return word === undefined ? words : [...words, word];
}

/** Warnings about words that were meant for a shell. */
export function shellSyntaxWarnings(argv: string[]): string[] {
  const operator = argv.find((word) => /^(&&|\|\|?|2?>>?|2>&1)$/.test(word));
  return [
    operator &&
      `No shell runs the command, so ${basename(argv[0] ?? "")} gets "${operator}" as an argument. Use sh -c '…'.`,
    argv.includes("#") && "A # after other words is an argument. Put a comment on a line of its own.",
  ].filter((warning) => typeof warning === "string");
}
