/** /api/tags, /api/show and /api/ps, from what hotdesk knows without asking an engine. */
import { createHash } from "node:crypto";
import { sum } from "../../../common/numbers.js";
import { fail } from "../../../common/problem.js";
import { countedOn, expiryOf, MEMORY, ttlOf } from "../../../core/index.js";
import type { Daemon } from "../../../daemon/daemon.js";
import type { Capability, ModelFacts } from "../../../engines/capabilities.js";
import { DAY_MS, iso, nowMs, wallOffsetMs } from "../../../system/time.js";
import type { CatalogEntry } from "../../catalog.js";
import type { RouteContext } from "../../route.js";
import { findInCatalog } from "./model.js";
import { withTag } from "./names.js";
import { parseRequest, SHOW } from "./requests.js";

const CAPABILITIES: Partial<Record<Capability, string>> = {
  chat: "completion",
  tools: "tools",
  thinking: "thinking",
  vision: "vision",
  audio: "audio",
  infill: "insert",
  embedding: "embedding",
};
/** `ollama ps` shows a time this far off as "Forever". */
const FOR_EVER_MS = 100 * 365 * DAY_MS;
/** An `Intl.NumberFormat` here would load ICU's data at every start, which takes several MiB. */
const COMPACT = { notation: "compact", maximumFractionDigits: 1 } as const;

/** A model of which nothing is known is taken for one that chats. */
const capabilitiesOf = ({ capabilities }: ModelFacts): string[] =>
  capabilities.length === 0 ? ["completion"] : capabilities.flatMap((one) => CAPABILITIES[one] ?? []);

const modifiedAtOf = ({ modifiedAtMs }: ModelFacts): string => iso(modifiedAtMs ?? performance.timeOrigin);

/** Typed clients need every field, so what is not known is empty. */
function detailsOf({ format, family, capabilities, parameters, quantization, context }: ModelFacts) {
  return {
    parent_model: "",
    format: format ?? "",
    family: family ?? "",
    // Clients from before `capabilities` look for this family to offer images.
    families: [family ?? [], capabilities.includes("vision") ? "clip" : []].flat(),
    parameter_size: parameters?.toLocaleString("en-US", COMPACT) ?? "",
    quantization_level: quantization ?? "",
    context_length: context ?? undefined,
  };
}

/** Clients tell models apart by the digest. Hashing the weights would take minutes. */
function rowOf(name: string, facts: ModelFacts) {
  const digest = createHash("sha256").update(`${name} ${facts.bytes} ${facts.modifiedAtMs}`).digest("hex");
  return { name: withTag(name), model: withTag(name), digest, details: detailsOf(facts) };
}

/** An app would offer a model for speech or images as one to chat with. */
export function tagsOf(catalog: CatalogEntry[]) {
  return catalog.flatMap(({ name, aliases, listing, facts }) => {
    if (listing.unlisted || !capabilitiesOf(facts).some((one) => one === "completion" || one === "embedding"))
      return [];
    return [...new Set([name, ...(listing.listsAliases ? aliases : [])])].map((one) => ({
      ...rowOf(one, facts),
      modified_at: modifiedAtOf(facts),
      size: facts.bytes ?? 0,
      capabilities: capabilitiesOf(facts),
    }));
  });
}

/** Apps size their prompts by the context, so it is the one that is served, not the one that was trained. */
function descriptionOf({ name, listing, facts }: CatalogEntry) {
  const { context, parameters, embeddingLength } = facts;
  const family = facts.family ?? "unknown";
  return {
    license: "",
    modelfile: "",
    parameters: context === null ? "" : `num_ctx ${context}`,
    // Continue looks for `.Suffix` here before it sends one.
    template: facts.capabilities.includes("infill") ? "{{ .Prompt }}{{ .Suffix }}" : "{{ .Prompt }}",
    details: detailsOf(facts),
    model_info: {
      "general.architecture": family,
      "general.basename": listing.title ?? name,
      "general.parameter_count": parameters ?? undefined,
      [`${family}.context_length`]: context ?? undefined,
      [`${family}.embedding_length`]: embeddingLength ?? undefined,
    },
    capabilities: capabilitiesOf(facts),
    modified_at: modifiedAtOf(facts),
  };
}

export async function show(context: RouteContext): Promise<void> {
  const { model, name } = parseRequest(SHOW, await context.models.readJson(context.reply));
  const asked = model || name;
  if (!asked)
    fail("invalid_request", "The request names no model.", 'Set "model" to one of those at /api/tags.');
  context.reply.json(200, descriptionOf(findInCatalog(context, asked).entry));
}

/** `ollama ps` reads a `size` above `size_vram` as layers on the CPU, so a model on a card counts only that. */
export function loadedModels({ state, backends }: Daemon, catalog: CatalogEntry[]) {
  return catalog.flatMap(({ name, facts }) => {
    const loaded = backends.findOpenOrCopy(name)?.recipe.spec.name;
    const model = loaded === undefined ? undefined : state.models.get(loaded);
    const lease = model?.holder?.lease;
    if (!model || !lease) return [];
    const vramMib = sum(lease.devices, (device) => countedOn(lease, device));
    const sizeMib = vramMib || countedOn(lease, MEMORY);
    const expiryMs = lease.service?.inFlight ? nowMs() + ttlOf(model) : expiryOf(state, model);
    return {
      ...rowOf(name, facts),
      size: Math.round(sizeMib * 2 ** 20),
      size_vram: lease.devices.length > 0 ? Math.round(sizeMib * 2 ** 20) : 0,
      expires_at: iso(Math.min(expiryMs, nowMs() + FOR_EVER_MS) + wallOffsetMs()),
      context_length: facts.context ?? 0,
    };
  });
}
