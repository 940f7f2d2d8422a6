import { readdirSync, statSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { fail, messageOf } from "../core/problem.js";
import { SHARD } from "../engines/weights.js";

const MAX_DEPTH = 4;

/** Projectors and later shards belong to another file's model. */
const isModel = (name: string): boolean =>
  /\.gguf$/i.test(name) && !/mmproj/i.test(name) && Number(name.match(SHARD)?.[1] ?? 1) === 1;

function filesIn(folder: string, depth: number): string[] {
  return readdirSync(folder)
    .sort()
    .flatMap((name) => {
      const path = join(folder, name);
      try {
        if (name.startsWith(".")) return [];
        if (statSync(path).isDirectory()) return depth < MAX_DEPTH ? filesIn(path, depth + 1) : [];
        return isModel(name) ? path : [];
      } catch {
        return []; // A broken link, or someone else's folder.
      }
    });
}

/** The GGUF models below `folder`, by file name; by their path in it where names collide. */
export function findModels(folder: string): Map<string, string> {
  let files: string[];
  try {
    files = filesIn(folder, 0);
  } catch (error) {
    return fail(
      "invalid_config",
      `Cannot read the models in ${folder}: ${messageOf(error)}.`,
      "Check the path after --models-dir.",
    );
  }
  const stem = (path: string) => path.replace(SHARD, "").replace(/\.gguf$/i, "");
  const names = files.map((file) => stem(basename(file)));
  const isUnique = (name: string) => names.indexOf(name) === names.lastIndexOf(name);
  return new Map(
    files.map((file) => [
      isUnique(stem(basename(file))) ? stem(basename(file)) : stem(relative(folder, file)),
      file,
    ]),
  );
}
