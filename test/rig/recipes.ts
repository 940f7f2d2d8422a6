import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { loadConfig } from "../../src/config/config.js";
import { weigh } from "../../src/engines/sizes/weights.js";

/** The recipe of a model with these config keys, whose paths are relative to `folder`. */
export function recipeOf(folder, keys) {
  const file = join(folder, "h.yaml");
  writeFileSync(file, stringify({ models: { a: { folder, ...keys } } }));
  return loadConfig({ file }).recipes[0];
}

export const weighModel = (folder, keys) => weigh(recipeOf(folder, keys));
