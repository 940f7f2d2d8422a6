/** llama-swap's `peers`, `selectors` and `profiles`. */
import type { Findings } from "../findings.js";
import type { Profile, RemoteModel, Routing, Selector } from "../options.js";
import { NO_EXTRAS } from "../recipe.js";
import { isMapping, type Mapping } from "../source.js";
import { substituteVariables, UnitError } from "../units.js";
import type { Dialect } from "./model.js";
import { filtersOf } from "./model.js";
import { at, flagOf, mappingOf, textsOf } from "./values.js";

const STRATEGIES = ["pin", "warm", "spillover"] as const;
const PEER_STALL_MS = 30 * 60_000;

/** `top` has the file's keys with macros filled in, and `typed` has them as YAML reads them. */
export function routingOf(top: Mapping, typed: unknown, dialect: Dialect): Omit<Routing, "defaultModel"> {
  return {
    remotes: peerModelsOf(mappingOf(top.peers), typed, dialect),
    selectors: Object.entries(mappingOf(top.selectors)).flatMap(([name, keys]) =>
      selectorOf(name, keys, at(typed, "selectors", name), dialect.findings),
    ),
    profiles: Object.entries(mappingOf(top.profiles)).flatMap(([name, keys]) =>
      profileOf(name, keys, at(typed, "profiles", name, "pins"), dialect.findings),
    ),
  };
}

/** A peer's model is `PEER/MODEL`, and also plain `MODEL` if no other peer has it. */
function peerModelsOf(peers: Mapping, typed: unknown, { findings, macros }: Dialect): RemoteModel[] {
  const all = Object.entries(peers).flatMap(([peer, keys]) => {
    const textAt = (key: string) => {
      try {
        return substituteVariables(textsOf(at(keys, key))[0] ?? "").trim();
      } catch (error) {
        if (!(error instanceof UnitError)) throw error;
        findings.error(["peers", peer, key], error.message);
        return undefined;
      }
    };
    const [url, apiKey, models] = [textAt("proxy"), textAt("apiKey"), textsOf(at(keys, "models"))];
    if (url !== undefined && !(/^https?:\/\//i.test(url) && URL.canParse(url)))
      findings.error(["peers", peer, "proxy"], "Give the peer's URL, like http://192.168.1.20:8080.");
    if (!/^[!-~]*$/.test(apiKey ?? ""))
      findings.error(["peers", peer, "apiKey"], "An API key has to be one word of plain ASCII.");
    if (models.length === 0) findings.error(["peers", peer, "models"], "List the models that the peer has.");
    if (at(keys, "timeouts")) findings.warnInert(["peers", peer, "timeouts"]);
    return [...new Set(models)].map((remoteName) => ({
      name: `${peer}/${remoteName}`,
      peer,
      remoteName,
      url: `${url}`.replace(/\/+$/, ""),
      dropsVersion: false,
      apiKey: apiKey || null,
      stallTimeoutMs: PEER_STALL_MS,
      listing: { ...NO_EXTRAS.listing, metadata: { peerID: peer } },
      filters: filtersOf(at(typed, "peers", peer, "filters"), macros),
      facts: {},
    }));
  });
  const isUnique = (name: string) => all.filter(({ remoteName }) => remoteName === name).length === 1;
  return all.map((model) => ({ ...model, aliases: isUnique(model.remoteName) ? [model.remoteName] : [] }));
}

function selectorOf(name: string, keys: unknown, typed: unknown, findings: Findings): Selector[] {
  const textAt = (...path: string[]) => textsOf(at(keys, ...path))[0];
  const strategy = STRATEGIES.find((one) => one === textAt("strategy"));
  const targets = textsOf(at(keys, "targets"));
  const spillover = Number(textAt("settings", "spillover") ?? 1);
  const refuse = (key: string, message: string) => findings.error(["selectors", name, key], message);
  if (!strategy) refuse("strategy", "Write pin, warm or spillover.");
  if (targets.length === 0) refuse("targets", "List the models that it chooses among.");
  if (!(spillover >= 1)) refuse("settings", "spillover is a number of requests, and at least 1.");
  const listing = {
    title: textAt("name") ?? null,
    description: textAt("description") ?? null,
    metadata: mappingOf(at(typed, "metadata")),
    unlisted: flagOf(textAt("unlisted"), false),
    listsAliases: false,
  };
  return strategy ? [{ name, strategy, targets, spillover, listing }] : [];
}

/** A pin with no value is only in `typedPins`, as the text of the file leaves such keys out. */
function profileOf(name: string, keys: unknown, typedPins: unknown, findings: Findings): Profile[] {
  const names = Object.keys(mappingOf(typedPins));
  if (!isMapping(keys) || names.length === 0) {
    findings.warn(["profiles", name], "It has no pins, and is ignored. Write them as `pins: {NAME: MODEL}`.");
    return [];
  }
  const pins = new Map(names.map((pinned) => [pinned, textsOf(at(keys, "pins", pinned))[0] || null]));
  return [{ name, description: textsOf(keys.description)[0] ?? "", pins }];
}
