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

/** As it would be written in a config. */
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

/** Whether a file or a folder may be looked at. */
type PathFilter = (path: string) => boolean;

function filesIn(folder: string, accepts: PathFilter, depth = 0): string[] {
  return namesIn(folder).flatMap((name) => {
    const path = join(folder, name);
    const stats = name.startsWith(".") || !accepts(path) ? undefined : statOf(path);
    if (stats?.isDirectory()) return depth < MAX_DEPTH ? filesIn(path, accepts, depth + 1) : [];
    return stats ? path : [];
  });
}

/** A key of its architecture, or a full one. Nothing, in a file that cannot be read. */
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

/** Only a language model, and only if something here can serve it. */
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

/** By file name; by their path in `folder` where names collide. */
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
    fail(
      "invalid_config",
      `Cannot read the models in ${folder}: ${!stat ? "there is no such folder" : stat.isFile() ? "it is a file" : messageOf(error)}.`,
      "Name the folder that they are in.",
    );
  }
  return new Map(modelsIn(folder, installedEngines(), accepts));
}

/** In `first`, and in the places where programs download them. Of two with one name, the earlier is kept. */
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
  return new Map(
    all.filter(
      ([name, { model }], nth) =>
        all.findIndex(([other, entry]) => other === name || entry.model === model) === nth,
    ),
  );
}
