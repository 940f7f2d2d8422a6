/** Checks that each name means one model, and that every name which the config refers to means one. */
import type { Recipe } from "../engines/recipe.js";
import { didYouMean } from "../system/nearest.js";
import type { Findings } from "./findings.js";
import { isName } from "./model-entries.js";
import type { Routing } from "./options.js";
import type { KeyPath } from "./source.js";

/** Returns the routing without the plain names of peers' models that mean something else here. */
export function checkNames(recipes: Recipe[], routing: Routing, findings: Findings): Routing {
  const { remotes, selectors, profiles, defaultModel } = routing;
  const own = [
    ...recipes.map(({ spec: { name }, aliases }) => ({ name, aliases })),
    ...remotes.filter(({ peer }) => !peer),
  ];
  const owners = new Map(own.map(({ name }) => [name, name]));
  const claim = (path: KeyPath, called: string, name: string) => {
    const owner = owners.get(called) ?? name;
    if (owner !== name) findings.error(path, `"${called}" already names the model ${owner}.`);
    owners.set(called, owner);
  };
  for (const { name, aliases } of own) {
    if (!isName(name)) findings.error(["models", name], "A name has to be 1 to 200 printable characters.");
    for (const alias of aliases) claim(["models", name, "aliases"], alias, name);
  }
  for (const { name, peer } of remotes) if (peer) claim(["peers", peer], name, `${name} of ${peer}`);
  for (const { name } of selectors)
    if (owners.has(name)) findings.error(["selectors", name], `"${name}" already names a model.`);

  const isTaken = (name: string) => owners.has(name) || selectors.some((one) => one.name === name);
  const checked = remotes.map((one) =>
    one.peer ? { ...one, aliases: one.aliases.filter((alias) => !isTaken(alias)) } : one,
  );
  const models = new Set([...owners.keys(), ...checked.flatMap(({ aliases }) => aliases)]);
  const names = new Set([...models, ...selectors.map(({ name }) => name)]);
  // Only a warning, as the name may be that of a found model whose file has been deleted, or of a model in the fleet.
  const expect = (path: KeyPath, name: string, known: Set<string>) =>
    known.has(name) ||
    findings.warnOnce(path, `There is no model "${name}" on this machine.${didYouMean(name, known)}`);
  for (const { name, targets } of selectors)
    for (const target of targets) expect(["selectors", name, "targets"], target, models);
  for (const { name, pins } of profiles)
    for (const target of pins.values())
      if (target !== null) expect(["profiles", name, "pins"], target, names);
  for (const { spec, fallback } of recipes)
    if (fallback?.to === "model") expect(["models", spec.name, "fallback"], fallback.name, names);
  if (defaultModel !== null) expect(["defaultModel"], defaultModel, names);
  return { ...routing, remotes: checked };
}

/** The models' names and aliases that read as a workload's ID, in ascending order. */
export const numbersAmongNames = (recipes: Recipe[]): number[] =>
  recipes
    .flatMap(({ spec, aliases }) => [spec.name, ...aliases])
    .filter((name) => /^[1-9]\d*$/.test(name))
    .map(Number)
    .sort((a, b) => a - b);
