/** The most that one user may hold at a time. */

import { formatMib, plural } from "../common/format.js";
import { sum } from "../common/numbers.js";
import type { Problem } from "../common/problem.js";
import { selects } from "./selectors.js";
import { managedDevices, nameableDevices, type State } from "./state.js";
import type { Workload } from "./workload.js";

/** `Infinity` is none. A share of a card counts as that part of a GPU. */
export interface Caps {
  gpus: number;
  vramMib: number;
  sessions: number;
}

export const NO_CAPS: Caps = { gpus: Infinity, vramMib: Infinity, sessions: Infinity };

type CapSubject = Pick<Workload, "kind" | "claim" | "owner" | "lease">;

/** Until it is placed, it is counted on whichever of its possible cards it would weigh most. */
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

/** The cap that it would take its owner past, beside those of `held` that are theirs, and which of them count. */
export function capPassedBy(
  state: State,
  asking: CapSubject,
  held: Iterable<Workload> = state.holders,
): { cap: string; beside: Workload[] } | undefined {
  const { owner } = asking;
  const caps = owner === null ? undefined : (state.settings.capsFor.get(owner) ?? state.settings.caps);
  if (!caps || Math.min(caps.gpus, caps.vramMib, caps.sessions) === Infinity) return undefined;
  const wanted = weightOf(state, asking);
  const own = [...held].flatMap((workload) =>
    workload.owner === owner ? { workload, weight: weightOf(state, workload) } : [],
  );
  for (const key of KEYS) {
    const beside = own.filter(({ weight }) => weight[key] > 0);
    if (wanted[key] > 0 && wanted[key] + sum(beside, ({ weight }) => weight[key]) > caps[key] + 1e-9)
      return { cap: WORDS[key](caps[key]), beside: beside.map(({ workload }) => workload) };
  }
  return undefined;
}

/** Why it can never run under its owner's caps, beside the leases that it comes from, which outlast it. */
export function capProblem(
  state: State,
  asking: CapSubject & Pick<Workload, "name">,
  above: Workload[],
): Problem | undefined {
  const passed = capPassedBy(state, asking, above);
  if (!passed) return undefined;
  const sizes = new Set(managedDevices(state).map(({ totalMib }) => totalMib));
  const mayNarrow = sizes.size > 1 && asking.claim.gpus !== 0 && asking.claim.selectors.length === 0;
  const subject = `${asking.name}${passed.beside.length > 0 ? ", with the lease that it was started from," : " alone"}`;
  return {
    code: "never_fits",
    message: `${subject} is more than the cap of ${asking.owner}, which is ${passed.cap}.`,
    hint: `${mayNarrow ? "It is counted on the card where it would weigh most, so name one with --device. Or ask" : "Ask"} for less, or have an admin raise \`users.caps\`.`,
  };
}
