import { statSync } from "node:fs";
import { resolve } from "node:path";
import { sum } from "../core/numbers.js";
import type { Weights } from "../core/state.js";
import type { Recipe } from "./engine.js";

/** `name-00001-of-00003.gguf` */
export const SHARD = /-(\d{5})-of-(\d{5})\.gguf$/i;

function shardsOf(file: string): string[] {
  const count = file.match(SHARD)?.[2];
  if (!count) return [file];
  const nth = (n: number) => file.replace(SHARD, `-${`${n + 1}`.padStart(5, "0")}-of-${count}.gguf`);
  return Array.from({ length: Number(count) }, (_, n) => nth(n));
}

/** The GGUF files that a command names, as they are on disk now. */
export function weightsOf({ argv, cwd }: Recipe): Weights {
  const files = argv
    .filter((word) => /\.gguf$/i.test(word))
    .map((word) => resolve(cwd, word.replace(/^--[\w-]+=/, "")));
  const stats = files.flatMap(shardsOf).flatMap((file) => {
    try {
      return statSync(file);
    } catch {
      return []; // A path inside a container, or a name on a hub.
    }
  });
  return {
    mappedMib: argv.includes("--no-mmap") ? 0 : Math.ceil(sum(stats, ({ size }) => size) / 2 ** 20),
    stamp: stats.map(({ size, mtimeMs }) => `${size}@${Math.round(mtimeMs)}`).join(),
  };
}
