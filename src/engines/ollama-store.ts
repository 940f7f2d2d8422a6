/** The models that Ollama has downloaded. */

import { homedir } from "node:os";
import { join } from "node:path";
import { readWhole } from "../system/read-file.js";
import { tryGet } from "../system/try.js";
import { namesIn } from "./stores.js";

/** Ollama's Linux installer runs it as a user of its own, who has this store. */
const INSTALLER_STORE = "/usr/share/ollama/.ollama/models";
const MANIFEST_FOLDERS = ["manifests-v2", "manifests"];
/** The limit on a manifest, or a model's parameters. */
const MAX_BYTES = 2 ** 20;

interface OllamaModel {
  store: string;
  /** The GGUF file, and then any projector, draft model and adapter. */
  files: string[];
  /** The Modelfile's `num_ctx`, which wins over `OLLAMA_CONTEXT_LENGTH`. */
  context: number | undefined;
  /** The Modelfile's `num_batch`. */
  batch: number | undefined;
}

interface Manifest {
  layers?: { mediaType: string; digest: string }[];
  /** In place of layers: the manifests of the same model in several formats. */
  manifests?: { format?: string; digest: string }[];
}

/** Ollama ignores case in a name, and has defaults for its host, its owner and its version. */
export const fullTag = (name: string): string =>
  (/:[^/]*$/.test(name) ? name : `${name}:latest`)
    .toLowerCase()
    .replace(/^registry\.ollama\.ai\/(?=[^/]+\/[^/]+$)/, "")
    .replace(/^library\/(?=[^/]+$)/, "");

/** By tag. The user's own store wins over the installer's. */
export function ollamaModels(env: NodeJS.ProcessEnv): Map<string, OllamaModel> {
  const stores = env.OLLAMA_MODELS
    ? [env.OLLAMA_MODELS]
    : [join(env.HOME || homedir(), ".ollama", "models"), INSTALLER_STORE];
  const models = new Map<string, OllamaModel>();
  for (const store of stores)
    for (const [tag, manifest] of MANIFEST_FOLDERS.flatMap((name) => manifestsIn(join(store, name)))) {
      const model = models.get(tag) ?? tryGet(() => modelIn(store, manifest));
      if (model) models.set(tag, model);
    }
  return models;
}

export const findOllamaModel = (name: string | null, env: NodeJS.ProcessEnv): OllamaModel | undefined =>
  name === null ? undefined : [...ollamaModels(env)].find(([tag]) => fullTag(tag) === fullTag(name))?.[1];

function manifestsIn(folder: string): [tag: string, file: string][] {
  const below = (paths: string[][]) =>
    paths.flatMap((path) => namesIn(join(folder, ...path)).map((name) => [...path, name]));
  return below(below(below(below([[]])))).map((path) => {
    const [host = "", owner, name, version] = path;
    const prefix = host.includes("ollama") ? (owner === "library" ? [] : [owner]) : [host, owner];
    return [`${[...prefix, name].join("/")}:${version}`, join(folder, ...path)];
  });
}

const jsonIn = <T>(file: string): T => JSON.parse(readWhole(file, MAX_BYTES).toString());

function modelIn(store: string, manifestFile: string): OllamaModel | undefined {
  const blob = ({ digest }: { digest: string }) => join(store, "blobs", digest.replace(":", "-"));
  const manifest = jsonIn<Manifest>(manifestFile);
  const variant = manifest.manifests?.find(({ format }) => format === "gguf");
  const { layers = [] } = variant ? jsonIn<Manifest>(blob(variant)) : manifest;
  const blobOf = (kind: string) => {
    const layer = layers.find(({ mediaType }) => mediaType.endsWith(kind));
    return layer && blob(layer);
  };
  const files = [".model", ".projector", ".draft", ".adapter"].flatMap((kind) => blobOf(kind) ?? []);
  if (files.length === 0) return undefined;
  const parametersFile = blobOf(".params");
  const parameters = parametersFile ? jsonIn<Record<string, unknown> | null>(parametersFile) : null;
  const countOf = (key: string) => (Number(parameters?.[key]) > 0 ? Number(parameters?.[key]) : undefined);
  return { store, files, context: countOf("num_ctx"), batch: countOf("num_batch") };
}
