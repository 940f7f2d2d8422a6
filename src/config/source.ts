/** A YAML file as text values, each of which can be traced to its line. */
import { readFileSync, statSync } from "node:fs";
import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  parseDocument,
  visit,
} from "yaml";
import { fail, messageOf } from "../common/problem.js";
import { readWhole } from "../system/read-file.js";

export type KeyPath = readonly PropertyKey[];

export type Mapping = Record<string, unknown>;

export const isMapping = (value: unknown): value is Mapping =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export interface YamlSource {
  /** Maps, lists and strings. Keys with no value are left out. */
  data: unknown;
  /** The same, with numbers, booleans and nulls as YAML reads them. */
  typed: unknown;
  /** `file:line` of the key at `path`, or of the nearest one above it. */
  locate(path: KeyPath): string;
}

const MAX_BYTES = 4 * 2 ** 20;

/** The default would refuse a hundred models that share one anchor. */
const ALIASES = { maxAliasCount: 100_000 };

const YAML_HINTS: Record<string, string> = {
  TAB_AS_INDENT: "Indent with spaces, not tabs.",
  DUPLICATE_KEY: "Remove or rename one of the two keys.",
  BLOCK_AS_IMPLICIT_KEY: 'Check the indentation, and put quotes around a value that holds ": ".',
  MULTIPLE_DOCS: "Take out the --- between its parts.",
  BAD_DQ_ESCAPE: "Use single quotes around text with backslashes.",
};

/** `mayBePipe` is for `--config <(…)`. */
export function readConfigText(file: string, mayBePipe: boolean): string {
  try {
    if (statSync(file).size > MAX_BYTES) throw new Error("it is larger than 4 MiB");
    return decode(mayBePipe ? readFileSync(file) : readWhole(file, MAX_BYTES));
  } catch (error) {
    const reason =
      (error as NodeJS.ErrnoException).code === "ENOENT" ? "there is no such file" : messageOf(error);
    return fail(
      "invalid_config",
      `Cannot read ${file}: ${reason}.`,
      "Check the path, or run with no config.",
    );
  }
}

/** Windows tools save UTF-16 or their own code page as readily as UTF-8. */
function decode(bytes: Buffer): string {
  if ((bytes[0] === 0xff && bytes[1] === 0xfe) || bytes[1] === 0)
    return new TextDecoder("utf-16le").decode(bytes);
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return new TextDecoder("utf-16be").decode(bytes);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

const withPlainSpaces = (text: string): string => text.replaceAll("\u00a0", " ");

/** Text that was pasted from a page may have no-break spaces between its words. Only those inside quotes are meant. */
function withoutStraySpaces(text: string): string {
  const plain = withPlainSpaces(text);
  let [result, done] = ["", 0];
  if (plain !== text)
    visit(parseDocument(plain), {
      Scalar(_, { range }) {
        const [start = 0, end = 0] = range ?? [];
        // The quotes are the scalar's own, or those of a word in a command.
        for (const { index, 0: quoted } of plain.slice(start, end).matchAll(/"(?:[^"\\]|\\.)*"|'[^']*'/gs)) {
          result +=
            plain.slice(done, start + index) + text.slice(start + index, start + index + quoted.length);
          done = start + index + quoted.length;
        }
      },
    });
  return result + plain.slice(done);
}

/** Undoes what pasting and editors do to a file, and moves no line. */
function tidy(text: string): string {
  const clean = text
    .replaceAll(/\r\n?/g, "\n")
    .replaceAll(/^[\t \u00a0]+/gm, withPlainSpaces)
    .replaceAll(/^```\w*[ \u00a0]*$/gm, "")
    .replace(/\n---\s*$/, "");
  // Tabs mean one thing where they are all the indentation. Among spaces they stay an error.
  return /^\t* +\S/m.test(clean) ? clean : clean.replaceAll(/^\t+/gm, (tabs) => "  ".repeat(tabs.length));
}

/** In `[${env.KEY}]`, YAML would take the braces for its own. These stand in for them while it reads. */
const [OPEN, CLOSE] = ["\ue000", "\ue001"];
const hidePlaceholders = (text: string): string => text.replaceAll(/\$\{([\w.-]+)\}/g, `$$${OPEN}$1${CLOSE}`);
const showPlaceholders = (text: string): string => text.replaceAll(OPEN, "{").replaceAll(CLOSE, "}");

export function parseSource(file: string, text: string): YamlSource {
  const lineCounter = new LineCounter();
  const document = parseDocument(withoutStraySpaces(hidePlaceholders(tidy(text))), {
    lineCounter,
    merge: true,
    prettyErrors: false,
  });
  const at = (offset: number) => `${file}:${lineCounter.linePos(offset).line}`;
  const [error] = document.errors;
  if (error)
    fail(
      "invalid_config",
      `${at(error.pos[0])}: ${showPlaceholders(error.message)}.`,
      error.message.includes("reserved character")
        ? 'Put it in quotes, like "@staff".'
        : (YAML_HINTS[error.code] ?? "Check the YAML around that line."),
    );

  // Numbers stay as they were typed: `1.10` may be a name, and `007` a key.
  const keepText = (ofValues: boolean) =>
    visit(document, {
      Scalar(role, node) {
        if (typeof node.value === "string") node.value = showPlaceholders(node.value);
        const isTyped = typeof node.value === "number" || typeof node.value === "boolean";
        if (isTyped && (ofValues || role === "key" || !Number.isSafeInteger(Math.trunc(Number(node.value)))))
          node.value = node.source;
      },
    });
  try {
    keepText(false);
    const typed = document.toJS(ALIASES);
    keepText(true);
    return {
      typed,
      data: withoutNulls(document.toJS(ALIASES)) ?? {},
      locate: (path) => at(offsetOf(document, path)),
    };
  } catch (cause) {
    return fail("invalid_config", `${file}: ${messageOf(cause)}.`, "Check its anchors and aliases.");
  }
}

function withoutNulls(value: unknown, path: string[] = []): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutNulls(item, [...path, ""]));
  if (typeof value !== "object" || value === null) return value;
  // `NAME:` sets a variable to nothing, which is not the same as leaving it unset.
  if (path.length === 3 && path[2] === "env")
    return Object.fromEntries(Object.entries(value).map(([name, text]) => [name, text ?? ""]));
  // A model with nothing below its name is a mistake to report, not one to skip.
  const entries = Object.entries(value).filter(([, inner]) => inner !== null || path.join() === "models");
  return Object.fromEntries(entries.map(([key, inner]) => [key, withoutNulls(inner ?? {}, [...path, key])]));
}

function offsetOf(document: Document, path: KeyPath): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const key of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node)
      ? node.items.find((item) => isScalar(item.key) && item.key.value === key)
      : undefined;
    const marker = isSeq(node) ? node.items[Number(key)] : pair?.key;
    if (!isNode(marker)) break;
    offset = marker.range?.[0] ?? offset;
    node = pair ? pair.value : marker;
  }
  return offset;
}
