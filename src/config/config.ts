/** Finds, reads and checks the config. */

import { existsSync } from "node:fs";
import { homedir, hostname } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fail } from "../common/problem.js";
import { type Caps, NO_CAPS } from "../core/index.js";
import { pulledFolderOf } from "../downloads/pulled.js";
import type { NotifyTarget } from "../notify/target.js";
import { expandHome, stateFolder } from "../system/home.js";
import { type Address, formatAddress, isLoopback } from "../system/ports.js";
import { requireOwnConfig, requireRootOwned } from "../users/trust.js";
import type { UsersConfig } from "../users/users.js";
import { Findings } from "./findings.js";
import { fleetOf } from "./fleet.js";
import { translate } from "./llama-swap/translate.js";
import { modelEntriesOf } from "./model-entries.js";
import { checkNames, numbersAmongNames } from "./model-names.js";
import { targetsOf } from "./notify.js";
import type { ControlOptions, DaemonConfig, FleetOptions, GatewayOptions } from "./options.js";
import { recipeOf } from "./recipe.js";
import { remoteOf } from "./remote.js";
import { type ConfigFile, fileSchema } from "./schema.js";
import { hasWrittenSecret, secretVariablesIn } from "./secrets.js";
import { isMapping, type Mapping, parseSource, readConfigText, type YamlSource } from "./source.js";
import { isOff } from "./units.js";
import { warnOfUnknownKeys } from "./unknown-keys.js";

/** The config file, and the flags that add to it. */
export interface ConfigOrigin {
  file: string | undefined;
  /** The file was found by a search, and not named by the user. */
  isFound?: boolean | undefined;
  modelsDir?: string | undefined;
  listen?: Address[] | undefined;
  /** A system-wide daemon reads only files that no user can change. */
  isSystem?: boolean | undefined;
}

export interface Config extends DaemonConfig {
  listen: Address[];
  control: ControlOptions;
  users: UsersConfig;
  gateway: GatewayOptions;
  notify: NotifyTarget[];
  fleet: FleetOptions | undefined;
  /** The folders in which a change may add or remove a model. */
  modelFolders: string[];
  /** A key or a secret stands in the file itself, and not in a variable. */
  hasWrittenSecret: boolean;
  warnings: string[];
  comesFromLlamaSwap: boolean;
}

export function findConfigFile(
  given: string | undefined,
  isSystem = false,
): Pick<ConfigOrigin, "file" | "isFound"> {
  const named = given ?? (process.env.HOTDESK_CONFIG || undefined);
  if (named !== undefined) return { file: resolve(expandHome(named)) };
  const own = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "hotdesk");
  const file = [...(isSystem ? [] : [process.cwd(), own]), "/etc/hotdesk"]
    .flatMap((folder) => [join(folder, "hotdesk.yaml"), join(folder, "hotdesk.yml")])
    .find(existsSync);
  return { file, isFound: file !== undefined };
}

/** A daemon that started without a config file takes the first that appears. */
export const withNewFile = (origin: ConfigOrigin): ConfigOrigin =>
  origin.file === undefined ? { ...origin, ...findConfigFile(undefined, origin.isSystem) } : origin;

const NO_SOURCE: YamlSource = { data: {}, typed: {}, hasAnchor: () => false, locate: () => "" };

/** With `isReload`, a daemon is running, and must not block on a pipe. */
export function loadConfig(origin: ConfigOrigin, isReload = false): Config {
  const { file, modelsDir, isSystem } = origin;
  if (isSystem && file !== undefined) requireRootOwned("config", file);
  else if (origin.isFound && file !== undefined) requireOwnConfig(file);
  const text = file === undefined ? "" : readConfigText(file, !origin.isFound && !isReload);
  const source = file === undefined ? NO_SOURCE : parseSource(file, text);
  const findings = new Findings(source);
  // People keep anchors under this name, for the models that merge them and no others.
  if (isMapping(source.data) && source.hasAnchor("defaults")) {
    delete source.data.defaults;
    findings.warn(
      ["defaults"],
      "It has a YAML anchor, so it applies only to the models that use that anchor. Rename it to x-defaults, or remove the anchor to have it apply to every model.",
    );
  }
  const { data, extras, routing: ofLlamaSwap, mayBeLlamaSwap, isLlamaSwap } = translate(source, findings);
  warnOfUnknownKeys(fileSchema, data, findings);
  const keys = isMapping(source.data) ? Object.keys(source.data) : [];
  if (file !== undefined && text.trim() === "")
    findings.warnings.push(`${file} is empty, so it sets nothing. \`hotdesk init\` writes a config.`);
  const typo = keys.includes("models") ? undefined : keys.find((key) => /^mod[el]{1,3}s?$/i.test(key));
  // A misspelt `models` is an error, as ignoring it would unload every model.
  if (typo) findings.error([typo], 'The models have to be under "models".');
  const parsed = fileSchema.safeParse(data);
  for (const { path, message } of parsed.error?.issues ?? []) findings.error(path, message);
  findings.failOnErrors();
  const { gateway, budget, gpus, sharing, parking, jobs, sessions, projects, users, ...top } =
    parsed.data as ConfigFile;

  const context = {
    folder: file !== undefined ? dirname(file) : isSystem ? "/" : process.cwd(),
    drainMs: sharing.drain,
    findings,
    isLlamaSwap,
  };
  const folders = [
    ...(modelsDir === undefined ? [] : [resolve(expandHome(modelsDir))]),
    ...top.modelsDir.map((folder) => resolve(context.folder, expandHome(folder))),
  ];
  if (isSystem) for (const folder of folders) requireRootOwned("folder", folder);
  const home = stateFolder(isSystem || undefined);
  const sources = { folders, home, isSystem: isSystem ?? false };
  const entries = modelEntriesOf(parsed.data as ConfigFile, data as Mapping, sources, findings);
  const recipes = entries.flatMap(([name, entry]) =>
    entry.url === undefined ? recipeOf(name, entry, context, extras.get(name)) : [],
  );
  const remotes = entries.flatMap(([name, { url, ...entry }]) =>
    url === undefined ? [] : remoteOf(name, { ...entry, url }, findings, extras.get(name)),
  );
  const defaultModel = top.defaultModel ?? null;
  const routing = checkNames(
    recipes,
    { ...ofLlamaSwap, remotes: [...remotes, ...ofLlamaSwap.remotes], defaultModel },
    findings,
  );

  const listen = origin.listen ?? top.listen;
  // With no gateway, no one could ask for a preloaded model.
  if (listen.length === 0) for (const { spec } of recipes) spec.preload = false;
  const openAddresses = gateway.requireToken ? [] : listen;
  const apiKeys = keysOf(top.apiKeys, openAddresses, origin.listen !== undefined, findings);
  const notify = targetsOf(top.notify, context.folder, findings);
  const fleet = fleetOf(parsed.data as ConfigFile, findings);
  findings.failOnErrors();
  const { caps: commonCaps, capsFor, ...userRules } = users;
  const caps = capsOf(commonCaps, NO_CAPS);
  return {
    listen,
    notify,
    fleet,
    hostName: fleet?.name ?? hostname(),
    control: {
      address: listen.length === 0 ? "off" : (top.control ?? "default"),
      url: top.controlUrl === undefined ? null : new URL(top.controlUrl).origin,
    },
    users: { ...userRules, secrets: secretVariablesIn(source.data) },
    modelFolders: [...folders, pulledFolderOf(home)],
    gateway: {
      routing,
      apiKeys,
      requireToken: gateway.requireToken,
      allowedHosts: gateway.allowedHosts.map((host) => host.toLowerCase().replace(/:\d+$/, "")),
      allowedOrigins: gateway.allowedOrigins,
      maxBodyBytes: gateway.maxBody * 2 ** 20,
      maxWaitingBytes: gateway.maxWaitingBodies * 2 ** 20,
      maxWaiting: gateway.maxWaiting,
      keepAliveMs: gateway.keepAlive || Infinity,
    },
    settings: {
      memoryBudget: budget.memory,
      cpuBudget: budget.cpus,
      headroomMib: gpus.headroom,
      foreignToleranceMib: gpus.foreignTolerance,
      exclude: gpus.exclude,
      modelRoom: Object.entries(gpus.modelRoom).map(([selector, share]) => ({ selector, share })),
      onOverrun: gpus.onOverrun,
      turnMs: sharing.turn,
      queueTimeoutMs: sharing.queueTimeout,
      drainMs: sharing.drain,
      graceMs: sharing.grace,
      patienceMs: sharing.patience,
      idleWhenWantedMs: sessions.idleWhenWanted,
      warnMs: sessions.warn,
      parking: { enabled: parking.enabled, allJobs: parking.allJobs, maxMemoryMib: parking.maxMemory },
      caps,
      capsFor: new Map(Object.entries(capsFor).map(([name, own]) => [name, capsOf(own, caps)])),
      skippedIds: numbersAmongNames(recipes),
      projects: new Map(
        Object.entries(projects).map(([name, terms]) => [
          name,
          { ...terms, hostShare: terms.hostShare / 100 },
        ]),
      ),
    },
    defaults: {
      memoryMib: jobs.memory,
      centiCpus: jobs.cpus,
      timeMs: jobs.time,
      maxTimeMs: jobs.maxTime,
      idleMs: sessions.idle,
      maxMs: sessions.max,
    },
    killAfterMs: { ofJob: sharing.killAfter ?? 60_000, ofOther: sharing.killAfter ?? 10_000 },
    logLimits: { eachBytes: top.logs.maxSize * 2 ** 20, totalBytes: top.logs.maxTotal * 2 ** 20 },
    keepEnvironmentMs: jobs.keepEnvironment,
    maxProcesses: isSystem ? jobs.maxProcesses : "off",
    checkpointTimeoutMs: parking.timeout,
    probeTimeoutMs: gpus.probeTimeout,
    recipes,
    hasWrittenSecret: hasWrittenSecret(source.data),
    warnings: findings.warnings,
    comesFromLlamaSwap: isLlamaSwap || (mayBeLlamaSwap && !basename(file ?? "").includes("hotdesk")),
  };
}

const capsOf = ({ gpus, vram, sessions }: ConfigFile["users"]["caps"], otherwise: Caps): Caps => ({
  gpus: gpus ?? otherwise.gpus,
  vramMib: vram ?? otherwise.vramMib,
  sessions: sessions ?? otherwise.sessions,
});

function keysOf(keys: string[], listen: Address[], isByFlag: boolean, findings: Findings): string[] | "off" {
  if (keys.length === 1 && isOff(keys[0] ?? "")) return "off";
  if (keys.some((key) => /^(on|true|yes)$/i.test(key)))
    findings.error(["apiKeys"], "List the keys themselves, or write off.");
  const exposed = listen.find(({ host }) => !isLoopback(host));
  if (exposed && keys.length === 0) {
    const cause = `Other machines can reach ${formatAddress(exposed)}.`;
    const advice = 'some apiKeys in the config, or write "apiKeys: off" there to let anyone in.';
    if (isByFlag) fail("invalid_config", `--listen: ${cause}`, `Listen on 127.0.0.1, or list ${advice}`);
    findings.error(["listen"], `${cause} List ${advice}`);
  }
  return keys;
}
