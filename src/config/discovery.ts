/** Finds the models on this machine, and makes an entry for each. */
import { readdirSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { fail, messageOf } from "../common/problem.js";
import { DEFAULT_CONTEXT } from "../engines/llama-cpp.js";
import { ollamaModels } from "../engines/ollama-store.js";
import { SHARD, statOf } from "../engines/sizes/files.js";
import { readGguf } from "../engines/sizes/gguf.js";
import { configIn, weightFilesIn } from "../engines/sizes/repository.js";
import { hubRepositories, modelFolders, namesIn, snapshotOf } from "../engines/stores.js";
import { findProgram } from "../system/programs.js";

const MAX_DEPTH = 4;

/** A model's entry, as a config would have it. */
export interface FoundModel {
  engine: string;
  model: string;
  context?: number;
  args?: string[];
}

/** By engine: the program on the PATH that shows it to be installed. */
const PROGRAMS = {
  "llama.cpp": "llama-server",
  vllm: "vllm",
  sglang: "sglang",
  mlx: "mlx_lm.server",
  ollama: "ollama",
  "whisper.cpp": "whisper-server",
  "stable-diffusion.cpp": "sd-server",
};

export const installedEngines = (): string[] =>
  Object.entries(PROGRAMS).flatMap(([engine, program]) => (findProgram(program) ? engine : []));

const isGguf = (path: string): boolean => /\.gguf$/i.test(path);
const isProjector = (path: string): boolean => /mmproj/i.test(basename(path));
const isFirstShard = (path: string): boolean => Number(path.match(SHARD)?.[1] ?? 1) === 1;
const stemOf = (path: string): string => path.replace(SHARD, "").replace(/\.(gguf|bin)$/i, "");

type PathFilter = (path: string) => boolean;

function filesIn(folder: string, accepts: PathFilter, depth = 0): string[] {
  return namesIn(folder).flatMap((name) => {
    const path = join(folder, name);
    const stats = name.startsWith(".") || !accepts(path) ? undefined : statOf(path);
    if (stats?.isDirectory()) return depth < MAX_DEPTH ? filesIn(path, accepts, depth + 1) : [];
    return stats ? path : [];
  });
}

/** Reads a GGUF key, which may leave out the architecture's prefix. An unreadable file has no keys. */
function metadataIn(file: string, key: string): unknown {
  try {
    const { metadata } = readGguf(file);
    return metadata.get(key) ?? metadata.get(`${metadata.get("general.architecture")}.${key}`);
  } catch {
    return undefined;
  }
}

/** A projector goes with the models of its folder if they are all of one kind, and of its width. */
function projectorOf(model: string, files: string[]): string | undefined {
  const beside = files.filter(
    (file) => isGguf(file) && isFirstShard(file) && dirname(file) === dirname(model),
  );
  const kindOf = (file: string) =>
    `${metadataIn(file, "general.architecture")} ${metadataIn(file, "embedding_length")}`;
  const width = metadataIn(model, "embedding_length");
  if (!width || beside.some((file) => !isProjector(file) && kindOf(file) !== kindOf(model))) return undefined;
  return beside.find((file) => isProjector(file) && metadataIn(file, "clip.vision.projection_dim") === width);
}

function ggufEntry(model: string, files: string[]): FoundModel {
  const projector = files.some(isProjector) ? projectorOf(model, files) : undefined;
  const pooling = metadataIn(model, "pooling_type");
  const [NONE, RANK] = [0, 4];
  const args = [
    ...(projector ? ["--mmproj", projector] : []),
    ...(pooling === undefined || pooling === NONE ? [] : [pooling === RANK ? "--rerank" : "--embeddings"]),
  ];
  return { engine: "llama.cpp", model, ...(args.length > 0 && { args }) };
}

/** An entry only for a language model that an installed engine can serve. */
function repositoryEntry(folder: string, model: string, engines: string[]): FoundModel | undefined {
  const engine = engines.find((one) => ["vllm", "sglang", "mlx"].includes(one));
  try {
    const config = engine ? configIn(folder) : {};
    const generates =
      /ForCausalLM/.test(`${config.architectures}`) ||
      (config.text_config && /Generation/.test(`${config.architectures}`));
    if (!engine || !generates || weightFilesIn(folder).length === 0) return undefined;
    const isLong = engine !== "mlx" && Number(config.max_position_embeddings) > DEFAULT_CONTEXT;
    return { engine, model, ...(isLong && { context: DEFAULT_CONTEXT }) };
  } catch {
    return undefined;
  }
}

/** Names each model by its file, or by its path in `folder` where names collide. */
function modelsIn(
  folder: string,
  engines: string[],
  accepts: PathFilter = () => true,
): [string, FoundModel][] {
  const files = filesIn(folder, accepts);
  const found = files.flatMap((file): [string, FoundModel][] => {
    if (isGguf(file)) return isProjector(file) || !isFirstShard(file) ? [] : [[file, ggufEntry(file, files)]];
    if (/^ggml-.*\.bin$/.test(basename(file)) && engines.includes("whisper.cpp"))
      return [[file, { engine: "whisper.cpp", model: file }]];
    const entry = basename(file) === "config.json" && repositoryEntry(dirname(file), dirname(file), engines);
    return entry ? [[dirname(file), entry]] : [];
  });
  const names = found.map(([path]) => stemOf(basename(path)));
  const isUnique = (name: string) => names.indexOf(name) === names.lastIndexOf(name);
  return found.map(([path, entry]) => [
    stemOf(isUnique(stemOf(basename(path))) ? basename(path) : relative(folder, path)),
    entry,
  ]);
}

export function findModelsIn(folder: string, accepts?: PathFilter): Map<string, FoundModel> {
  try {
    readdirSync(folder);
  } catch (error) {
    const stat = statOf(folder);
    const cause = !stat ? "there is no such folder" : stat.isFile() ? "it is a file" : messageOf(error);
    fail(
      "invalid_config",
      `Cannot read the models in ${folder}: ${cause}.`,
      "Name the folder that they are in.",
    );
  }
  return new Map(modelsIn(folder, installedEngines(), accepts));
}

/** Adds the models in the usual download folders to `first`. The earlier of two with one name is kept. */
export function findUsualModels(first: ReadonlyMap<string, FoundModel> = new Map()): Map<string, FoundModel> {
  const { env } = process;
  const engines = installedEngines();
  const fromHub = hubRepositories(env).flatMap((repository): [string, FoundModel][] => {
    const folder = snapshotOf(repository, env);
    const entry = folder && repositoryEntry(folder, repository, engines);
    return entry ? [[repository, entry]] : folder ? modelsIn(folder, engines) : [];
  });
  const tags = engines.includes("ollama") ? [...ollamaModels(env).keys()] : [];
  const all = [
    ...first,
    ...modelFolders(env).flatMap((folder) => modelsIn(folder, engines)),
    ...fromHub,
    ...tags.map((model): [string, FoundModel] => [
      model.replace(/:latest$/, ""),
      { engine: "ollama", model },
    ]),
  ];
  const firstIndexOf = ([name, { model }]: [string, FoundModel]) =>
    all.findIndex(([other, entry]) => other === name || entry.model === model);
  return new Map(all.filter((found, nth) => firstIndexOf(found) === nth));
}
