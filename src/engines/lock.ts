import { randomBytes } from "node:crypto";
import type { Recipe } from "./recipe.js";

/** A new key for its port. Nothing, if its engine takes none from the environment, or it has one of its own. */
export function lockFor({ engine, argv, env }: Recipe, inherited: Record<string, string | undefined>) {
  const variable = engine?.keyVariable;
  if (!variable || env[variable] || inherited[variable] || argv.some((word) => word.includes("--api-key")))
    return undefined;
  const key = randomBytes(24).toString("hex");
  return { key, env: { [variable]: key } };
}

/** Where a client puts its key, in OpenAI's protocol and in Anthropic's. */
export const KEY_HEADERS = new Set(["authorization", "x-api-key"]);
