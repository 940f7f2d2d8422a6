/** Where other programs keep the models that they download. */

import { existsSync, readdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { ifThere } from "../system/proc.js";
import { readWhole } from "../system/read-file.js";
import { tryGet } from "../system/try.js";

/** The limit on a file that names a revision. */
const MAX_BYTES = 2 ** 20;

const cacheIn = (env: NodeJS.ProcessEnv): string => env.XDG_CACHE_HOME || join(homedir(), ".cache");

/** Empty for a folder that is missing or unreadable. */
export const namesIn = (folder: string): string[] => tryGet(() => readdirSync(folder).sort()) ?? [];

const hubCache = (env: NodeJS.ProcessEnv): string =>
  env.HF_HUB_CACHE || join(env.HF_HOME || join(cacheIn(env), "huggingface"), "hub");

/** The folder of a repository, such as `org/name`, if it has been downloaded. */
export function snapshotOf(repository: string, env: NodeJS.ProcessEnv): string | undefined {
  const folder = join(hubCache(env), `models--${repository.replaceAll("/", "--")}`);
  const ref = join(folder, "refs", "main");
  const revision =
    ifThere(() => readWhole(ref, MAX_BYTES).toString().trim()) ?? namesIn(join(folder, "snapshots")).at(-1);
  const snapshot = revision && join(folder, "snapshots", revision);
  return snapshot && existsSync(snapshot) ? snapshot : undefined;
}

export const hubRepositories = (env: NodeJS.ProcessEnv): string[] =>
  namesIn(hubCache(env)).flatMap((name) =>
    name.startsWith("models--") ? name.split("--").slice(1).join("/") : [],
  );

/** Folders of model files, apart from the hub's cache. */
export const modelFolders = (env: NodeJS.ProcessEnv): string[] => [
  join(homedir(), "models"),
  env.LLAMA_CACHE || join(cacheIn(env), "llama.cpp"),
  join(homedir(), "Library", "Caches", "llama.cpp"),
  join(homedir(), ".lmstudio", "models"),
  join(cacheIn(env), "lm-studio", "models"),
];
