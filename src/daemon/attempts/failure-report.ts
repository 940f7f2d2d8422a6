/** Explains a model's failure from the end of its log. */
import { terminalText } from "../../common/terminal-text.js";
import type { OutOfMemory } from "../../core/index.js";
import { ANY_OUT_OF_MEMORY, sizingEngineOf } from "../../engines/index.js";
import type { Recipe } from "../../engines/recipe.js";

const QUOTED_LINES = 15;
const QUOTED_BYTES = 2000;
/** A failed load may print pages of tracebacks. A serving model may have survived earlier errors. */
const SEARCHED_BYTES = { loading: 2 ** 16, serving: 2 ** 13 };

interface FailureReport {
  message: string;
  outOfMemory: OutOfMemory | undefined;
  /** Set if one more launch may succeed. */
  retry: { args?: string[] } | undefined;
}

export function reportFailure(
  cause: string,
  tailOf: (bytes: number) => string,
  recipe: Recipe | undefined,
  stage: keyof typeof SEARCHED_BYTES,
  /** Every user can read the message, so a private log is not quoted. */
  isLogPrivate: boolean,
): FailureReport {
  const lines = terminalText(tailOf(QUOTED_BYTES)).split("\n");
  const quoted = lines.filter((line) => line.trim() !== "").slice(-QUOTED_LINES);
  const output = isLogPrivate
    ? " An admin can read its log."
    : quoted.length > 0
      ? ` Its last output:\n${quoted.map((line) => `  ${line}`).join("\n")}`
      : "";
  const { outOfMemory: cardIsFull = ANY_OUT_OF_MEMORY, limitTooLow } = recipe?.engine ?? {};
  const said = cause + tailOf(SEARCHED_BYTES[stage]);
  const outOfMemory = limitTooLow?.test(said) ? "limit" : cardIsFull.test(said) ? "card" : undefined;
  const known = recipe && stage === "loading" ? knownFailureIn(said, recipe) : undefined;
  const findings = [cause, outOfMemory && "It ran out of GPU memory (gpu_out_of_memory).", known?.advice];
  return { outOfMemory, retry: known?.retry, message: `${findings.filter(Boolean).join(" ")}${output}` };
}

function knownFailureIn(output: string, recipe: Recipe) {
  for (const { pattern, advice, retry } of sizingEngineOf(recipe)?.knownFailures ?? []) {
    const match = output.match(pattern);
    if (match) return { advice, retry: retry?.(match, recipe) };
  }
  return undefined;
}
