/** Finds the models on this machine, and makes an entry for each. */
import { readdirSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { fail, messageOf } from "../common/problem.js";
import { isDraftHead } from "../downloads/quantisations.js";
import { ollamaModels } from "../engines/ollama-store.js";
import { SHARD, statOf } from "../engines/sizes/files.js";
import { configIn, weightFilesIn } from "../engines/sizes/repository.js";
import { hubRepositories, modelFolders, namesIn, snapshotOf, snapshotsOf } from "../engines/stores.js";
import { findProgram } from "../system/programs.js";
import { isProjector, projectorOf } from "./projectors.js";

const MAX_DEPTH = 4;

/** A model's entry, as a config would have it. */
export interface FoundModel {
  engine: string;
  model: string;
  aliases?: string[];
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

function ggufEntry(model: string, files: string[]): FoundModel {
  const beside = files.filter(
    (file) => isGguf(file) && isFirstShard(file) && dirname(file) === dirname(model),
  );
  const projector = projectorOf(model, beside);
  return { engine: "llama.cpp", model, ...(projector && { args: ["--mmproj", projector] }) };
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
    return { engine, model };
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
    const cause = !stat
      ? "there is no such folder"
      : stat.isFile()
        ? "it is a file, not a folder"
        : messageOf(error);
    fail(
      "invalid_config",
      `Cannot read the models in ${folder}: ${cause}.`,
      "Name the folder that contains the model files.",
    );
  }
  return new Map(modelsIn(folder, installedEngines(), accepts));
}

/** An engine finds a repository by `main`, but a model that is one file may be in any snapshot. */
function modelsInHub(repository: string, engines: string[]): [string, FoundModel][] {
  const main = snapshotOf(repository, process.env);
  const entry = main && repositoryEntry(main, repository, engines);
  const found = snapshotsOf(repository, process.env).flatMap((folder) =>
    modelsIn(folder, engines, (path) => !isGguf(path) || !isDraftHead(relative(folder, path))).filter(
      ([, { model }]) => statOf(model)?.isFile() || (folder === main && !entry),
    ),
  );
  return entry ? [[repository, entry], ...found] : found;
}

/** Adds the models in the usual download folders to `first`. The earlier of two with one name is kept. */
export function findUsualModels(first: ReadonlyMap<string, FoundModel> = new Map()): Map<string, FoundModel> {
  const { env } = process;
  const engines = installedEngines();
  const tags = engines.includes("ollama") ? [...ollamaModels(env).keys()] : [];
  const all = [
    ...first,
    ...modelFolders(env).flatMap((folder) => modelsIn(folder, engines)),
    ...hubRepositories(env).flatMap((repository) => modelsInHub(repository, engines)),
    ...tags.map((model): [string, FoundModel] => [
      model.replace(/:latest$/, ""),
      { engine: "ollama", model },
    ]),
  ];
  const firstIndexOf = ([name, { model }]: [string, FoundModel]) =>
    all.findIndex(([other, entry]) => other === name || entry.model === model);
  return new Map(all.filter((found, nth) => firstIndexOf(found) === nth));
}
