/** Workloads, and what happens to them, as JSON. */

import { formatList } from "../../common/format.js";
import { fail, firstLineOf, type Problem, type ProblemCode } from "../../common/problem.js";
import {
  amountOf,
  arrayIdOf,
  type Claim,
  CPU,
  expiryOf,
  explain,
  idOf,
  isCard,
  isConflict,
  isHolder,
  lapseOf,
  lastXidNote,
  MEMORY,
  modelOf,
  type Progress,
  type Workload,
} from "../../core/index.js";
import type { Daemon } from "../../daemon/daemon.js";
import type { WorkloadLookup } from "../../daemon/lookup.js";
import type { LeaseRecord, WorkloadRecord } from "../../store/records.js";
import { iso, nowMs, wallOffsetMs } from "../../system/time.js";
import { type Actor, isAdmin } from "../../users/actor.js";
import type {
  ClaimJson,
  ErrorJson,
  ProgressJson,
  ServiceJson,
  UseJson,
  WhyJson,
  WorkloadJson,
} from "../answers.js";
import { messageFor, shownTo } from "./privacy.js";

/** A time by the core's clock, or `null` for never. */
export const timeJson = (atMs = Infinity): string | null => (atMs < 8e15 ? iso(atMs + wallOffsetMs()) : null);

const largest = (amounts: number[]): number | null => (amounts.length > 0 ? Math.max(...amounts) : null);

export function statedClaimJson({ gpus, vram, memoryMib, centiCpus }: Claim): ClaimJson {
  return {
    gpus: gpus === "every" ? null : gpus,
    vram_mib: typeof vram === "number" ? vram : null,
    memory_mib: memoryMib,
    cpus: centiCpus / 100,
  };
}

export function claimJson({ portions, devices }: LeaseRecord, statedVramMib: number | null): ClaimJson {
  return {
    gpus: devices.length,
    vram_mib:
      largest(portions.filter(({ pool }) => isCard(pool)).map(({ amount }) => amount)) ?? statedVramMib ?? 0,
    memory_mib: amountOf(portions, MEMORY),
    cpus: amountOf(portions, CPU) / 100,
  };
}

export function useJson(byPool: [string, number][]): UseJson {
  const cards = byPool.flatMap(([pool, mib]) => (isCard(pool) ? mib : []));
  return { vram_mib: largest(cards), memory_mib: byPool.find(([pool]) => pool === MEMORY)?.[1] ?? null };
}

function expiresAtMs({ state }: Daemon, workload: Workload): number | undefined {
  const model = modelOf(state, workload);
  if (!isHolder(workload) || workload.stop) return undefined;
  return model ? expiryOf(state, model) : lapseOf(state, workload)?.atMs;
}

/** While a container's runtime does not answer, the container is taken to be running. */
function runtimeWarningOf({ state }: Daemon, { name, lease }: Workload): Problem | undefined {
  const fault = lease?.container && state.runtimes.get(lease.container.driver)?.fault;
  return fault
    ? { ...fault, message: `${fault.message} Until it answers, ${name} is assumed to be running.` }
    : undefined;
}

export function workloadJson(daemon: Daemon, workload: Workload): WorkloadJson {
  const json = recordJson(daemon, daemon.recordOf(workload));
  if (workload.state === "ended") return json;
  const { code, message, blockedBy } = explain(daemon.state, workload, nowMs());
  const { service, idle, measured = [] } = workload.lease ?? {};
  return {
    ...json,
    ...(!workload.lease && modelOf(daemon.state, workload)?.spec.container),
    message,
    wait_code: workload.state === "queued" ? code : null,
    warning: idle?.warning?.message ?? runtimeWarningOf(daemon, workload)?.message ?? null,
    wanted: idle?.wantedSinceMs !== undefined,
    used: useJson([...measured]),
    pinned: workload.pinned,
    in_flight: service?.inFlight ?? 0,
    blocked_by: blockedBy.map(idOf),
    last_active_at: timeJson((service ?? idle)?.lastActiveAtMs),
    parked_at: workload.state === "parked" ? timeJson(workload.parked?.atMs) : null,
    awaits_unpark: workload.lease?.parking?.awaitsUnpark ?? false,
    expires_at: timeJson(expiresAtMs(daemon, workload)),
  };
}

export function subjectJson(
  daemon: Daemon,
  { recipe, live: [workload], record }: WorkloadLookup,
): WorkloadJson {
  if (workload) return workloadJson(daemon, workload);
  if (record) return recordJson(daemon, record);
  return fail(
    "model_not_loaded",
    `${recipe?.spec.name} has never been loaded.`,
    "See it in `hotdesk models`, or load it with `hotdesk load`.",
  );
}

export function recordJson(daemon: Daemon, record: WorkloadRecord): WorkloadJson {
  const { lease } = record;
  const stated = statedClaimJson(record.claim);
  const container = record.task?.container ?? lease?.container;
  return {
    id: idOf(record),
    kind: record.kind,
    name: record.name,
    owner: record.owner,
    uid: record.uid,
    project: record.project,
    priority: record.priority,
    host: daemon.config.hostName,
    state: record.state,
    reason: record.reason,
    message: record.message ?? "",
    warning: null,
    wanted: false,
    exit_code: record.exitCode,
    attempt: record.attempts,
    array_id: record.task?.array ? arrayIdOf(record.task) : null,
    array_index: record.task?.array?.index ?? null,
    array_limit: record.task?.array?.limit ?? null,
    params: record.task?.params ?? null,
    time_limit_seconds: record.task?.timeLimitMs == null ? null : record.task.timeLimitMs / 1000,
    wait_code: null,
    gpus: lease?.devices ?? [],
    claim: lease ? claimJson(lease, record.recovery?.suspension?.parked ? 0 : stated.vram_mib) : stated,
    used: useJson([]),
    peak: useJson(Object.entries(lease?.peak ?? {})),
    driver: container?.driver ?? (record.task?.start === "none" ? null : "process"),
    image: container?.image ?? null,
    notes: lease?.notes ?? [],
    overran: lease?.overran ?? false,
    best_effort: lease?.bestEffort ?? false,
    pinned: false,
    in_flight: 0,
    blocked_by: [],
    created_at: iso(record.createdAt),
    started_at: iso(record.startedAt),
    last_active_at: null,
    parked_at: null,
    awaits_unpark: false,
    ended_at: iso(record.endedAt),
    expires_at: null,
  };
}

/** A model's last refusal with one of these codes is stale, as `refusal` checks them afresh. */
const CHECKED_AFRESH = new Set<ProblemCode>([
  "paused",
  "parked",
  "storage_failed",
  "out_of_resources",
  "runtime_unavailable",
  "gpu_unverifiable",
  "launch_budget_exhausted",
  "never_fits",
  "unknown_device",
]);

/** `refusal` is what a request for the model would meet now. */
export function whyJson(
  daemon: Daemon,
  { recipe, live: [workload], record }: WorkloadLookup,
  refusal?: Problem,
): Omit<WhyJson, "cause"> {
  const { state } = daemon;
  const id = record ? idOf(record) : null;
  if (workload && !(refusal && workload.state === "sleeping")) {
    const { code, message, hint, blockedBy } = explain(state, workload, nowMs());
    const fault = workload.stop ? undefined : runtimeWarningOf(daemon, workload);
    return {
      id,
      code,
      message: [message, fault?.message, lastXidNote(workload.lease?.notes)].filter(Boolean).join(" "),
      hint: hint || (fault?.hint ?? null),
      blocked_by: blockedBy.map(idOf),
    };
  }
  const model = recipe && state.models.get(recipe.spec.name);
  const obstacle =
    refusal ??
    (model?.lastRefusal && !CHECKED_AFRESH.has(model.lastRefusal.code) ? model.lastRefusal : undefined);
  if (obstacle)
    return { id, code: obstacle.code, message: obstacle.message, hint: obstacle.hint, blocked_by: [] };
  const message = record?.message ?? `${recipe?.spec.name} has had no request.`;
  return {
    id,
    code: record?.reason ?? "unloaded",
    message: [message, lastXidNote(record?.lease?.notes)].filter(Boolean).join(" "),
    hint: model ? "The next request for it loads it." : record ? hintAfter(record) : null,
    blocked_by: [],
  };
}

function hintAfter(record: WorkloadRecord): string | null {
  if (record.reason === "oom_killed")
    return `See what it used with \`hotdesk show ${idOf(record)}\`, and give it more with \`hotdesk rerun ${idOf(record)} --memory SIZE\`.`;
  return logHint(record);
}

export function logHint(record: WorkloadRecord): string | null {
  const hasLog = record.reason === "failed" && record.task?.start === "daemon";
  return hasLog ? `See its output with \`hotdesk logs ${idOf(record)}\`.` : null;
}

/** Changes whenever a watcher has something new to hear. Undefined while the hardware is being read. */
export function signatureOf({ state }: Daemon, workload: Workload): string | undefined {
  const { code, message, blockedBy } = explain(state, workload, nowMs());
  if (code === "checking") return undefined;
  return [
    workload.state,
    workload.attempts,
    code,
    blockedBy[0]?.id,
    code === "pulling" || code === "runtime_unavailable" ? message : "",
    workload.lease?.idle?.warning?.message,
    workload.lease?.notes?.length,
    workload.parked && workload.queue?.verdict.code,
  ].join();
}

const serviceJson = (one: Workload): ServiceJson => ({ id: idOf(one), kind: one.kind, name: one.name });

export function progressJson(
  daemon: Daemon,
  { phase, workload, reason, message, forWaiter }: Progress,
  actor: Actor,
): ProgressJson {
  return {
    phase,
    ...serviceJson(workload),
    reason: reason ?? null,
    message: messageFor(actor, { name: workload.name, ...daemon.ownerOf(workload) }, reason ?? null, message),
    for: forWaiter ? serviceJson(forWaiter) : null,
    at: new Date().toISOString(),
  };
}

export function errorJson(daemon: Daemon, problem: Problem, actor: Actor | undefined): ErrorJson {
  const { code, message, hint } = problem;
  const isAboutModel = code === "launch_budget_exhausted" && !(actor && isAdmin(actor));
  if (!isConflict(problem) || !actor)
    return { code, message: isAboutModel ? firstLineOf(message) : message, hint };
  const { requested, holders, replaceable, toPark } = problem.conflict;
  const act = (verb: string, on: Workload[]) =>
    on.length > 0 ? `${verb} ${formatList(on.map(({ name }) => name))}` : [];
  const toEnd = holders.filter((holder) => !toPark.includes(holder));
  const acts = [act("Stop", toEnd), act(toEnd.length > 0 ? "park" : "Park", toPark)].flat();
  const replace = `${acts.join(", ")} and start ${requested.name}`;
  const force = `Start ${requested.name} anyway, and risk running out of memory`;
  return {
    code,
    message,
    hint,
    requested_service: serviceJson(requested),
    holder_service: holders[0] ? serviceJson(holders[0]) : null,
    holders: holders.map((holder) => shownTo(actor, workloadJson(daemon, holder))),
    would_park: toPark.map(idOf),
    recommended_actions: [
      ...(replaceable ? [{ type: "replace" as const, label: replace }] : []),
      ...(isAdmin(actor) ? [{ type: "best_effort" as const, label: force }] : []),
      { type: "cancel", label: "Leave everything as it is" },
    ],
  };
}
