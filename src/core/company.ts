/** Limits that the config sets on which models run together, whatever room there is. */
import { modelOf, type State } from "./state.js";
import type { Workload } from "./workload.js";

export function mayStartBeside(
  state: State,
  model: string,
  others: readonly Pick<Workload, "kind" | "name" | "state">[],
): boolean {
  const company = state.models.get(model)?.spec.runsWith;
  const names = others.flatMap((other) =>
    other.kind === "model" && other.name !== model && other.state !== "sleeping" ? other.name : [],
  );
  return company?.some((set) => names.every((name) => set.includes(name))) ?? true;
}

/** Whoever wrote that two models run together has said that they fit. */
export const mayRunTogether = (state: State, model: string, other: Workload): boolean =>
  modelOf(state, other) !== undefined &&
  (state.models.get(model)?.spec.runsWith?.some((set) => set.includes(other.name)) ?? false);

export const isInModelSet = (state: State, model: string): boolean =>
  [...state.models.values()].some(({ spec }) => spec.runsWith?.some((set) => set.includes(model)));
