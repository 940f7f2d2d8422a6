/** Turns `groups` or a `matrix` into, for each model, the sets of others that it may start beside. */
import type { Findings } from "../findings.js";
import type { Mapping } from "../source.js";
import { UnitError } from "../units.js";
import { combinationsOf } from "./matrix.js";
import { at, flagOf, mappingOf, textsOf } from "./values.js";

type SetsByModel = Map<string, string[][]>;

/** The result is empty if the file has no groups and no matrix. Models that fit then run together. */
export function modelSetsOf(data: Mapping, models: string[], findings: Findings): SetsByModel {
  const routed = ["routing", "router", "settings"];
  const use = at(data, "routing", "router", "use") ?? "group";
  if (use !== "group" && use !== "matrix")
    findings.error(["routing", "router", "use"], "Write group or matrix.");
  const paths = [["groups"], ["matrix"], [...routed, use === "matrix" ? "matrix" : "groups"]];
  const [path, other] = paths.filter((one) => Object.keys(mappingOf(at(data, ...one))).length > 0);
  if (path && other)
    findings.error(other, `It cannot be used together with ${path.join(".")}. Keep one of them.`);
  if (!path) return new Map();
  const translate = path.at(-1) === "groups" ? byGroups : byMatrix;
  return translate(mappingOf(at(data, ...path)), models, path, findings);
}

function byGroups(groups: Mapping, models: string[], path: string[], findings: Findings): SetsByModel {
  const termsOf = (group: unknown) => ({
    swap: flagOf(at(group, "swap"), true),
    exclusive: flagOf(at(group, "exclusive"), true),
    persistent: flagOf(at(group, "persistent"), false),
  });
  const rest = termsOf({});
  const groupOf = new Map<string, typeof rest>();
  for (const [name, group] of Object.entries(groups)) {
    const terms = termsOf(group);
    for (const key of Object.keys(mappingOf(group)))
      if (key !== "members" && !(key in terms))
        findings.warnOnce([...path, name, key], "Unknown key, ignored.");
    for (const member of textsOf(at(group, "members"))) {
      const where = [...path, name, "members"];
      if (!models.includes(member))
        findings.warn(where, `"${member}" is not the name of a model, and is ignored.`);
      else if (groupOf.has(member))
        findings.error(where, `${member} is listed twice. A model is in one group.`);
      else groupOf.set(member, terms);
    }
  }
  const stops = (model: string, running: string) => {
    const [own, theirs] = [groupOf.get(model) ?? rest, groupOf.get(running) ?? rest];
    return own === theirs ? own.swap : own.exclusive && !theirs.persistent;
  };
  return new Map(
    models.map((model) => [model, [models.filter((other) => other !== model && !stops(model, other))]]),
  );
}

function byMatrix(matrix: Mapping, models: string[], path: string[], findings: Findings): SetsByModel {
  for (const key of Object.keys(matrix))
    if (key !== "sets" && key !== "vars") findings.warnInert([...path, key]);
  const modelOf = (name: string) => models.find((model) => model === (at(matrix, "vars", name) ?? name));
  const sets = Object.keys(mappingOf(matrix.sets));
  if (sets.length === 0) findings.error(path, "It needs at least one of `sets`.");
  const combinations = sets.flatMap((set) => {
    try {
      return combinationsOf(set, (name) => textsOf(at(matrix, "sets", name))[0], modelOf);
    } catch (error) {
      if (!(error instanceof UnitError)) throw error;
      findings.error([...path, "sets", set], error.message);
      return [];
    }
  });
  const setsOf = (model: string) =>
    combinations.flatMap((set) => (set.includes(model) ? [set.filter((other) => other !== model)] : []));
  return new Map(models.map((model) => [model, setsOf(model).length > 0 ? setsOf(model) : [[]]]));
}
