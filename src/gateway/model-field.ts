/** Finds the model's name in a body, and can put another in its place without touching the rest. */
import { fail, messageOf } from "../core/problem.js";
import { membersOf } from "./json-members.js";

export interface ModelField {
  model: string | undefined;
  /** The client expects server-sent events. */
  stream: boolean;
  renamed(name: string): Buffer;
  isJsonObject?: boolean;
}

type Span = [start: number, end: number];

const splice = (body: Buffer, span: Span | undefined, text: string): Buffer =>
  span ? Buffer.concat([body.subarray(0, span[0]), Buffer.from(text), body.subarray(span[1])]) : body;

/** Whatever is not plainly a form is read as JSON: `curl -d` calls it a form, and means JSON. */
export function modelFieldOf(body: Buffer, contentType = ""): ModelField {
  if (body.length === 0) return { model: undefined, stream: false, renamed: () => body };
  if (/urlencoded/i.test(contentType) && /^[\w%.-]+=/.test(body.toString("latin1", 0, 256)))
    return inForm(body);
  return /^\s*multipart\//i.test(contentType) ? inMultipart(body, contentType) : inJson(body);
}

function inForm(body: Buffer): ModelField {
  const form = new URLSearchParams(body.toString());
  const renamed = (name: string) => {
    form.set("model", name);
    return Buffer.from(form.toString());
  };
  return { model: form.get("model") ?? undefined, stream: form.get("stream") === "true", renamed };
}

function inJson(body: Buffer): ModelField {
  let value: unknown;
  try {
    const text = body.toString();
    value = JSON.parse(text.charCodeAt(0) === 0xfeff ? text.slice(1) : text);
  } catch (error) {
    fail(
      "invalid_request",
      `The body is not valid JSON: ${messageOf(error)}.`,
      "Send an uncompressed JSON object, or a multipart form.",
    );
  }
  const { model, stream } = (value ?? {}) as { model?: unknown; stream?: unknown };
  if (model !== undefined && model !== null && typeof model !== "string") {
    fail("invalid_request", '"model" has to be a string.', "Put the model's name in quotes.");
  }
  return {
    model: model ?? undefined,
    stream: stream === true,
    // The last one counts, as in `JSON.parse`.
    renamed: (name) =>
      splice(body, membersOf(body).findLast(({ key }) => key === "model")?.span, JSON.stringify(name)),
    isJsonObject: typeof value === "object" && value !== null && !Array.isArray(value),
  };
}

function inMultipart(body: Buffer, contentType: string): ModelField {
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
