/** Makes one model's entry into a recipe. */
import { createHash } from "node:crypto";
import { resolve } from "node:path";
import type { Claim } from "../core/claim.js";
import { type Engine, PORT, type Recipe } from "../engines/engine.js";
import { COMMON_POLL_PATHS, ENGINES } from "../engines/index.js";
import { expandHome } from "../system/home.js";
import { didYouMean } from "../system/nearest.js";
import { hostOf, isLoopback, portOf } from "../system/ports.js";
import { shellisms } from "./command.js";
import type { Findings } from "./findings.js";
import type { ModelEntry } from "./schema.js";
import { isOff } from "./units.js";

export interface Surroundings {
  /** The config's folder, against which an engine's paths are read. */
  folder: string;
  drainMs: number;
  findings: Findings;
}

type Report = (key: keyof ModelEntry | null, message: string) => void;
interface Notes {
  error: Report;
  warn: Report;
}

export function recipeOf(
  name: string,
  entry: ModelEntry,
  { folder, drainMs, findings }: Surroundings,
): Recipe {
  const pathOf = (key: string | null) => ["models", name, ...(key ? [key] : [])];
  const notes: Notes = {
    error: (key, message) => findings.error(pathOf(key), message),
    warn: (key, message) => findings.warn(pathOf(key), message),
  };
  const withName = (word: string) => word.replaceAll("${MODEL_ID}", () => name);
  const engine = engineOf(entry, notes);
  const command = commandOf(name, entry, engine, folder, notes);
  const argv = command.argv.map(withName);
  const env = Object.fromEntries(
    Object.entries(entry.env).map(([key, value]) => [key, withName(expandHome(value))]),
  );
  const claim = claimOf(entry, notes);
  const proxy = entry.proxy?.replace(/\/+$/, "") ?? `http://${entry.cmd ? "localhost" : "127.0.0.1"}:${PORT}`;
  const url = urlOf(proxy, [...argv, ...Object.values(env)], notes);
  const given = entry.checkEndpoint ?? engine?.checkEndpoint ?? "/health";
  const checkEndpoint = isOff(given) ? null : given.replace(/^\/?/, "/");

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
  const launch = [argv, env, command.cwd, proxy, checkEndpoint, entry.cmdStop, claim];
  return {
    spec: {
      name,
      fingerprint: createHash("sha256").update(JSON.stringify(launch)).digest("hex").slice(0, 16),
      claim,
      address: url && !proxy.includes(PORT) ? `${isRemote ? hostOf(url) : "localhost"}:${portOf(url)}` : null,
      mayRunOutside: startsContainer || isRemote || entry.cmdStop !== undefined,
      pinned: entry.pinned,
      preload: entry.preload,
      ttlMs: entry.ttl || Infinity,
      lingerMs: entry.linger === Infinity ? 0 : entry.linger,
      drainMs: entry.drain ?? drainMs,
    },
    ...command,
    argv,
    engine: entry.engine ?? null,
    env,
    proxy,
    checkEndpoint,
    stopArgv: entry.cmdStop?.map(withName) ?? null,
    startTimeoutMs: entry.startTimeout,
    stallTimeoutMs: entry.stallTimeout || Infinity,
    aliases: entry.aliases,
    useModelName: entry.useModelName ?? null,
    concurrencyLimit: entry.concurrencyLimit || Infinity,
    pollPaths: [
      ...COMMON_POLL_PATHS,
      ...(engine?.pollPaths ?? []),
      ...(checkEndpoint && checkEndpoint !== "/" ? [checkEndpoint] : []),
    ],
  };
}

function engineOf({ engine: name }: ModelEntry, notes: Notes): Engine | undefined {
  const engine = name === undefined ? undefined : ENGINES.get(name.toLowerCase());
  if (name !== undefined && !engine) {
    const known = [...ENGINES.keys()];
    notes.error(
      "engine",
      `"${name}" is not a known engine.${didYouMean(name, known)} Use ${known.join(", ")}, or write a cmd.`,
    );
  }
  return engine;
}

function commandOf(
  name: string,
  entry: ModelEntry,
  engine: Engine | undefined,
  folder: string,
  notes: Notes,
): Pick<Recipe, "argv" | "cwd" | "files"> {
  if (entry.cmd) {
    for (const key of ["program", "model", "context", "args"] as const) {
      if (`${entry[key] ?? ""}` !== "")
        notes.warn(key, "It has no effect beside cmd, which runs as written.");
    }
    const [program = ""] = entry.cmd;
    if (/^\w+=/.test(program))
      notes.error("cmd", `No shell runs the command, so move ${program.split("=")[0]} to env.`);
    for (const warning of shellisms(entry.cmd)) notes.warn("cmd", warning);
    return { argv: entry.cmd, cwd: process.cwd(), files: [] };
  }
  if (entry.engine === undefined) notes.error(null, "It needs a cmd, or an engine and a model.");
  else if (entry.model === undefined) notes.error(null, "It needs a model: the path of its weights.");
  const own = entry.args.find((word) => /^--(port|host)(=|$)/.test(word));
  if (own)
    notes.error(
      "args",
      `hotdesk sets ${own.split("=")[0]} itself. For a fixed address, write a cmd and a proxy.`,
    );
  if (!engine || entry.model === undefined) return { argv: [PORT], cwd: folder, files: [] };
  const model = resolve(folder, expandHome(entry.model));
  const args = engine.args({ name, model, context: entry.context, args: entry.args.map(expandHome) });
  return { argv: [expandHome(entry.program ?? engine.program), ...args], cwd: folder, files: [model] };
}

function claimOf(entry: ModelEntry, notes: Notes): Claim {
  const visible = entry.env.CUDA_VISIBLE_DEVICES;
  const fromEnv = visible
    ?.split(",")
    .map((part) => part.trim())
    .filter((part) => part !== "" && part !== "-1");
  if (visible !== undefined && entry.device.length > 0)
    notes.warn("env", "CUDA_VISIBLE_DEVICES is overridden by device.");
  const selectors = entry.device.length > 0 ? entry.device : (fromEnv ?? []);
  const implied = selectors.length > 0 || fromEnv ? selectors.length : undefined;
  const gpus = entry.gpus ?? implied ?? (entry.cmd && entry.vram === undefined ? "every" : 1);
  if (gpus === 0 && (entry.vram !== undefined || selectors.length > 0)) {
    notes.error("gpus", "With no GPU it can have no vram and no device. State its memory instead.");
  }
  const vram = entry.vram ?? (entry.gpus ? "whole" : null);
  return { gpus, vram, selectors, memoryMib: entry.memory ?? null, centiCpus: entry.cpus };
}

function urlOf(proxy: string, given: string[], notes: Notes): URL | undefined {
  const text = proxy.replaceAll(PORT, "1");
  if (!/^https?:\/\//.test(text) || !URL.canParse(text)) {
    notes.error("proxy", `"${proxy}" is not a URL. Write it like http://127.0.0.1:8080.`);
    return undefined;
  }
  if (proxy.includes(PORT) && !given.some((word) => word.includes(PORT))) {
    notes.error(
      "cmd",
      `hotdesk cannot tell where it listens. Pass it ${PORT}, braces and all, or give its fixed address as proxy.`,
    );
  } else if (!proxy.includes(PORT) && given.some((word) => word.includes(PORT))) {
    notes.error("proxy", `The command is given ${PORT}, so proxy has to use ${PORT} too.`);
  }
  return new URL(text);
}
