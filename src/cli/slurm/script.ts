/** Reads a batch script and its `#SBATCH` lines. */

import { refuse } from "../../client/errors.js";
import { MAX_SCRIPT_BYTES } from "../../common/slurm.js";
import { type GivenOption, parseOptions, quoted, refuseAt, type Word } from "./getopt.js";
import { SBATCH, usagesOf } from "./job-options.js";

const DIRECTIVE = /^#SBATCH(?=[\s-]|$)/;

export interface Script {
  /** What is run: the file's bytes, without a byte order mark and with LF line ends. */
  content: Buffer;
  /** Whether there is an `#SBATCH` line before the first command. */
  hasDirectives: boolean;
  options: GivenOption[];
  /** Set if an `#SBATCH` line comes too late to be read. */
  note: string | undefined;
}

/** Returns one character for each byte, so that text in any 8-bit encoding comes through unchanged. */
function cleanText(bytes: Buffer): string {
  const utf16 = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)];
  const narrow = utf16 ? Buffer.from(new TextDecoder(utf16).decode(bytes)) : bytes;
  const text = narrow.toString("latin1").replace(/^\xef\xbb\xbf/, "");
  // A self-extracting script has an archive at its end.
  if (text.includes("\0")) return text;
  return text.replaceAll(text.includes("\n") ? /\r\r?\n|\r$/g : /\r/g, "\n");
}

/** Quotes and backslashes work as in a shell, nothing is expanded, and `#` begins a comment even within a word. */
function wordsOf(line: string, place: string): Word[] {
  const words: Word[] = [];
  let word: string | undefined;
  for (const [piece] of `${line} `.matchAll(/\\.|"(?:\\.|[^"\\])*"|'[^']*'|./gs)) {
    if (piece === '"' || piece === "'")
      refuseAt(place, `A ${piece} is never closed.`, "Add the closing quote.");
    if (/^[\s#]$/.test(piece)) {
      if (word !== undefined) words.push({ text: word, place });
      if (piece === "#") break;
      word = undefined;
    } else {
      const inner = /^["']/.test(piece) ? piece.slice(1, -1) : piece;
      word = (word ?? "") + (piece.startsWith("'") ? inner : inner.replaceAll(/\\(.)/gs, "$1"));
    }
  }
  if (words.some(({ text }) => text.includes("\ufffd")))
    refuseAt(place, "An option is not valid UTF-8.", "Convert the script with iconv.");
  return words;
}

function optionsOf(words: Word[]): GivenOption[] {
  const { given, operands } = parseOptions("sbatch", usagesOf(SBATCH), words);
  const [stray] = operands;
  if (stray && /^(hetjob|packjob|:)$/i.test(stray.text))
    refuseAt(stray.place, "A heterogeneous job cannot run here.", "Submit each part as a job of its own.");
  if (stray)
    refuseAt(
      stray.place,
      `${quoted(stray.text)} is not an option.`,
      "Write options like --time=10, quote a value that has spaces, and begin a comment with #.",
    );
  const wrap = given.find(({ name }) => name === "wrap");
  if (wrap) refuseAt(wrap.place, "--wrap cannot be in a script.", "Write the command below these lines.");
  return given;
}

/** `header` is the comments and empty lines before the first command. */
function splitHeader(text: string): { header: string[]; body: string[] } {
  const lines = text.includes("#SBATCH") ? text.split("\n") : [];
  const firstCommand = lines.findIndex((line) => !/^\s*(#|$)/.test(line));
  const header = firstCommand < 0 ? lines : lines.slice(0, firstCommand);
  return { header, body: lines.slice(header.length) };
}

const isDirective = (line: string): boolean => DIRECTIVE.test(line);

export const hasDirectives = (bytes: Buffer): boolean =>
  splitHeader(cleanText(bytes)).header.some(isDirective);

/** `bytes` may be the first `MAX_SCRIPT_BYTES + 1` of a larger file. */
export function readScript(name: string, bytes: Buffer): Script {
  const text = cleanText(bytes);
  const { header, body } = splitHeader(text);
  if (header.some(isDirective)) checkSize(name, bytes);
  const words = header.flatMap((line, nth) => {
    if (!isDirective(line)) return [];
    return wordsOf(Buffer.from(line, "latin1").toString().replace(DIRECTIVE, ""), `${name}, line ${nth + 1}`);
  });
  // Lines after a `<<` may be those of a script that this one writes.
  const late = body.findIndex((line) => isDirective(line) || line.includes("<<"));
  const note = `The #SBATCH lines of ${name} from line ${header.length + late + 1} on come after a command, so they are not read, as in Slurm.`;
  return {
    content: Buffer.from(text, "latin1"),
    hasDirectives: header.some(isDirective),
    options: optionsOf(words),
    note: isDirective(body[late] ?? "") ? note : undefined,
  };
}

export function checkSize(name: string, bytes: Buffer): void {
  if (bytes.length > MAX_SCRIPT_BYTES)
    refuse(
      `${name} is larger than ${MAX_SCRIPT_BYTES / 1024} KiB, which is the limit for a batch script.`,
      "Put the #SBATCH lines into a short script that calls it.",
    );
}
