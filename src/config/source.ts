/** A YAML file as text values, each of which can be traced to its line. */
import { readFileSync, statSync } from "node:fs";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import * as yaml from "yaml";
import { fail, messageOf } from "../common/problem.js";
import { readWhole } from "../system/read-file.js";

export type KeyPath = readonly PropertyKey[];

export type Mapping = Record<string, unknown>;

export const isMapping = (value: unknown): value is Mapping =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export interface YamlSource {
  /** Maps, lists and strings. Keys with no value are left out. */
  data: unknown;
  /** The file with numbers, booleans and nulls as YAML reads them. */
  typed: unknown;
  hasAnchor(topKey: string): boolean;
  /** `file:line` of the key at `path`, or of the nearest one above it. */
  locate(path: KeyPath): string;
}

const MAX_BYTES = 4 * 2 ** 20;

/** The parser's default limit would refuse a hundred models that share one anchor. */
const ALIASES = { maxAliasCount: 100_000 };

const YAML_HINTS: Record<string, string> = {
  TAB_AS_INDENT: "Indent with spaces, not tabs.",
  DUPLICATE_KEY: "Remove or rename one of the two keys.",
  BLOCK_AS_IMPLICIT_KEY: 'Check the indentation, and put quotes around a value that holds ": ".',
  MULTIPLE_DOCS: "Remove the --- lines: the config has to be a single YAML document.",
  BAD_DQ_ESCAPE: "Use single quotes around text with backslashes.",
};

/** Decodes the file as UTF-8, or as its byte order mark says. `mayBePipe` is for `--config <(…)`. */
export function readConfigText(file: string, mayBePipe: boolean): string {
  try {
    if (statSync(file).size > MAX_BYTES) throw new Error("it is larger than 4 MiB");
    return legacyHookDecode(mayBePipe ? readFileSync(file) : readWhole(file, MAX_BYTES));
  } catch (error) {
    const isMissing = (error as NodeJS.ErrnoException).code === "ENOENT";
    const message = `Cannot read ${file}: ${isMissing ? "there is no such file" : messageOf(error)}.`;
    return fail("invalid_config", message, "Check the path, or run with no config.");
  }
}

/** A quoted value, a quoted word of a command, or a comment line within a command. */
const QUOTED_OR_COMMENT = /"(?:[^"\\]|\\.)*"|'[^']*'|^ *#[^\n]*/gms;

/** Refuses characters that YAML would take into a key or a value, or would report under another cause. */
function checkCharacters(file: string, text: string): void {
  const forbid = (pattern: RegExp, part: string, cause: string, hint: string) => {
    const index = part.search(pattern);
    if (index >= 0)
      fail("invalid_config", `${file}:${part.slice(0, index).split("\n").length}: ${cause}.`, hint);
  };
  const saveAgain = "Save the file as UTF-8.";
  forbid(/\0/, text, "There are NUL characters, as in UTF-16 with no byte order mark", saveAgain);
  forbid(/\r(?!\n|$)/, text, "A line ends in a carriage return alone", "Save the file with LF or CRLF.");
  forbid(/^```/m, text, "A code fence is not YAML", "Remove the lines that start with ```.");
  const tokens = [...new yaml.Lexer().lex(text)].filter((token) => !token.startsWith("#"));
  forbid(/\ufffd/, tokens.join(""), "There are bytes that could not be decoded", saveAgain);
  const unquoted = tokens.map((token) =>
    token.replace(QUOTED_OR_COMMENT, (found) => found.replace(/./g, "")),
  );
  forbid(
    /\u00a0/,
    unquoted.join(""),
    "There is a no-break space",
    "Type a plain space, or put it in quotes.",
  );
}

/** In `[${env.KEY}]`, YAML would take the braces for a mapping. Private-use characters replace them for the parse. */
const [OPEN, CLOSE] = ["\ue000", "\ue001"];
const hidePlaceholders = (text: string): string => text.replaceAll(/\$\{([\w.-]+)\}/g, `$$${OPEN}$1${CLOSE}`);
const showPlaceholders = (text: string): string => text.replaceAll(OPEN, "{").replaceAll(CLOSE, "}");

export function parseSource(file: string, text: string): YamlSource {
  checkCharacters(file, text);
  const lineCounter = new yaml.LineCounter();
  // llama-swap accepts a closing `---`, which would start a second document here.
  const body = hidePlaceholders(text).replace(/\r?\n---\s*$/, "");
  const document = yaml.parseDocument(body, {
    lineCounter,
    merge: true,
    prettyErrors: false,
  });
  const at = (offset: number) => `${file}:${lineCounter.linePos(offset).line}`;
  const [error] = document.errors;
  if (error) {
    // In a block of text, the parser does not name a tab as the cause.
    const isTab = /^ *\t/.test(body.slice(body.lastIndexOf("\n", error.pos[0]) + 1));
    const cause = isTab ? "Tabs are not allowed as indentation" : showPlaceholders(error.message);
    const hint = cause.includes("reserved character")
      ? 'Put it in quotes, like "@staff".'
      : YAML_HINTS[isTab ? "TAB_AS_INDENT" : error.code];
    fail("invalid_config", `${at(error.pos[0])}: ${cause}.`, hint ?? "Check the YAML around that line.");
  }

  // Numbers stay as they were typed: `1.10` may be a name, and `007` a key.
  const keepText = (ofValues: boolean) =>
    yaml.visit(document, {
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
      hasAnchor: (key) => Boolean((document.get(key, true) as yaml.Scalar | undefined)?.anchor),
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

function offsetOf(document: yaml.Document, path: KeyPath): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const key of path) {
    if (yaml.isAlias(node)) node = node.resolve(document);
    const pairs = yaml.isMap(node) ? node.items : [];
    const pair = pairs.find((item) => yaml.isScalar(item.key) && item.key.value === key);
    const marker = yaml.isSeq(node) ? node.items[Number(key)] : pair?.key;
    if (!yaml.isNode(marker)) break;
    offset = marker.range?.[0] ?? offset;
    node = pair ? pair.value : marker;
  }
  return offset;
}
