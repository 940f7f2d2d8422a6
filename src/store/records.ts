/** What is stored of workloads. These shapes are part of the database's format. */
import {
  type Claim,
  type ContainerOptions,
  type End,
  type EndReason,
  exclusionsOf,
  type Holder,
  type IdleClock,
  type Kind,
  type Lease,
  type Portion,
  type ServiceState,
  type StopRequest,
  type Task,
  type Workload,
  type WorkloadState,
} from "../core/index.js";
import type { Identity } from "../system/proc.js";

/** The part of a submission that the scheduler has no use for. It may hold secrets. */
export interface Details {
  argv: string[];
  cwd: string;
  env: Record<string, string>;
  umask: number | null;
  engine: "jupyter" | null;
  /** The program that waits to start it, that holds it, or that was adopted. */
  process: Identity | null;
  key: string | null;
  /** As submitted, for `rerun`. */
  retries: number;
  /** Which of its sizes were stated, and so are enforced. Format 1 has neither this nor the next two. */
  stated?: { memory: boolean; cpus: boolean };
  container?: ContainerOptions;
  /** Its client has a terminal, so its container gets one. */
  tty?: boolean;
  /** Its container gets no capabilities, and no new privileges. From format 3 on. */
  isConfined?: boolean;
  /** Set as it is read, once its `env` has been erased. */
  isEnvErased?: true;
}

export const NO_DETAILS: Details = {
  argv: [],
  cwd: "/",
  env: {},
  umask: null,
  engine: null,
  process: null,
  key: null,
  retries: 0,
};

export interface LeaseRecord
  extends Pick<Lease, "token" | "devices" | "bestEffort" | "container" | "notes" | "overran"> {
  portions: Portion[];
  peak: Record<string, number>;
}

/** What a later daemon needs to go on with a live workload. Its times are the core's own. */
interface Recovery extends Pick<Workload, "createdAtMs" | "queuedAtMs" | "replacedWork"> {
  lease?: Pick<Lease, "grantedAtMs" | "endsAtMs" | "borrowedFrom" | "signalledForMs" | "nested"> & {
    /** From format 2 on, as is `model`. */
    driverReportsOurPids?: boolean;
    idle?: Pick<IdleClock, "lastActiveAtMs" | "keptUntilMs" | "firmUntilMs">;
  };
  model?: Pick<Lease, "outside" | "unsized" | "provisional" | "slumber"> & {
    fingerprint: string;
    exclusions: string[];
    service?: Pick<ServiceState, "loadMs" | "lastActiveAtMs" | "served">;
  };
  stop?: Pick<StopRequest, "reason" | "message" | "exitCode" | "explicit" | "unstarted">;
}

/** A workload as it is stored and shown, by the wall clock. */
export interface WorkloadRecord {
  id: number;
  kind: Kind;
  name: string;
  owner: string;
  /** That of its task. */
  uid: number | null;
  project: string | null;
  priority: number;
  state: WorkloadState;
  claim: Claim;
  task: Task | null;
  lease: LeaseRecord | null;
  recovery: Recovery | null;
  attempts: number;
  reason: EndReason | null;
  message: string | null;
  exitCode: number | null;
  createdAt: number;
  startedAt: number | null;
  endedAt: number | null;
}

export interface AttemptRecord {
  workload: number;
  number: number;
  lease: LeaseRecord;
  reason: EndReason;
  exitCode: number | null;
  queuedAt: number;
  startedAt: number;
  endedAt: number;
}

function leaseRecordOf(lease: Lease): LeaseRecord {
  const { token, portions, devices, bestEffort, peak, container, notes, overran } = lease;
  return {
    ...{ token, portions, devices, bestEffort },
    peak: Object.fromEntries(peak),
    ...(container && { container }),
    ...(notes && { notes }),
    ...(overran && { overran }),
  };
}

function recoveryOf({ createdAtMs, queuedAtMs, replacedWork, exclusions, lease, stop }: Workload): Recovery {
  const recovery: Recovery = { createdAtMs, queuedAtMs, ...(replacedWork && { replacedWork }) };
  if (lease)
    recovery.lease = {
      grantedAtMs: lease.grantedAtMs,
      endsAtMs: lease.endsAtMs,
      borrowedFrom: lease.borrowedFrom,
      driverReportsOurPids: lease.driverReportsOurPids,
      ...(lease.signalledForMs !== undefined && { signalledForMs: lease.signalledForMs }),
      ...(lease.nested && { nested: lease.nested }),
    };
  if (recovery.lease && lease?.idle) {
    const { lastActiveAtMs, keptUntilMs, firmUntilMs } = lease.idle;
    recovery.lease.idle = { lastActiveAtMs, keptUntilMs, firmUntilMs };
  }
  if (lease?.fingerprint !== undefined) {
    const { fingerprint, outside, unsized, provisional, slumber, service } = lease;
    recovery.model = {
      fingerprint,
      exclusions,
      outside,
      unsized,
      ...(provisional && { provisional }),
      ...(slumber && { slumber }),
    };
    if (service) {
      const lastActiveAtMs = Math.max(service.lastActiveAtMs, service.savedActiveAtMs);
      recovery.model.service = { loadMs: service.loadMs, lastActiveAtMs, served: service.served };
    }
  }
  if (stop) {
    const {
      step: _step,
      tries: _tries,
      forWaiter: _waiter,
      obstacle: _obstacle,
      toSleep: _toSleep,
      ...intent
    } = stop;
    recovery.stop = intent;
  }
  return recovery;
}

/** `daemons` owns what is the daemon's own. */
export function recordOf(workload: Workload, daemons: string, wallOffsetMs: number): WorkloadRecord {
  const { id, kind, name, project, priority, state, claim, task, lease, attempts, stop, end } = workload;
  return {
    ...{ id, kind, name, project, priority, state, claim, attempts },
    owner: workload.owner ?? daemons,
    uid: task?.uid ?? null,
    // The whole list is stored once, with its submission.
    task: task && task.after.length > 1 ? { ...task, after: task.after.slice(0, 1) } : (task ?? null),
    lease: lease ? leaseRecordOf(lease) : null,
    recovery: end ? null : recoveryOf(workload),
    reason: (end ?? stop)?.reason ?? null,
    message: end?.message ?? null,
    exitCode: end?.exitCode ?? null,
    createdAt: workload.createdAtMs + wallOffsetMs,
    startedAt: lease ? lease.grantedAtMs + wallOffsetMs : null,
    endedAt: end ? end.atMs + wallOffsetMs : null,
  };
}

export function attemptRecordOf(
  { id, attempts, queuedAtMs, lease, end }: Holder & { end: End },
  wallOffsetMs: number,
): AttemptRecord {
  return {
    workload: id,
    number: attempts,
    lease: leaseRecordOf(lease),
    reason: end.reason,
    exitCode: end.exitCode,
    queuedAt: queuedAtMs + wallOffsetMs,
    startedAt: lease.grantedAtMs + wallOffsetMs,
    endedAt: end.atMs + wallOffsetMs,
  };
}

/** The live workload that a record describes. `afterOf` gives the jobs that a submission was to run after. */
export function workloadFrom(record: WorkloadRecord, afterOf: (submission: number) => number[]): Workload {
  const { id, kind, name, project, priority, claim, attempts, task, lease, createdAt } = record;
  const recovery = record.recovery ?? { createdAtMs: createdAt, queuedAtMs: createdAt };
  const workload: Workload = {
    ...{ id, kind, name, project, priority, claim, attempts },
    owner: task ? record.owner : null,
    state: !lease ? "queued" : recovery.model && !recovery.model.service ? "starting" : "running",
    createdAtMs: recovery.createdAtMs,
    queuedAtMs: recovery.queuedAtMs,
    exclusions: recovery.model?.exclusions ?? (task ? [] : exclusionsOf({ name, address: null })),
    pinned: false,
    ...(task && { task: task.after.length > 0 ? { ...task, after: afterOf(task.submission) } : task }),
    ...(recovery.replacedWork && { replacedWork: true }),
  };
  if (lease && recovery.lease) {
    const fresh = {
      intent: 0,
      measured: new Map(),
      outside: false,
      unsized: false,
      driverReportsOurPids: false,
    };
    workload.lease = { ...fresh, ...lease, ...recovery.lease, peak: new Map(Object.entries(lease.peak)) };
  }
  if (workload.lease && recovery.model) {
    const { exclusions: _exclusions, service, ...terms } = recovery.model;
    Object.assign(workload.lease, terms);
    if (service && terms.slumber) workload.state = "sleeping";
    if (service)
      workload.lease.service = {
        ...service,
        savedActiveAtMs: service.lastActiveAtMs,
        turnEndsAtMs: 0,
        inFlight: 0,
      };
  }
  if (recovery.stop) workload.stop = { ...recovery.stop, step: { name: "end" }, tries: 0 };
  return workload;
}
