/** The model files that a recipe names, and what they say of its size. */
import { basename, resolve } from "node:path";
import { messageOf } from "../../common/problem.js";
import type { Weights } from "../../core/index.js";
import { allWordsOf, flagValue } from "../flags.js";
import { sizingEngineOf } from "../index.js";
import { llamaCpp } from "../llama-cpp.js";
import type { Recipe } from "../recipe.js";
import { BadModelFile, pathsIn, shardsOf, statOf, weightsIn } from "./files.js";
import { weighGguf } from "./gguf-estimate.js";
import { listedFilesOf } from "./llama-flags.js";
import { weighRepository } from "./repository.js";

interface WeighResult {
  weights: Weights;
  damage?: { cause: string; refuses: boolean };
}

export function weigh(recipe: Recipe): WeighResult {
  const named = pathsIn(recipe, /\.gguf$/i);
  try {
    return { weights: sizingEngineOf(recipe)?.weigh?.(recipe) ?? weighByCommand(recipe, named) };
  } catch (error) {
    const isKnown = error instanceof BadModelFile;
    const { vram, memoryMib } = recipe.spec.claim;
    // A stated size, or a program that hotdesk does not know, is taken at its word.
    const refuses =
      isKnown &&
      (error.isCertain || (sizingEngineOf(recipe) !== undefined && vram === null && memoryMib === null));
    return { weights: weightsIn(named.flatMap(shardsOf)), damage: { cause: messageOf(error), refuses } };
  }
}

function weighByCommand(recipe: Recipe, named: string[]): Weights {
  const isLlama = sizingEngineOf(recipe) === llamaCpp;
  const argv = allWordsOf(recipe.argv);
  const given = flagValue(argv, "-m", "--model") ?? recipe.env.LLAMA_ARG_MODEL;
  const flagged = given === undefined ? undefined : resolve(recipe.cwd, given);
  const model =
    isLlama || named.includes(flagged ?? "") ? flagged : named.find((file) => !/mmproj/i.test(file));
  // Behind a wrapper, the path may be a container's.
  if (model && !statOf(model) && isLlama && /^llama(-server)?$/.test(basename(argv[0] ?? "")))
    throw new Error(`there is no file ${model}`);
  if (model === undefined || !statOf(model))
    return isLlama || named.length > 0 ? weightsIn(named.flatMap(shardsOf)) : weighRepository(recipe);
  const listed = isLlama ? listedFilesOf(argv, recipe.env).map((file) => resolve(recipe.cwd, file)) : [];
  const others = [...new Set([...named, ...listed])].filter((file) => file !== model);
  return weighGguf({ model, others }, recipe, isLlama);
}
