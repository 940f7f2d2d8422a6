/** Finds the model's name in a body, and can put another in its place without touching the rest. */
import { fail, messageOf } from "../common/problem.js";
import { Body, type Span } from "./body.js";
import { findValue, membersOf } from "./json-members.js";

export interface ModelField {
  model: string | undefined;
  /** The client expects server-sent events. */
  stream: boolean;
  renamed(name: string): Body;
  /** It may have to read all of the body to tell. */
  isJsonObject?(): boolean;
}

/** To parse more than this would take longer than to pass it on, and hold up every other request meanwhile. */
const MAX_PARSED_BYTES = 2 ** 14;

const splice = (body: Body, span: Span | undefined, text: string): Body =>
  span ? body.spliced(span, text) : body;

/** Whatever is not plainly a form is read as JSON: `curl -d` calls it a form, and means JSON. */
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

/** Nothing, unless it plainly names a model. What else is wrong with it is the engine's to refuse. */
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

const isObject = (value: unknown): boolean =>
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
    // The last one counts, as in `JSON.parse`.
    renamed: (name) =>
      splice(body, membersOf(body).findLast(({ key }) => key === "model")?.span, JSON.stringify(name)),
    isJsonObject: () => isObject(value),
  };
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
  const spans = new Map<string, Span>();
  for (let start = body.indexOf(delimiter.slice(2)); start >= 0; ) {
    const headEnd = body.indexOf("\r\n\r\n", start + 1);
    const end = headEnd < 0 ? -1 : body.indexOf(delimiter, headEnd + 2);
    if (end < 0) break;
    const head = body.toString("latin1", start, Math.min(headEnd, start + 1024));
    const name = head.match(/^content-disposition:.*?;\s*name="?(model|stream)"?\s*(?:;|$)/im)?.[1];
    if (name) spans.set(name, [Math.min(headEnd + 4, end), end]);
    start = end;
  }
  const textOf = (span: Span | undefined) =>
    span && body.toString("utf8", span[0], Math.min(span[1], span[0] + 1024)).trim();
  return {
    model: textOf(spans.get("model")),
    stream: textOf(spans.get("stream")) === "true",
    renamed: (name) => splice(body, spans.get("model"), name),
  };
}
