/** The most that one user, or one project, may hold at a time. */

import { formatMib, plural } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import type { Problem } from "../../common/problem.js";
import type { Ledger } from "../ledger/ledger.js";
import { CPU, MEMORY } from "../state/claim.js";
import { selects } from "../state/selectors.js";
import type { Caps } from "../state/settings.js";
import { managedDevices, nameableDevices, type State } from "../state/state.js";
import { type Holder, isSuspended, type Workload } from "../state/workload.js";

type CapSubject = Pick<Workload, "kind" | "claim" | "owner"> & Partial<Pick<Workload, "lease">>;

/** A workload with no lease yet is counted on whichever of its possible cards it would weigh most. */
function weightOf(state: State, { kind, claim, lease }: CapSubject): Caps {
  const { gpus, vram, selectors } = claim;
  const sizes = nameableDevices(state)
    .filter((device) =>
      lease
        ? lease.devices.includes(device.uuid)
        : (selectors.length === 0 && !device.namedOnly) ||
          selectors.some((selector) => selects(selector, device)),
    )
    .map(({ totalMib }) => totalMib ?? state.host?.totalMib ?? 1)
    .filter((totalMib) => typeof vram !== "number" || vram <= totalMib);
  const partOf = (totalMib: number) =>
    typeof vram === "number" ? vram / totalMib : vram === "whole" || vram === null ? 1 : vram.percent / 100;
  const most = (figureOf: (totalMib: number) => number) =>
    sum(
      sizes
        .map(figureOf)
        .sort((a, b) => b - a)
        .slice(0, Number(gpus)),
      (figure) => figure,
    );
  return {
    gpus: most(partOf),
    vramMib: most((totalMib) => Math.round(partOf(totalMib) * totalMib)),
    sessions: Number(kind === "session"),
  };
}

const WORDS: Record<keyof Caps, (amount: number) => string> = {
  gpus: (amount) => plural(amount, "GPU"),
  vramMib: (amount) => `${formatMib(amount)} of VRAM`,
  sessions: (amount) => plural(amount, "session"),
};

const KEYS = ["gpus", "vramMib", "sessions"] as const;

export const describeCaps = (caps: Caps): string =>
  KEYS.flatMap((key) => (caps[key] < Infinity ? WORDS[key](caps[key]) : [])).join(", ");

/** The cap that the workload would take its owner past, and the owner's workloads in `held` that count towards it. */
export function capPassedBy(
  state: State,
  asking: CapSubject,
  held: Iterable<Workload> = state.holders,
): { cap: string; beside: Workload[] } | undefined {
  const { owner } = asking;
  const caps = owner === null ? undefined : (state.settings.capsFor.get(owner) ?? state.settings.caps);
  if (!caps || Math.min(caps.gpus, caps.vramMib, caps.sessions) === Infinity) return undefined;
  const wanted = { ...weightOf(state, asking), ...(asking.lease && { sessions: 0 }) };
  // A parked workload keeps its place under the caps only while it waits to return, and only against new work.
  const isOffCards = (other: Workload) => isSuspended(other) && (!other.queue || asking.lease !== undefined);
  const own = [...held].flatMap((workload) => {
    if (workload.owner !== owner || workload === asking) return [];
    const weight = weightOf(state, workload);
    return { workload, weight: isOffCards(workload) ? { ...weight, gpus: 0, vramMib: 0 } : weight };
  });
  for (const key of KEYS) {
    const beside = own.filter(({ weight }) => weight[key] > 0);
    if (wanted[key] > 0 && wanted[key] + sum(beside, ({ weight }) => weight[key]) > caps[key] + 1e-9)
      return { cap: WORDS[key](caps[key]), beside: beside.map(({ workload }) => workload) };
  }
  return undefined;
}

/** Why a task can never run under its owner's caps, beside the leases that it was started from. */
export function capProblem(
  state: State,
  asking: CapSubject & Pick<Workload, "name">,
  above: Workload[],
): Problem | undefined {
  const passed = capPassedBy(state, asking, above);
  if (!passed) return undefined;
  const sizes = new Set(managedDevices(state).map(({ totalMib }) => totalMib));
  const mayNarrow = sizes.size > 1 && asking.claim.gpus !== 0 && asking.claim.selectors.length === 0;

  return {
    code: "never_fits",
    message: `${aloneOrNested(asking.name, passed.beside)} is more than the cap of ${asking.owner}, which is ${passed.cap}.`,
    hint: `${mayNarrow ? "It is counted as if it got the GPU on which its share is largest, so name one with --device. Or ask" : "Ask"} for less, or have an admin raise \`users.caps\`.`,
  };
}

/** Whether a task would take its project past its `hostShare`, beside the leases in `held`. */
export function passesHostShare(
  state: State,
  ledger: Ledger,
  { project, claim }: Pick<Workload, "project" | "claim">,
  held: Holder[],
): boolean {
  const hostShare = project === null ? undefined : state.settings.projects.get(project)?.hostShare;
  if (hostShare === undefined || hostShare >= 1) return false;
  const wanted = { [MEMORY]: claim.memoryMib ?? 0, [CPU]: claim.centiCpus };
  return Object.entries(wanted).some(([pool, amount]) => {
    const account = ledger.get(pool);
    const taken = sum(held, (holder) => account?.leases.get(holder) ?? 0);
    return amount > 0 && taken + amount > (account?.capacity ?? Infinity) * hostShare;
  });
}

export function hostShareProblem(
  state: State,
  ledger: Ledger,
  task: Pick<Workload, "name" | "project" | "claim">,
  ancestors: Holder[],
): Problem | undefined {
  const above = ancestors.filter(({ project }) => project === task.project);
  if (!passesHostShare(state, ledger, task, above)) return undefined;
  const message = `${aloneOrNested(task.name, above)} is more than the hostShare of the project ${task.project}.`;
  return { code: "never_fits", message, hint: "Ask for less, or raise that `hostShare` in the config." };
}

const aloneOrNested = (name: string, above: Workload[]): string =>
  `${name}${above.length > 0 ? ", with the lease that it was started from," : " alone"}`;
