import { basename } from "node:path";
import { expandHome } from "../system/home.js";
import { UnitError } from "./units.js";

const PIECE = /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.?)|([^\s'"\\]+)|(\s+)/sy;

/**
 * Splits a command into words as a POSIX shell would, and runs no shell: `$X`, `*`, `|` and `>` are
 * ordinary characters. Lines that start with `#` are dropped, and a leading `~/` is the home folder.
 */
export function splitCommand(command: string): string[] {
  const text = command
    .split(/\r?\n/)
    .filter((line) => !line.trimStart().startsWith("#"))
    .map((line) => line.replace(/(?<!\\)\\\s*$/, " "))
    .join("\n");
  const words: string[] = [];
  let word: string | undefined;
  for (PIECE.lastIndex = 0; PIECE.lastIndex < text.length; ) {
    const at = PIECE.lastIndex;
    const piece = PIECE.exec(text);
    if (!piece)
      throw new UnitError(`The quote before ${text.slice(at + 1, at + 30).trim()} is never closed.`);
    const [, single, double, escaped, bare, space] = piece;
    if (space === undefined) {
      const plain =
        bare !== undefined && word === undefined && bare.startsWith("~/")
          ? expandHome("~") + bare.slice(1)
          : bare;
      word = (word ?? "") + (single ?? double?.replaceAll(/\\(["\\$`])/g, "$1") ?? escaped ?? plain);
    } else if (word !== undefined) {
      words.push(word);
      word = undefined;
    }
  }
  return word === undefined ? words : [...words, word];
}

/** Warnings about words that were meant for a shell. */
export function shellisms(argv: string[]): string[] {
  const operator = argv.find((word) => /^(&&|\|\|?|2?>>?|2>&1)$/.test(word));
  return [
    operator &&
      `No shell runs the command, so ${basename(argv[0] ?? "")} gets "${operator}" as an argument. Use sh -c '…'.`,
    argv.includes("#") && "A # after other words is an argument. Put a comment on a line of its own.",
  ].filter((warning) => typeof warning === "string");
}
