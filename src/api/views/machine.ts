/** The ledger and the configured models, as JSON. */

import { finiteOrNull, sum } from "../../common/numbers.js";
import {
  AS_IT_IS,
  CPU,
  claimFor,
  type Device,
  type EndReason,
  idOf,
  type Ledger,
  leasedOf,
  leasesOn,
  ledgerOf,
  MEMORY,
  managedDevices,
  type PoolId,
  pauseOf,
  prospectOf,
  queuedCount,
  queuedWorkloads,
  roomsOf,
  type Sensor,
  type State,
  type Workload,
} from "../../core/index.js";
import type { Daemon } from "../../daemon/daemon.js";
import { usableRuntimes } from "../../drivers/runtimes.js";
import { cpuCopyNameOf } from "../../engines/cpu-copy.js";
import type { Recipe } from "../../engines/recipe.js";
import { lastLaunchOf } from "../../store/model-launches.js";
import { iso, nowMs } from "../../system/time.js";
import { VERSION } from "../../system/version.js";
import { type Actor, isAdmin, owns } from "../../users/actor.js";
import type { GpuJson, HostJson, ModelJson, StatusJson } from "../answers.js";
import type { LateRefusal } from "../detached-loads.js";
import { messageFor } from "./privacy.js";
import { statedClaimJson, timeJson } from "./workload.js";

/** `free` could be granted on the pool now, and `held` too if no room were kept for a waiter. */
function roomOn(state: State, ledger: Ledger, pool: PoolId): { free: number | null; held: number } {
  const [withHolds, without] = [state.round.holds, []].map((holds) =>
    finiteOrNull(roomsOf(ledger, holds, AS_IT_IS)(pool)?.free),
  );
  if (withHolds == null || without == null) return { free: null, held: 0 };
  return { free: Math.max(0, withHolds), held: Math.max(0, without) - Math.max(0, withHolds) };
}

/** Holders first, and then waiters in order of ID. */
export function listedWorkloads(
  state: State,
  maxQueued?: number,
  picks: (one: Workload) => boolean = () => true,
): Workload[] {
  const byId = (a: Workload, b: Workload) => a.id - b.id;
  return [
    ...[...state.holders].filter(picks).sort(byId),
    ...queuedWorkloads(state).filter(picks).sort(byId).slice(0, maxQueued),
  ];
}

function listedMibOf({ processes }: Device, token: string): number | null {
  const own = processes?.filter((process) => process.token === token && process.usedMib !== null) ?? [];
  return own.length > 0 ? sum(own, ({ usedMib }) => usedMib ?? 0) : null;
}

function gpuJson(state: State, ledger: Ledger, device: Device): GpuJson {
  const pool = device.unified ? MEMORY : device.uuid;
  const { host } = state;
  const hostUsedMib = host && host.availableMib !== null ? host.totalMib - host.availableMib : null;
  const { free, held } = roomOn(state, ledger, pool);
  const leases = leasesOn(state, pool);
  return {
    uuid: device.uuid,
    index: device.index,
    slice: device.slice ?? null,
    name: device.name,
    vendor: device.vendor,
    driver_version: device.driverVersion ?? null,
    mps: device.mps ?? false,
    unified: device.unified,
    total_mib: device.unified ? (host?.totalMib ?? null) : device.totalMib,
    used_mib: device.unified ? hostUsedMib : device.usedMib,
    leased_mib: sum(leases.values(), (mib) => mib),
    held_mib: held,
    foreign_mib: ledger.get(pool)?.foreign ?? null,
    foreign_estimated: state.foreign.get(pool)?.estimated ?? false,
    free_mib: free,
    model_room_mib: ledger.get(pool)?.modelRoom ?? 0,
    utilization_percent: device.utilizationPercent,
    power_watts: device.powerWatts ?? null,
    temperature_celsius: device.temperatureCelsius ?? null,
    last_xid: state.xidErrors.get(device.uuid)?.last ?? null,
    holders: [...leases].map(([holder, mib]) => ({
      id: idOf(holder),
      leased_mib: mib,
      used_mib: holder.lease.measured.get(pool) ?? null,
      listed_mib: listedMibOf(device, holder.lease.token),
    })),
  };
}

function poolsJson(state: State): Pick<StatusJson, "gpus" | "budget"> {
  const ledger = ledgerOf(state);
  const [memory, cpu] = [ledger.get(MEMORY), ledger.get(CPU)];
  return {
    gpus: managedDevices(state).map((device) => gpuJson(state, ledger, device)),
    budget: {
      memory_mib: finiteOrNull(memory?.capacity),
      cpus: finiteOrNull(cpu && cpu.capacity / 100),
      leased_memory_mib: memory ? leasedOf(memory) : 0,
      leased_cpus: cpu ? leasedOf(cpu) / 100 : 0,
      held_memory_mib: roomOn(state, ledger, MEMORY).held,
      held_cpus: roomOn(state, ledger, CPU).held / 100,
      foreign_memory_mib: memory?.foreign ?? 0,
    },
  };
}

/** The row that this host publishes about itself. */
export function hostJson({ state, config }: Daemon, address: string | null): HostJson {
  const isOrphan = ({ state: stage, task, owner }: Workload) => stage === "stuck" || (task && owner === null);
  return {
    name: config.hostName,
    self: true,
    alive: true,
    shut_down: false,
    heard_at: new Date().toISOString(),
    version: VERSION,
    address,
    paused: pauseOf(state) !== undefined,
    ...poolsJson(state),
    running: state.holders.size,
    queued: queuedCount(state),
    holds: state.round.holds.flatMap(({ waiter, wait }) => (wait === "making" ? [] : idOf(waiter))),
    orphans: [...state.holders].filter(isOrphan).map(idOf),
    models: [...state.models.values()].flatMap(({ spec: { name, copyOf }, holder }) =>
      copyOf ? [] : { name, loaded: holder?.state === "running" },
    ),
    drivers: ["process", ...usableRuntimes()],
  };
}

/** The age of the last GPU reading while the next is overdue. Before the first, the time since it began. */
function staleSecondsOf({ started, finished, startedAtMs, finishedAtMs }: Sensor): number | null {
  const ageMs = nowMs() - (finished > 0 ? finishedAtMs : startedAtMs);
  return started > finished && nowMs() - startedAtMs > 900 ? Math.round(ageMs / 1000) : null;
}

export function ledgerJson(
  daemon: Daemon,
  actor: Actor,
): Omit<StatusJson, "workloads" | "arrays" | "listen" | "hosts" | "hosts_left_out" | "fleet_error"> {
  const { state } = daemon;
  const { timeMs, maxTimeMs } = daemon.config.defaults;
  return {
    host: daemon.config.hostName,
    ...poolsJson(state),
    gpus_stale_seconds: staleSecondsOf(state.sensors.gpu),
    gpu_errors: state.faults.map(({ message }) => message),
    runtime_errors: [...state.runtimes.values()].flatMap(({ fault }) =>
      fault ? `${fault.message} ${fault.hint}` : [],
    ),
    default_time_limit_seconds: finiteOrNull(Math.min(timeMs, maxTimeMs) / 1000),
    queued: queuedCount(state),
    // The error may quote the config file.
    config_error: daemon.configError && (isAdmin(actor) ? daemon.configError : "An admin can see why."),
    storage_error: state.machineFault && `${state.machineFault.message} ${state.machineFault.hint}`,
    system_wide: daemon.parts.users.isSystem,
    notify: daemon.parts.notifier.senders
      .filter(({ target }) => !target.of || owns(actor.account, target.of))
      .map(({ target, quarantine, unconfirmed }) => ({
        name: target.name,
        state: quarantine ? "quarantined" : "ok",
        // The cause may quote a command's output.
        cause: quarantine ? (target.of || isAdmin(actor) ? quarantine.cause : "an admin can see why") : null,
        since: quarantine ? iso(quarantine.sinceWallMs) : null,
        unconfirmed,
      })),
    pauses: state.pauses.map(({ device, untilMs, heldBy }) => ({
      device,
      until: timeJson(untilMs),
      is_held: heldBy !== undefined,
    })),
  };
}

export const fallbackName = ({ fallback }: Recipe): string | null =>
  fallback && (fallback.to === "cpu" ? "cpu" : fallback.name);

/** A sentence to add to why a model waits or is refused. `code` is that reason. */
export function fallbackNote(
  { backends }: Daemon,
  { spec: { name }, fallback }: Recipe,
  code: string,
): string {
  const copy = cpuCopyNameOf(name);
  if (backends.findOpen(copy))
    return ` Until there is GPU memory for ${name}, its requests are answered on the CPU, by ${copy}.`;
  const lacksRoom = ["paused", "never_fits", "queue_timeout", "gpu_lease_conflict", "foreign_use"].includes(
    code,
  );
  return lacksRoom && fallback?.to === "model"
    ? ` While there is no GPU memory for it, its requests go to ${fallback.name}.`
    : "";
}

export const ttlSeconds = ({ spec }: Recipe): number => (spec.ttlMs === Infinity ? 0 : spec.ttlMs / 1000);

/** The size that a model would be granted, and how that is known. A stated size is shown as stated. */
export function sizeJson(state: State, { spec }: Recipe): Pick<ModelJson, "claim" | "size_source"> {
  const model = state.models.get(spec.name);
  const { demand } = prospectOf(state, spec.name);
  const claim = statedClaimJson(spec.claim);
  if (demand?.source === "measured" || demand?.source === "estimated")
    return { claim: statedClaimJson(claimFor(demand)), size_source: demand.source };
  const estimate = model?.weights.estimate;
  if (demand || spec.claim.vram !== null || !estimate)
    return { claim, size_source: demand?.source ?? (spec.claim.vram === null ? "unknown" : "config") };
  return { claim: { ...claim, vram_mib: estimate.sharedMib + estimate.eachMib }, size_source: "estimated" };
}

/** The ways in which a model is unloaded with nothing wrong. */
const ORDINARY_ENDS: (EndReason | null)[] = [null, "completed", "cancelled", "evicted", "model_idle_timeout"];

function lastFailureJson(
  { parts: { store, users } }: Daemon,
  name: string,
  actor: Actor,
  lateRefusal: LateRefusal | undefined,
): ModelJson["last_failure"] {
  const shown = (cause: string | null, message: string) =>
    messageFor(actor, { name, owner: users.owner }, cause, message);
  const id = lastLaunchOf(store.queries, name);
  const record = id === undefined ? undefined : store.workload(id);
  if (record?.endedAt && !ORDINARY_ENDS.includes(record.reason))
    return { id: idOf(record), message: shown(record.reason, record.message ?? ""), at: iso(record.endedAt) };
  if (!lateRefusal) return null;
  const { code, message } = lateRefusal.problem;
  return { id: null, message: shown(code, message), at: iso(lateRefusal.at) };
}

export async function modelJson(
  daemon: Daemon,
  recipe: Recipe,
  actor: Actor,
  lateRefusal: LateRefusal | undefined,
): Promise<ModelJson> {
  const { state } = daemon;
  const refusal = await daemon.launchRefusal(recipe);
  const { name, pinned, preload } = recipe.spec;
  const model = state.models.get(name);
  const workload = model?.holder ?? model?.waiter;
  const size = sizeJson(state, recipe);
  if (managedDevices(state).length === 0) size.claim.gpus = 0;
  return {
    name,
    aliases: recipe.aliases,
    engine: recipe.engine?.name ?? null,
    state: workload?.state ?? "unloaded",
    id: workload ? `${workload.id}` : null,
    cannot_start: refusal
      ? messageFor(actor, { name, owner: daemon.parts.users.owner }, refusal.code, refusal.message)
      : null,
    ...size,
    pinned,
    preload,
    ttl_seconds: ttlSeconds(recipe),
    context: recipe.facts.context ?? null,
    capabilities: recipe.facts.capabilities ?? [],
    fallback: fallbackName(recipe),
    is_on_cpu: daemon.backends.findOpen(cpuCopyNameOf(name)) !== undefined,
    page_path: recipe.engine?.hasWebPage ? `/upstream/${encodeURIComponent(name)}/` : null,
    last_failure: workload ? null : lastFailureJson(daemon, name, actor, lateRefusal),
  };
}
