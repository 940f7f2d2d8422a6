import { createHash } from "node:crypto";
import type { Claim } from "../core/index.js";
import { formatHubName } from "../downloads/hub-name.js";
import { COMMON_POLLS } from "../engines/common.js";
import { type Engine, type LaunchChoices, PORT } from "../engines/engine.js";
import { ENGINES } from "../engines/index.js";
import { type Recipe, withoutPrefix } from "../engines/recipe.js";
import { expandHome } from "../system/home.js";
import { didYouMean } from "../system/nearest.js";
import { hostOf, isLoopback, portOf } from "../system/ports.js";
import { addressContradictionOf, listensEverywhere, pathPrefixOf } from "./address-flags.js";
import { fallbackOf } from "./fallback.js";
import type { Findings, ModelFindings } from "./findings.js";
import { builtLaunch, containerOfModel, hubFilesOf, writtenLaunch } from "./launch.js";
import type { ResolvedEntry } from "./model-entries.js";
import type { ModelEntry } from "./model-schema.js";
import { isOff } from "./units.js";

interface RecipeContext {
  /** The config's folder, against which an engine's paths are read. */
  folder: string;
  drainMs: number;
  findings: Findings;
  isLlamaSwap: boolean;
}

/** Settings that only llama-swap's keys can state. */
export interface LlamaSwapExtras
  extends Pick<Recipe, "filters" | "listing" | "polls" | "pollSockets" | "facts"> {
  runsWith?: string[][] | undefined;
}

export const NO_EXTRAS: LlamaSwapExtras = {
  facts: {},
  filters: null,
  listing: { title: null, description: null, metadata: {}, unlisted: false, listsAliases: false },
  polls: [],
  pollSockets: [],
};

const exactly = (path: string): RegExp =>
  new RegExp(`^${path.replace(/\/$/, "").replaceAll(/[^\w/]/g, "\\$&")}$`);

export function recipeOf(
  name: string,
  entry: ResolvedEntry,
  { folder, drainMs, findings, isLlamaSwap }: RecipeContext,
  { runsWith, ...extras }: LlamaSwapExtras = NO_EXTRAS,
): Recipe {
  const pathOf = (key: string | null) => ["models", name, ...(key ? [key] : [])];
  const notes: ModelFindings = {
    error: (key, message) => findings.error(pathOf(key), message),
    warn: (key, message) => findings.warn(pathOf(key), message),
    refuse: (key, message) => notes[isLlamaSwap ? "warn" : "error"](key, message),
  };
  const withName = (word: string) => word.replaceAll("${MODEL_ID}", () => name);
  const engine = engineOf(entry, notes);
  const isWritten =
    entry.cmd !== undefined || (entry.engine === undefined && (entry.proxy ?? entry.image) !== undefined);
  const { rebuild, ...command } = isWritten
    ? writtenLaunch(entry, engine, folder, notes)
    : builtLaunch(name, entry, engine, folder, notes);
  const container = containerOfModel(entry, engine, command, folder, notes);
  const argv = command.argv.map(withName);
  const ownEnv = Object.entries(entry.env).map(([key, value]) => [key, withName(expandHome(value))]);
  const withOwnEnv = (built: Record<string, string>): Record<string, string> => ({
    ...built,
    ...Object.fromEntries(ownEnv),
  });
  const env = withOwnEnv(command.env);
  const rebuildWhole = (choices: LaunchChoices) => {
    const built = rebuild?.(choices) ?? command;
    return { ...built, argv: built.argv.map(withName), env: withOwnEnv(built.env) };
  };
  const isAuto =
    rebuild !== undefined && engine?.mostContext !== undefined && typeof entry.context !== "number";
  const wanted = entry.context ?? entry.inherited?.context ?? "auto";
  const autoContext = isAuto ? (wanted === "auto" ? "fit" : wanted) : null;
  const sleep = entry.sleep ? engine?.sleep : undefined;
  if (entry.sleep && !sleep && container)
    notes.warn(
      "sleep",
      "In a container, only the engines vllm, sglang and comfyui can sleep. This model is stopped as usual.",
    );
  const claim = claimOf(entry, engine?.cardsIn?.(argv), notes);
  const asRun = { argv, env, engine: engine ?? null, isWritten };
  const address =
    entry.proxy?.replace(/\/+$/, "") ??
    `http://${entry.cmd && !container ? "localhost" : "127.0.0.1"}:${PORT}`;
  const pathPrefix = /^https?:\/\/[^/]*$/.test(address) ? pathPrefixOf(asRun) : "";
  const proxy = address + pathPrefix;
  if (!container && listensEverywhere(asRun))
    notes.warn(
      "cmd",
      "It listens on every address, so other machines can reach it without going through the gateway. Pass it --host 127.0.0.1.",
    );
  const url = urlOf(proxy, [...argv, ...Object.values(env)], notes);
  const given = entry.checkEndpoint ?? engine?.checkEndpoint ?? "/health";
  const checkEndpoint = isOff(given) ? null : withoutPrefix(given.replace(/^\/?/, "/"), pathPrefix);

  const startsContainer = /(^|[\s/])(docker|podman|nerdctl)(-compose)?\s(.*\s)?(run|up|start)(\s|$)/.test(
    argv.join(" "),
  );
  if (startsContainer && !entry.cmdStop) {
    notes.warn(
      "cmd",
      "Ending this command may leave its container running. Add a cmdStop that stops the container.",
    );
  }
  const isRemote = url !== undefined && !isLoopback(hostOf(url));
  // vLLM and SGLang have no flag for the context until it is fitted, so their command already tells `auto` from a number.
  const showsAuto = autoContext === "fit" && engine?.takes === "repository";
  const launch = [
    argv,
    env,
    command.cwd,
    proxy,
    checkEndpoint,
    entry.cmdStop,
    claim,
    ...(sleep ? ["sleep"] : []),
    ...(autoContext === null || showsAuto ? [] : [autoContext]),
    // Which runtime happened to be up is no change to the config.
    ...(container ? [{ ...container, driver: entry.driver }] : []),
  ];
  const recipe: Recipe = {
    spec: {
      name,
      fingerprint: createHash("sha256").update(JSON.stringify(launch)).digest("hex").slice(0, 16),
      claim,
      address: url && !proxy.includes(PORT) ? `${isRemote ? hostOf(url) : "localhost"}:${portOf(url)}` : null,
      mayRunOutside: startsContainer || isRemote || (entry.cmdStop !== undefined && !container),
      pinned: entry.pinned,
      preload: entry.preload,
      ttlMs: entry.ttl || Infinity,
      lingerMs: entry.linger === Infinity ? 0 : entry.linger,
      drainMs: entry.drain ?? drainMs,
      ...(sleep && { sleep: { keepsWeights: sleep.keepsWeights } }),
      ...(entry.sleep && !sleep && !container && { sleep: "park" as const }),
      // A `cmd` has its own fixed share of the card, unless the engine has no flag for one.
      ...(engine?.sizesItself && (!isWritten || engine.takes === "nothing") && { sizesItself: true }),
      ...(engine?.startsAlone && { startsAlone: true }),
      ...(runsWith && { runsWith }),
      ...(container && { container: { driver: container.driver, image: container.image } }),
    },
    ...command,
    ...extras,
    argv,
    env,
    proxy,
    pathPrefix,
    checkEndpoint,
    container,
    engine: engine ?? null,
    mayUseSocket: !isWritten && entry.proxy === undefined && entry.cmdStop === undefined,
    maySpread:
      entry.gpus === undefined && engine?.cardsIn?.(argv) === undefined && claim.selectors.length === 0,
    stopArgv: entry.cmdStop?.map(withName) ?? null,
    killAfterMs: entry.killAfter ?? null,
    startTimeoutMs: entry.startTimeout,
    stallTimeoutMs: entry.stallTimeout || Infinity,
    aliases: entry.aliases,
    useModelName: entry.useModelName ?? command.useModelName,
    concurrencyLimit: entry.concurrencyLimit || Infinity,
    polls: [
      COMMON_POLLS,
      engine?.polls ?? [],
      checkEndpoint && checkEndpoint !== "/" ? exactly(checkEndpoint) : [],
      extras.polls,
    ].flat(),
    pollSockets: [engine?.pollSockets ?? [], extras.pollSockets].flat(),
    autoContext,
    rebuild: rebuild ? rebuildWhole : null,
    contradiction: null,
    fallback: null,
    hub: null,
  };
  const hub = hubFilesOf(recipe);
  if (hub?.isRequired && container)
    notes.error(
      "model",
      "In a container the model has to be a local file. Fetch it with `hotdesk pull`, and name its path.",
    );
  const spec = {
    ...recipe.spec,
    ...(hub && { download: formatHubName(hub) }),
  };
  return {
    ...recipe,
    spec,
    hub,
    contradiction: addressContradictionOf(recipe),
    fallback: fallbackOf(recipe, entry, notes),
  };
}

function engineOf({ engine: name }: ModelEntry, notes: ModelFindings): Engine | undefined {
  const engine = name === undefined ? undefined : ENGINES.get(name.toLowerCase().trim());
  if (name !== undefined && !engine) {
    const known = [...ENGINES.keys()];
    notes.error(
      "engine",
      `"${name}" is not a known engine.${didYouMean(name, known)} Use ${known.join(", ")}, or write a cmd.`,
    );
  }
  return engine;
}

/** `asked` is the number of cards that the engine's flags ask for. */
function claimOf(entry: ModelEntry, asked: number | undefined, notes: ModelFindings): Claim {
  const visible = entry.env.CUDA_VISIBLE_DEVICES;
  const fromEnv = visible
    ?.split(",")
    .map((part) => part.trim())
    .filter((part) => part !== "" && part !== "-1");
  if (visible !== undefined && entry.device.length > 0)
    notes.warn("env", "CUDA_VISIBLE_DEVICES is overridden by device.");
  const selectors = entry.device.length > 0 ? entry.device : (fromEnv ?? []);
  const implied = selectors.length > 0 || fromEnv ? selectors.length : undefined;
  const gpus =
    entry.gpus ??
    implied ??
    ((entry.cmd || (entry.image && !entry.engine)) && entry.vram === undefined ? "every" : (asked ?? 1));
  if (gpus === 0 && (entry.vram !== undefined || selectors.length > 0)) {
    notes.error("gpus", "With no GPU it can have no vram and no device. Set its memory instead.");
  }
  const vram = entry.vram ?? (entry.gpus ? "whole" : null);
  return { gpus, vram, selectors, memoryMib: entry.memory ?? null, centiCpus: entry.cpus };
}

function urlOf(proxy: string, given: string[], notes: ModelFindings): URL | undefined {
  const text = proxy.replaceAll(PORT, "1");
  if (!/^https?:\/\//.test(text) || !URL.canParse(text)) {
    notes.error("proxy", `"${proxy}" is not a URL. Write it like http://127.0.0.1:8080.`);
    return undefined;
  }
  if (proxy.includes(PORT) && !given.some((word) => word.includes(PORT))) {
    notes.error(
      "cmd",
      `hotdesk cannot tell where it listens. Pass it ${PORT}, including the braces, or give its fixed address as proxy.`,
    );
  } else if (!proxy.includes(PORT) && given.some((word) => word.includes(PORT))) {
    notes.error("proxy", `The command is given ${PORT}, so proxy has to use ${PORT} too.`);
  }
  return new URL(text);
}
