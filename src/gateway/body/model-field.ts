/** Finds the model's name in a body, and can put another in its place without touching the rest. */
import { fail, messageOf } from "../../common/problem.js";
import { Body, type ByteRange } from "./body.js";
import { findValue, membersOf } from "./json-members.js";

export interface ModelField {
  model: string | undefined;
  /** The client expects server-sent events. */
  stream: boolean;
  renamed(name: string): Body;
  /** May have to parse the whole body. */
  isJsonObject?(): boolean;
}

/**
 * Parsing a larger body would take longer than sending it, and hold up every other request. A smaller one is parsed, as that
 * finds invalid JSON, and skimming it is no quicker.
 */
const MAX_PARSED_BYTES = 2 ** 14;

const splice = (body: Body, span: ByteRange | undefined, text: string): Body =>
  span ? body.spliced(span, text) : body;

/** A body that is not plainly a form is read as JSON, as `curl -d` labels JSON as a form. */
export function modelFieldOf(body: Body, contentType = ""): ModelField {
  if (body.length === 0) return { model: undefined, stream: false, renamed: () => body };
  if (contentType === "application/json") return inJson(body);
  if (/urlencoded/i.test(contentType) && /^[\w%.-]+=/.test(body.toString("latin1", 0, 256)))
    return inForm(body);
  return /^\s*multipart\//i.test(contentType) ? inMultipart(body, contentType) : inJson(body);
}

function inForm(body: Body): ModelField {
  const form = new URLSearchParams(body.toString());
  const renamed = (name: string) => {
    form.set("model", name);
    return new Body([Buffer.from(form.toString())]);
  };
  return { model: form.get("model") ?? undefined, stream: form.get("stream") === "true", renamed };
}

const inJson = (body: Body): ModelField => (body.length > MAX_PARSED_BYTES && skimmed(body)) || parsed(body);

/** Finds a plain model name without parsing. Any other fault of the body is the engine's to refuse. */
function skimmed(body: Body): ModelField | undefined {
  const span = findValue(body, "model");
  const model = span && body.toString("utf8", ...span).match(/^"([^"\\]+)"$/)?.[1];
  const stream = model ? findValue(body, "stream") : null;
  if (!model || stream === null) return undefined;
  return {
    model,
    stream: stream !== undefined && body.toString("latin1", ...stream) === "true",
    renamed: (name) => splice(body, span, JSON.stringify(name)),
    isJsonObject: () => isObject(decode(body, "latin1")),
  };
}

export const isObject = (value: unknown): boolean =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function decode(body: Body, encoding: "latin1" | "utf8"): { model?: unknown; stream?: unknown } | null {
  try {
    return JSON.parse(body.toString(encoding, body.at(0) === 0xef && body.at(1) === 0xbb ? 3 : 0));
  } catch (error) {
    // The error quotes the body, so it has to come from the true text.
    if (encoding === "latin1") return decode(body, "utf8");
    return fail(
      "invalid_request",
      `The body is not valid JSON: ${messageOf(error)}.`,
      "Send an uncompressed JSON object, or a multipart form.",
    );
  }
}

function parsed(body: Body): ModelField {
  // Decoding is half of the time, and matters only to a name that is not ASCII.
  let value = decode(body, "latin1");
  if (typeof value?.model === "string" && /[^ -~]/.test(value.model)) value = decode(body, "utf8");
  const model = value?.model ?? undefined;
  if (model !== undefined && typeof model !== "string")
    fail("invalid_request", '"model" has to be a string.', "Put the model's name in quotes.");
  return {
    model,
    stream: value?.stream === true,
    // The last duplicate counts, as in `JSON.parse`.
    renamed(name) {
      if (!isObject(value)) return body;
      const members = membersOf(body);
      const span = members.findLast(({ key }) => key === "model")?.span;
      if (span) return body.spliced(span, JSON.stringify(name));
      const start = body.indexOf("{") + 1;
      return body.spliced([start, start], `"model":${JSON.stringify(name)}${members.length > 0 ? "," : ""}`);
    },
    isJsonObject: () => isObject(value),
  };
}

export function jsonObjectIn(body: Body): Record<string, unknown> {
  const value = decode(body, "utf8");
  return value && isObject(value)
    ? value
    : fail("invalid_request", "The body is not a JSON object.", "Send one, in braces.");
}

function inMultipart(body: Body, contentType: string): ModelField {
  const [, quoted, bare] = contentType.match(/boundary=(?:"([^"]+)"|([^;\s]+))/i) ?? [];
  const boundary = quoted ?? bare;
  if (!boundary)
    fail(
      "invalid_request",
      "The multipart form has no boundary.",
      "Let the HTTP client set Content-Type by itself.",
    );
  const delimiter = `\r\n--${boundary}`;
  const spans = new Map<string, ByteRange>();
  for (let start = body.indexOf(delimiter.slice(2)); start >= 0; ) {
    const headEnd = body.indexOf("\r\n\r\n", start + 1);
    const end = headEnd < 0 ? -1 : body.indexOf(delimiter, headEnd + 2);
    if (end < 0) break;
    const head = body.toString("latin1", start, Math.min(headEnd, start + 1024));
    const name = head.match(/^content-disposition:.*?;\s*name="?(model|stream)"?\s*(?:;|$)/im)?.[1];
    if (name) spans.set(name, [Math.min(headEnd + 4, end), end]);
    start = end;
  }
  const textOf = (span: ByteRange | undefined) =>
    span && body.toString("utf8", span[0], Math.min(span[1], span[0] + 1024)).trim();
  return {
    model: textOf(spans.get("model")),
    stream: textOf(spans.get("stream")) === "true",
    renamed(name) {
      const [span, start] = [spans.get("model"), body.indexOf(delimiter.slice(2))];
      if (span || start < 0) return splice(body, span, name);
      return body.spliced(
        [start, start],
        `--${boundary}\r\nContent-Disposition: form-data; name="model"\r\n\r\n${name}\r\n`,
      );
    },
  };
}
