/** Turns a claim into parts that can be placed on this machine, or says why it cannot be. */
import { type Claim, CPU, MEMORY, type PoolId, type Share } from "./claim.js";
import { formatList, formatMib, plural } from "./format.js";
import { type Device, isReadable, labelOf } from "./hardware.js";
import type { Ledger } from "./ledger.js";
import { pausedProblem, pauseOf } from "./pause.js";
import { force, type Part, place } from "./placement.js";
import type { Problem } from "./problem.js";
import type { Rooms } from "./room.js";
import { selects, unknownDevice } from "./selectors.js";
import { learnedSizeOf } from "./sizes.js";
import { type LearnedSize, managedDevices, type State } from "./state.js";
import type { Workload } from "./workload.js";

export interface Demand {
  /** Any one of these will do. There are several where a claim cannot mix vendors. */
  options: Part[][];
  /** Devices that it uses without a portion of them, as their memory is the host's. */
  unified: string[];
  unsized: boolean;
}

export type Resolution = { demand: Demand } | { problem: Problem } | "unverifiable";

export const poolsOf = ({ options }: Demand): PoolId[] => [
  ...new Set(options.flat().flatMap(({ pools }) => pools)),
];

export type Claimant = Pick<Workload, "kind" | "name" | "claim">;

/** `forced`: it will be granted whatever its size. */
export function resolve(
  state: State,
  ledger: Ledger,
  waiter: Claimant,
  forced: boolean,
  nowMs: number,
): Resolution {
  const { claim } = waiter;
  const devices = claim.gpus === 0 ? [] : managedDevices(state);
  const blind = claim.gpus !== 0 && (state.faults.length > 0 || !devices.every(isReadable));
  const unknown = claim.selectors.find((selector) => !devices.some((d) => selects(selector, d)));
  if (unknown !== undefined) return blind ? "unverifiable" : { problem: unknownDevice(unknown, devices) };

  const learned = learnedSizeOf(state, waiter);
  const wanted = devices.filter(
    (device) => claim.selectors.length === 0 || claim.selectors.some((s) => selects(s, device)),
  );
  const onHost = wanted.every((device) => device.unified);
  if (onHost && blind) return "unverifiable";
  // It cannot be kept off a card that cannot be read, unless it is known to leave that one alone.
  const mayUse = (device: Device) => claim.gpus === "every" && learned?.cards[device.uuid] !== 0;
  if (wanted.some((device) => !isReadable(device) && mayUse(device))) return "unverifiable";
  const demand = onHost
    ? hostDemand(state, ledger, claim, learned, wanted)
    : cardDemand(
        ledger,
        claim,
        learned,
        wanted.filter((device) => ledger.has(device.uuid)),
      );

  const placer = forced ? force : place;
  const couldFit = ({ options }: Demand) => options.some((parts) => placer(parts, emptyRooms(ledger)));
  // A model can run on the CPU. Other work that asks for a GPU means it.
  const lacksGpu = waiter.kind !== "model" && claim.gpus !== 0 && wanted.length === 0;
  if (lacksGpu || !couldFit(demand))
    return blind ? "unverifiable" : { problem: neverFits(ledger, waiter, devices) };

  const isOpen = (pool: PoolId) => !pauseOf(state, pool);
  const options = demand.options.map((parts) => parts.map((p) => ({ ...p, pools: p.pools.filter(isOpen) })));
  const open = { ...demand, options };
  if (couldFit(open) && demand.unified.every(isOpen)) return { demand: open };
  return { problem: pausedProblem(state, [...poolsOf(demand), ...demand.unified], nowMs) };
}

export const emptyRooms =
  (ledger: Ledger): Rooms =>
  (pool) => {
    const capacity = ledger.get(pool)?.capacity;
    return capacity === undefined ? undefined : { capacity, free: capacity, vacant: true };
  };

function hostParts(memory: Share, centiCpus: number): Part[] {
  const parts = [
    { pools: [MEMORY], share: memory },
    { pools: [CPU], share: centiCpus },
  ];
  return parts.filter(({ share }) => share !== 0);
}

/** What was measured is no ground for a refusal: past the pool's size, it asks for the whole. */
function within(ledger: Ledger, pools: PoolId[], learned: number | "whole"): Share {
  const fits = pools.some((pool) => learned !== "whole" && learned <= (ledger.get(pool)?.capacity ?? 0));
  return fits ? learned : "whole";
}

/** With no GPU, or one that shares the host's memory, VRAM is charged to the host, once. */
function hostDemand(
  state: State,
  ledger: Ledger,
  claim: Claim,
  learned: LearnedSize | undefined,
  unified: Device[],
): Demand {
  const budgetMib = ledger.get(MEMORY)?.capacity ?? 0;
  const { vram, memoryMib } = claim;
  const unsized = vram === null && memoryMib === null && !learned;
  let memory: Share;
  if (unsized || vram === "whole") {
    // Beside cards, all of the host for one CPU model would evict every model on them.
    const hostIsTheCard = budgetMib !== Infinity && managedDevices(state).every((device) => device.unified);
    memory = hostIsTheCard ? "whole" : (memoryMib ?? 0);
  } else if (vram === null) {
    memory = memoryMib ?? within(ledger, [MEMORY], learned?.memoryMib ?? 0);
  } else {
    const poolMib = budgetMib === Infinity ? (state.host?.limitMib ?? 0) : budgetMib;
    const vramMib = typeof vram === "number" ? vram : Math.floor((poolMib * vram.percent) / 100);
    memory = vramMib + (memoryMib ?? 0);
  }
  const tooManyCards = claim.gpus !== "every" && claim.gpus > Math.max(1, unified.length);
  return {
    options: tooManyCards ? [] : [hostParts(memory, claim.centiCpus)],
    unified: unified.map(({ uuid }) => uuid),
    unsized,
  };
}

function cardDemand(ledger: Ledger, claim: Claim, learned: LearnedSize | undefined, cards: Device[]): Demand {
  const memoryMib = claim.memoryMib ?? Math.min(learned?.memoryMib ?? 0, ledger.get(MEMORY)?.capacity ?? 0);
  const known = learned && Object.keys(learned.cards).length > 0 ? learned.cards : undefined;
  let options: Part[][];
  let unsized = claim.vram === null && !known;
  if (claim.gpus === "every") {
    unsized ||= cards.some(({ uuid }) => known?.[uuid] === undefined);
    const shareOn = (uuid: string) => (unsized ? "whole" : within(ledger, [uuid], known?.[uuid] ?? "whole"));
    const parts = cards.map(({ uuid }) => ({ pools: [uuid], share: shareOn(uuid) }));
    options = cards.length > 0 ? [parts.filter(({ share }) => share !== 0)] : [];
  } else {
    const peaks = Object.values(known ?? { unknown: "whole" as const });
    const peak = peaks.includes("whole") ? "whole" : Math.max(...peaks.map(Number));
    const share =
      claim.vram ??
      within(
        ledger,
        cards.map(({ uuid }) => uuid),
        peak,
      );
    options = countedParts(claim.gpus, claim.selectors, share, cards);
  }
  const host = hostParts(memoryMib, claim.centiCpus);
  return { options: options.map((parts) => [...parts, ...host]), unified: [], unsized };
}

function countedParts(count: number, selectors: string[], share: Share, cards: Device[]): Part[][] {
  // One process can use neither two MIG slices nor two vendors' cards.
  const groups =
    count === 1
      ? [cards]
      : [...new Set(cards.map(({ vendor }) => vendor))].map((vendor) =>
          cards.filter((card) => card.vendor === vendor && card.slice === undefined),
        );
  return groups.map((group) =>
    Array.from({ length: count }, (_, nth) => {
      const selector = selectors.length === count ? selectors[nth] : undefined;
      const matching = group.filter((card) => selector === undefined || selects(selector, card));
      return { pools: matching.map(({ uuid }) => uuid), share };
    }),
  );
}

export function describeClaim({ gpus, vram, memoryMib, centiCpus, selectors }: Claim): string {
  const needs: string[] = [];
  if (gpus !== 0 && gpus !== "every" && vram !== null) {
    const matching = selectors.length > 0 ? ` matching ${selectors.join(", ")}` : "";
    const cards = gpus === 1 ? "one GPU" : `each of ${gpus} GPUs`;
    if (vram === "whole") needs.push(`${plural(gpus, "whole GPU")}${matching}`);
    else
      needs.push(`${typeof vram === "number" ? formatMib(vram) : `${vram.percent}%`} on ${cards}${matching}`);
  } else if (typeof gpus === "number" && gpus > 1) needs.push(plural(gpus, "GPU"));
  if (memoryMib) needs.push(`${formatMib(memoryMib)} of host memory`);
  if (centiCpus) needs.push(plural(centiCpus / 100, "CPU"));
  return formatList(needs) || "room";
}

function neverFits(ledger: Ledger, waiter: Claimant, devices: Device[]): Problem {
  const capacityOf = (pool: PoolId) => ledger.get(pool)?.capacity ?? Infinity;
  const cards = devices.filter(({ uuid }) => ledger.has(uuid));
  const has = cards.map((card) => `${formatMib(capacityOf(card.uuid))} on ${labelOf(card)}`);
  if (capacityOf(MEMORY) !== Infinity) has.push(`${formatMib(capacityOf(MEMORY))} of host memory`);
  if (capacityOf(CPU) !== Infinity) has.push(plural(capacityOf(CPU) / 100, "CPU"));
  const onHost = cards.length === 0 && waiter.claim.gpus !== 0;
  return {
    code: "never_fits",
    message:
      `${waiter.name} needs ${describeClaim(waiter.claim)}, and this machine can lease at most ` +
      `${formatList(has) || "host memory"}${onHost ? `, and has no GPU${devices.length > 0 ? " memory apart from that" : ""}` : ""}.`,
    hint:
      cards.length > 0 && waiter.claim.gpus !== 0
        ? "Ask for less. The vram is on each card; for all of one, ask for one GPU and state no vram."
        : "Ask for less, or raise `budget` in the config.",
  };
}
