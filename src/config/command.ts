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
