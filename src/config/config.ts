/** Finds, reads and checks the config. */

import { constants, existsSync } from "node:fs";
import { homedir, hostname } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fail } from "../common/problem.js";
import { type Caps, NO_CAPS } from "../core/index.js";
import type { Recipe } from "../engines/recipe.js";
import type { NotifyTarget } from "../notify/target.js";
import { expandHome } from "../system/home.js";
import { type Address, formatAddress, isLoopback } from "../system/ports.js";
import { mayAccess } from "../system/programs.js";
import { isRootOwned, requireOwnConfig, requireRootOwned } from "../users/trust.js";
import type { UsersConfig } from "../users/users.js";
import { findModelsIn, findUsualModels } from "./discovery.js";
import { Findings } from "./findings.js";
import { fleetOf } from "./fleet.js";
import { translate } from "./llama-swap/translate.js";
import { type ModelEntry, modelSchema } from "./model-schema.js";
import { targetsOf } from "./notify.js";
import type { ControlOptions, DaemonConfig, FleetOptions, GatewayOptions } from "./options.js";
import { recipeOf } from "./recipe.js";
import { type ConfigFile, fileSchema } from "./schema.js";
import { isMapping, parseSource, readConfigText } from "./source.js";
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

/** With `isReload`, a daemon is running, and must not block on a pipe. */
export function loadConfig(origin: ConfigOrigin, isReload = false): Config {
  const { file, modelsDir, isSystem } = origin;
  if (isSystem && file !== undefined) requireRootOwned("config", file);
  else if (origin.isFound && file !== undefined) requireOwnConfig(file);
  if (isSystem && modelsDir !== undefined) requireRootOwned("folder", modelsDir);
  const text = file === undefined ? "" : readConfigText(file, !origin.isFound && !isReload);
  const source = file === undefined ? { data: {}, typed: {}, locate: () => "" } : parseSource(file, text);
  const findings = new Findings(source);
  const { data, extras, mayBeLlamaSwap, isLlamaSwap } = translate(source, findings);
  warnOfUnknownKeys(fileSchema, data, findings);
  const keys = entriesOf(source.data).map(([key]) => key);
  if (file !== undefined && text.trim() === "")
    findings.warnings.push(
      `${file} is empty, so it sets nothing and offers no model. \`hotdesk init\` writes a config.`,
    );
  const typo = keys.includes("models") ? undefined : keys.find((key) => /^mod[el]{1,3}s?$/i.test(key));
  // A misspelt `models` is an error, as ignoring it would unload every model.
  if (typo) findings.error([typo], 'The models have to be under "models".');
  const parsed = fileSchema.safeParse(data);
  for (const { path, message } of parsed.error?.issues ?? []) findings.error(path, message);
  findings.failOnErrors();
  const { gateway, budget, gpus, sharing, parking, jobs, sessions, projects, models, users, ...top } =
    parsed.data as ConfigFile;

  const context = {
    folder: file !== undefined ? dirname(file) : isSystem ? "/" : process.cwd(),
    drainMs: sharing.drain,
    findings,
    isLlamaSwap,
  };
  const entries = withFoundModels(models, origin, findings);
  const recipes = entries.map(([name, entry]) => recipeOf(name, entry, context, extras.get(name)));
  checkNames(recipes, findings);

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
    gateway: {
      apiKeys,
      requireToken: gateway.requireToken,
      allowedHosts: gateway.allowedHosts.map((host) => host.toLowerCase().replace(/:\d+$/, "")),
      allowedOrigins: gateway.allowedOrigins.map((page) => page.toLowerCase().replace(/\/$/, "")),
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
    warnings: findings.warnings,
    comesFromLlamaSwap: isLlamaSwap || (mayBeLlamaSwap && !basename(file ?? "").includes("hotdesk")),
  };
}

const capsOf = ({ gpus, vram, sessions }: ConfigFile["users"]["caps"], otherwise: Caps): Caps => ({
  gpus: gpus ?? otherwise.gpus,
  vramMib: vram ?? otherwise.vramMib,
  sessions: sessions ?? otherwise.sessions,
});

/** The variables that keys, and the URLs, headers and secrets of notify and the fleet, are read from. */
function secretVariablesIn(data: unknown): string[] {
  const { apiKeys, notify, fleet } = Object.fromEntries(entriesOf(data));
  const ofTargets = [notify, fleet]
    .flat()
    .flatMap(entriesOf)
    .filter(([key]) => /^(url|headers|secret)$/.test(key));
  const names = JSON.stringify([apiKeys, ofTargets]).match(/(?<=\$\{env\.)\w+(?=\})/g) ?? [];
  return names.filter((name) => !/^(HOME|HOSTNAME|LOGNAME|PATH|USER)$/.test(name));
}

function keysOf(keys: string[], listen: Address[], isByFlag: boolean, findings: Findings): string[] | "off" {
  if (keys.length === 1 && isOff(keys[0] ?? "")) return "off";
  if (keys.some((key) => /^(on|true|yes)$/i.test(key)))
    findings.error(["apiKeys"], "List the keys themselves, or write off.");
  const exposed = listen.find(({ host }) => !isLoopback(host));
  if (exposed && keys.length === 0) {
    const cause = `Other machines can reach ${formatAddress(exposed)}.`;
    const mend = 'some apiKeys in the config, or write "apiKeys: off" there to let anyone in.';
    if (isByFlag) fail("invalid_config", `--listen: ${cause}`, `Listen on 127.0.0.1, or list ${mend}`);
    findings.error(["listen"], `${cause} List ${mend}`);
  }
  return keys;
}

/** Adds the models of `--models-dir`, or with neither that nor a config, those in the usual places. */
function withFoundModels(
  models: ConfigFile["models"],
  { file, modelsDir, isSystem }: ConfigOrigin,
  findings: Findings,
): [string, ModelEntry][] {
  const entries = Object.entries(models);
  if (modelsDir === undefined && (file !== undefined || isSystem)) return entries;
  const isTrusted = (path: string) => {
    if (isRootOwned(path)) return true;
    findings.warnings.push(`${path} is left out, as a user other than root can change it.`);
    return false;
  };
  const folder = modelsDir === undefined ? undefined : resolve(expandHome(modelsDir));
  // The folder is watched, so it may be made while the daemon runs.
  if (folder !== undefined && !existsSync(folder) && mayAccess(dirname(folder), constants.X_OK)) {
    findings.warnings.push(`There is no folder ${folder} yet.`);
    return entries;
  }
  const found =
    folder === undefined ? findUsualModels() : findModelsIn(folder, isSystem ? isTrusted : undefined);
  if (folder !== undefined && found.size === 0)
    findings.warnings.push(`There is no .gguf file in ${modelsDir}.`);
  const taken = new Set(entries.flatMap(([name, { aliases }]) => [name, ...aliases]));
  const plain = modelSchema.parse({});
  const added = [...found].filter(([name]) => isName(name) && !taken.has(name));
  return [...entries, ...added.map(([name, keys]): [string, ModelEntry] => [name, { ...plain, ...keys }])];
}

const isName = (text: string): boolean => /^[^\p{Cc}]{1,200}$/u.test(text);

function checkNames(recipes: Recipe[], findings: Findings): void {
  const owners = new Map(recipes.map(({ spec }) => [spec.name, spec.name]));
  for (const { spec, aliases } of recipes) {
    if (!isName(spec.name)) findings.error(["models", spec.name], "A name is 1 to 200 printable characters.");
    for (const alias of aliases) {
      const owner = owners.get(alias) ?? spec.name;
      if (owner !== spec.name)
        findings.error(["models", spec.name, "aliases"], `"${alias}" already names the model ${owner}.`);
      owners.set(alias, owner);
    }
  }
}

const entriesOf = (value: unknown): [string, unknown][] => (isMapping(value) ? Object.entries(value) : []);
