/** What `check` has to say of sizes, for people. */
import { sizeJson } from "../../api/machine-view.js";
import { formatMib } from "../../common/format.js";
import { claimFor, describeClaim, prospectOf, type State, type setsThatFit } from "../../core/index.js";
import { missingPart } from "../../daemon/launch/prepare.js";
import type { Recipe } from "../../engines/recipe.js";
import { weigh } from "../../engines/sizes/weights.js";

const MAX_SETS_SHOWN = 12;

export function describeSize(recipe: Recipe, state: State): string {
  const { demand } = prospectOf(state, recipe.spec.name);
  const {
    weights: { estimate },
    damage,
  } = weigh(recipe);
  const source = sizeJson(state, recipe).size_source;
  const inAll = estimate && `about ${formatMib(estimate.sharedMib + estimate.eachMib)}`;
  if (source === "config") return `${describeClaim(recipe.spec.claim)}, from the config`;
  if (source === "unknown" && damage) return "not known: see the warning";
  if (source === "unknown")
    return `${inAll ? `${inAll} on cards that it chooses` : "not known"}, and measured at its first load`;
  const claim = demand && claimFor(demand);
  const size = claim?.memoryMib === null ? "all of the host's memory" : claim ? describeClaim(claim) : inAll;
  if (source === "measured") return `${size}, as measured`;
  const parts = Object.entries(estimate?.parts ?? {}).flatMap(([part, mib]) =>
    mib > 0 ? `${part} ${formatMib(mib)}` : [],
  );
  return `${size}, estimated from its files (${parts.join(", ")})`;
}

/** Why it would not start, or might not. */
export function startProblems(recipe: Recipe, state: State): string[] {
  const { problem: refusal } = prospectOf(state, recipe.spec.name);
  const problems = [missingPart(recipe), refusal].flatMap((one) => (one ? `${one.message} ${one.hint}` : []));
  const cause = weigh(recipe).damage?.cause;
  return cause && !problems.some((text) => text.includes(cause))
    ? [...problems, `${recipe.spec.name}: ${cause}.`]
    : problems;
}

export function renderTogether({ sets, isAll }: ReturnType<typeof setsThatFit>, count: number): string {
  if (count < 2) return "";
  if (sets.length === 0)
    return "These run one at a time: no two are known to fit together, or the config keeps them apart.";
  if (sets[0]?.length === count) return "All of these fit together.";
  const shown = sets.slice(0, MAX_SETS_SHOWN).map((set) => `  ${set.join(" + ")}`);
  return [
    "These fit together:",
    ...shown,
    ...(isAll && sets.length <= MAX_SETS_SHOWN ? [] : ["  and more"]),
  ].join("\n");
}
