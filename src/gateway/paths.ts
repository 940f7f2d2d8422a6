/** Tells the inference paths, whose request names a model, from the upstream paths, which name one. */
import { posix } from "node:path";
import { decoded } from "./reply.js";

const anyPathOf = (...paths: RegExp[]): RegExp =>
  new RegExp(`^/(${paths.map(({ source }) => source).join("|")})$`);

const INFERENCE = anyPathOf(
  /v1\/(chat\/completions|completions|responses|embeddings|rerank(ing)?|messages(\/count_tokens)?)/,
  /v1\/(audio|images)\/[\w/-]+/,
  /infill|completion|rerank(ing)?|sdapi\/v1\/(txt2img|img2img|loras)|v1\/tasks\/run/,
);
/** Inference paths that take a GET, with the model in the query. Some servers list voices under /v1/audio/. */
const READS = /^\/(v1\/(audio|images)\/|sdapi\/v1\/loras$|props$)/;

export const isInference = (path: string): boolean => INFERENCE.test(path);

export const READ_METHODS = ["GET", "HEAD"];
export const isRead = (method = ""): boolean => READ_METHODS.includes(method);

export const takesMethod = (path: string, method: string): boolean =>
  method === "POST" || (isRead(method) && READS.test(path));

/** The inference path at the engine. As in llama-swap, a client may also put /v or /audioapi in front. */
export function inferencePathOf(path: string): string | undefined {
  if (isInference(path) || path === "/props") return path;
  const bare = path.match(/^\/(?:v|audioapi)(\/.*)$/)?.[1];
  return bare !== undefined && (isInference(bare) || isInference(`/v1${bare}`)) ? bare : undefined;
}

const UPSTREAM = "/upstream/";
/** llama-swap's shortcut for the model `comfyui_auto`. */
const COMFYUI = /^\/comfyui(\/|$)/;

export interface Upstream {
  name: string;
  /** The part of the path that names the model, and the part that is for its engine. */
  prefix: string;
  rest: string;
}

/** A name may hold slashes, so the longest run of segments that names a model wins. */
export function upstreamOf(path: string, isModel: (name: string) => boolean): Upstream | undefined {
  const upstream = (name: string, prefix: string) => ({ name, prefix, rest: path.slice(prefix.length) });
  if (COMFYUI.test(path)) return upstream("comfyui_auto", "/comfyui");
  if (!path.startsWith(UPSTREAM)) return undefined;
  const segments = path.slice(UPSTREAM.length).split("/", 16);
  while (segments.length > 1 && !isModel(decoded(segments.join("/")))) segments.pop();
  return upstream(decoded(segments.join("/")), UPSTREAM + segments.join("/"));
}

/** A path as an engine's router may come to see it. */
export const routeOf = (path: string): string =>
  posix.normalize(`/${decoded(path)}`).replace(/(?<=.)\/$/, "");
