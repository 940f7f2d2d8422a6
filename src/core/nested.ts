/** Commands that `hotdesk run` starts inside a lease. They divide that lease, and wait while it has no room. */

import { sum } from "../common/numbers.js";
import type { Problem } from "../common/problem.js";
import { amountOf, CPU, isCard, MEMORY, type PoolId, type Portion, partOf } from "./claim.js";
import type { EventOf } from "./events.js";
import type { Device } from "./hardware.js";
import { ledgerOf } from "./ledger.js";
import { selects } from "./selectors.js";
import { holderOf, type State } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, type NestedRun, type NestedShare, nameOf, type OnConflict } from "./workload.js";

const MAX_NESTED_RUNS = 1000;

type NestedRequest = Pick<NestedRun, "claim" | "within">;

/** The shares of the runs that a run is nested in, from the nearest outwards. */
function enclosingShares(runs: NestedRun[], within: string | null): NestedShare[] {
  const outer = runs.find(({ key }) => key === within);
  return outer?.share ? [outer.share, ...enclosingShares(runs, outer.within)] : [];
}

/** A run counts as its own share, or as the runs inside it where they take more. */
function usedBy(runs: NestedRun[], within: string | null, pool: PoolId): number {
  const inside = runs.filter((run) => run.within === within && run.share);
  const isOuter = new Set(runs.map((run) => run.within));
  return sum(inside, ({ key, share }) =>
    Math.max(amountOf(share?.portions ?? [], pool), isOuter.has(key) ? usedBy(runs, key, pool) : 0),
  );
}

/** A share for it, if there is room beside `others`. On each pool it is bounded by the nearest run around it that has some. */
function shareFor(
  state: State,
  { lease }: Holder,
  request: NestedRequest,
  others: NestedRun[],
): NestedShare | undefined {
  const { gpus, vram, selectors, memoryMib, centiCpus } = request.claim;
  const runs = lease.nested ?? [];
  const bounds = [...enclosingShares(runs, request.within), lease];
  const fits = (portion: Portion) => {
    const { pool, amount } = portion;
    const withIt = [...others, { ...request, key: "", share: { portions: [portion], devices: [] } }];
    const bound = bounds.find(({ portions }) => amountOf(portions, pool) > 0) ?? lease;
    const outer = runs.find(({ share }) => share === bound);
    const usedAmount = usedBy(withIt, outer?.key ?? null, pool);
    return amount === 0 || Math.max(amount, usedAmount) <= amountOf(bound.portions, pool);
  };
  const ledger = ledgerOf(state);
  const offered = bounds.find(({ devices }) => devices.length > 0) ?? lease;
  const portionOn = ({ uuid, unified }: Device): Portion | undefined => {
    const pool = unified ? MEMORY : uuid;
    const held = offered.portions.find((portion) => portion.pool === pool);
    if (vram === "whole") return held?.whole ? held : undefined;
    return { pool, amount: partOf(ledger.get(pool)?.capacity ?? 0, vram ?? 0), whole: false };
  };
  const cards = state.devices
    .filter((device) => offered.devices.includes(device.uuid))
    .filter((device) => selectors.length === 0 || selectors.some((selector) => selects(selector, device)))
    .flatMap((device) => {
      const portion = portionOn(device);
      return portion && fits(portion) ? { uuid: device.uuid, portion } : [];
    })
    .slice(0, Number(gpus));
  const onCards = cards.map(({ portion }) => portion);
  const onHost = [
    { pool: MEMORY, amount: (memoryMib ?? 0) + amountOf(onCards, MEMORY), whole: false },
    { pool: CPU, amount: centiCpus, whole: false },
  ];
  if (cards.length < Number(gpus) || !onHost.every(fits)) return undefined;
  return {
    devices: cards.map(({ uuid }) => uuid),
    portions: [...onCards.filter(({ pool }) => isCard(pool)), ...onHost.filter(({ amount }) => amount > 0)],
  };
}

/** Whether it would fit with no other run in the lease but those that it is inside of. */
export function fitsWithin(state: State, holder: Holder, request: NestedRequest): boolean {
  const runs = holder.lease.nested ?? [];
  const enclosing = enclosingShares(runs, request.within);
  const outer = runs.filter(({ share }) => share && enclosing.includes(share));
  return !holder.stop && shareFor(state, holder, request, outer) !== undefined;
}

export function addNestedRun(
  step: Step,
  holder: Holder,
  run: Omit<NestedRun, "share">,
  onConflict: OnConflict,
): Problem | undefined {
  const runs = holder.lease.nested ?? [];
  if (runs.some(({ key }) => key === run.key)) return undefined;
  if (runs.length >= MAX_NESTED_RUNS)
    return {
      code: "queue_full",
      message: `${MAX_NESTED_RUNS} commands run or wait in the lease of ${holder.name} already.`,
      hint: "Start fewer at a time, or queue them with `hotdesk submit`.",
    };
  const within = runs.some(({ key }) => key === run.within) ? run.within : null;
  const added: NestedRun = { ...run, within, share: null };
  holder.lease.nested = [...runs, added];
  step.save(holder);
  startNested(step, holder);
  if (onConflict === "best_effort") added.share ??= shareFor(step.state, holder, added, []) ?? null;
  if (added.share || onConflict !== "fail") return undefined;
  holder.lease.nested = runs;
  return {
    code: "gpu_lease_conflict",
    message: `Other commands are using the lease of ${nameOf(holder)}, and leave no room for this one.`,
    hint: "Wait for them with --on-conflict wait.",
  };
}

export function noteNestedEnd(step: Step, { lease, key }: EventOf<"nested_ended">): void {
  const holder = holderOf(step.state, lease);
  const ended = holder?.lease.nested?.find((run) => run.key === key);
  if (!holder?.lease.nested || !ended) return;
  holder.lease.nested = holder.lease.nested.filter((run) => run !== ended);
  for (const run of holder.lease.nested) if (run.within === key) run.within = ended.within;
  step.save(holder);
  startNested(step, holder);
}

/** Each that has room, but none ahead of an earlier one beside it that waits for the same resource. */
export function startNested(step: Step, holder: Holder): void {
  const runs = holder.lease.nested ?? [];
  const awaited = new Set<string>();
  for (const run of runs) {
    if (run.share) continue;
    const resources = (["gpus", "memoryMib", "centiCpus"] as const).flatMap((resource) =>
      run.claim[resource] ? `${run.within} ${resource}` : [],
    );
    if (!resources.some((resource) => awaited.has(resource)))
      run.share = shareFor(step.state, holder, run, runs) ?? null;
    if (run.share) step.save(holder);
    else for (const resource of resources) awaited.add(resource);
  }
}
