import type { Claim, Portion } from "../core/claim.js";
import type { EndReason, Holder, Kind, Workload, WorkloadState } from "../core/workload.js";

/** A workload as it is stored and shown: by the wall clock, and with none of the scheduler's notes. */
export interface WorkloadRecord {
  id: number;
  kind: Kind;
  name: string;
  owner: string;
  state: WorkloadState;
  claim: Claim;
  lease: {
    token: string;
    portions: Portion[];
    devices: string[];
    bestEffort: boolean;
    peak: Record<string, number>;
  } | null;
  reason: EndReason | null;
  message: string | null;
  exitCode: number | null;
  createdAt: number;
  startedAt: number | null;
  endedAt: number | null;
}

export function recordOf(workload: Workload, owner: string, wallOffsetMs: number): WorkloadRecord {
  const { id, kind, name, state, claim, lease, stop, end } = workload;
  return {
    ...{ id, kind, name, owner, state, claim },
    lease: lease
      ? {
          token: lease.token,
          portions: lease.portions,
          devices: lease.devices,
          bestEffort: lease.bestEffort,
          peak: Object.fromEntries(lease.peak),
        }
      : null,
    reason: (end ?? stop)?.reason ?? null,
    message: end?.message ?? null,
    exitCode: end?.exitCode ?? null,
    createdAt: workload.createdAtMs + wallOffsetMs,
    startedAt: lease ? lease.grantedAtMs + wallOffsetMs : null,
    endedAt: end ? end.atMs + wallOffsetMs : null,
  };
}

/** The holder that a record describes, if it had a lease. */
export function holderFrom({
  id,
  kind,
  name,
  claim,
  lease,
  createdAt,
  startedAt,
}: WorkloadRecord): Holder | undefined {
  if (!lease) return undefined;
  return {
    ...{ id, kind, name, claim },
    state: "running",
    createdAtMs: createdAt,
    exclusions: [`${kind} ${name}`],
    pinned: false,
    lease: {
      ...lease,
      intent: 0,
      grantedAtMs: startedAt ?? createdAt,
      measured: new Map(),
      peak: new Map(),
      outside: false,
      unsized: false,
    },
  };
}
