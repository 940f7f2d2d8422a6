/** Turns a claim into parts that can be placed on this machine, or says why it cannot be. */

import { formatList, formatMib, plural } from "../../common/format.js";
import { clamp } from "../../common/numbers.js";
import type { Problem } from "../../common/problem.js";
import type { Ledger } from "../ledger/ledger.js";
import { type Options, type Part, place, placeByForce } from "../ledger/placement.js";
import { emptyRooms } from "../ledger/room.js";
import {
  type Claim,
  CPU,
  isCard,
  MEMORY,
  type PoolId,
  partOf,
  SHARED_MEMORY,
  type Share,
} from "../state/claim.js";
import { type Device, isReadable, labelOf } from "../state/hardware.js";
import { selects, unknownDevice } from "../state/selectors.js";
import { managedDevices, modelOf, nameableDevices, pauseOf, type State } from "../state/state.js";
import { type Holder, isTask, type Workload } from "../state/workload.js";
import { learnedSizeOf } from "./learned-size.js";
import { describeClaim, gpuUnverifiable, lacksGpu, pausedProblem } from "./problems.js";
import {
  reachableOf,
  type SizeSource,
  type Sizing,
  sharesOfCounted,
  sharesOfEvery,
  shareWithin,
} from "./shares.js";

export interface Demand {
  options: Options;
  /** The devices that are used without a portion, as their memory is the host's. */
  unified: string[];
  source: SizeSource;
  /** The model is to have its cards to itself, with not even a sleeping model beside it. */
  alone?: boolean;
  /** The suspended workload that would get its room back. */
  resumes?: Holder;
}

export type Resolution = { demand: Demand } | { problem: Problem };

export const poolsOf = ({ options }: Demand): PoolId[] => [
  ...new Set(options.flat().flatMap(({ pools }) => pools)),
];

export type Claimant = Pick<Workload, "kind" | "name" | "claim">;

/** `forced`: the claim will be granted whatever its size. */
export function demandOf(
  state: State,
  ledger: Ledger,
  waiter: Claimant,
  forced: boolean,
  nowMs: number,
): Resolution {
  const { claim } = waiter;
  const nameable = claim.gpus === 0 ? [] : nameableDevices(state);
  const devices = nameable.filter(
    (device) => !device.namedOnly || claim.selectors.some((s) => selects(s, device)),
  );
  const blind = claim.gpus !== 0 && (state.faults.length > 0 || !devices.every(isReadable));
  const unknown = claim.selectors.find((selector) => !devices.some((d) => selects(selector, d)));
  if (unknown !== undefined) {
    const model = waiter.kind === "model" ? waiter.name : undefined;
    return { problem: blind ? gpuUnverifiable(state, waiter) : unknownDevice(unknown, nameable, model) };
  }

  const learned = learnedSizeOf(state, waiter);
  const wanted = devices.filter(
    (device) => claim.selectors.length === 0 || claim.selectors.some((s) => selects(s, device)),
  );
  const onHost = wanted.every((device) => device.unified);

  // A command that sees every card may use an unreadable one, unless it was measured to leave that one alone.
  const mayUse = (device: Device) => claim.gpus === "every" && learned?.cards[device.uuid] !== 0;
  if ((onHost && blind) || wanted.some((device) => !isReadable(device) && mayUse(device)))
    return { problem: gpuUnverifiable(state, waiter) };
  const model = modelOf(state, waiter);
  const sizing = {
    claim,
    learned,
    estimate: model?.weights.estimate,
    alone: model?.needsCardsAlone ?? false,
  };
  const cards = (isTask(waiter) ? wholeCardsFirst(ledger, claim, wanted) : wanted).filter(({ uuid }) =>
    ledger.has(uuid),
  );
  const demand = onHost
    ? hostDemand(state, ledger, sizing, wanted, isTask(waiter))
    : cardDemand(ledger, sizing, cards, isTask(waiter));

  const placer = forced ? placeByForce : place;
  const couldFit = ({ options }: Demand) => options.some((parts) => placer(parts, emptyRooms(ledger)));
  // A model can fall back to the CPU, but a task that asks for a GPU needs one.
  if (isTask(waiter) && claim.gpus !== 0 && wanted.length === 0) return { problem: lacksGpu(waiter) };
  if (!couldFit(demand))
    return { problem: blind ? gpuUnverifiable(state, waiter) : neverFits(ledger, waiter, demand, devices) };

  if (state.pauses.length === 0) return { demand };
  const isOpen = (pool: PoolId) => !pauseOf(state, pool);
  const options = demand.options.map((parts) => parts.map((p) => ({ ...p, pools: p.pools.filter(isOpen) })));
  const open = { ...demand, options };
  if (couldFit(open) && demand.unified.every(isOpen)) return { demand: open };
  return { problem: pausedProblem(state, [...poolsOf(demand), ...demand.unified], nowMs) };
}

/** A task that asks for whole cards is kept off the cards with room for models, if the others are enough. */
function wholeCardsFirst(ledger: Ledger, { gpus, vram, selectors }: Claim, devices: Device[]): Device[] {
  if (vram !== "whole") return devices;
  const others = devices.filter(({ uuid, unified }) => !unified && !ledger.get(uuid)?.modelRoom);
  const options = countedParts(Number(gpus), selectors, { share: vram }, others);
  const isEnough = (parts: Part[]) =>
    parts.every(({ pools }) => pools.length > 0) &&
    new Set(parts.flatMap(({ pools }) => pools)).size >= parts.length;
  return options.some(isEnough) ? others : devices;
}

function hostParts(memory: Share, centiCpus: number): Part[] {
  const parts = [
    { pools: [MEMORY], share: memory },
    { pools: [CPU], share: centiCpus },
  ];
  return parts.filter(({ share }) => share !== 0);
}

/** With no GPU, or one that shares the host's memory, VRAM is charged to the host, once. */
function hostDemand(
  state: State,
  ledger: Ledger,
  { claim, learned, estimate }: Sizing,
  unified: Device[],
  ofTask: boolean,
): Demand {
  const budgetMib = ledger.get(MEMORY)?.capacity ?? 0;
  const { vram, memoryMib } = claim;
  const source =
    vram !== null || memoryMib !== null
      ? "config"
      : learned
        ? "measured"
        : estimate
          ? "estimated"
          : "unknown";
  const promptCacheMib = estimate?.promptCacheMib ?? 0;
  let memory: Share;
  if (source === "unknown" || vram === "whole") {
    // On a machine with cards, giving all host memory to one CPU model would evict every model on those cards.
    const hostIsTheCard = budgetMib !== Infinity && managedDevices(state).every((device) => device.unified);
    memory = hostIsTheCard ? "whole" : (memoryMib ?? 0);
  } else if (vram === null) {
    const onDeviceMib =
      unified.length > 0 && estimate ? estimate.sharedMib + estimate.eachMib + estimate.memoryMib : undefined;
    const estimatedMib = onDeviceMib ?? estimate?.onCpuMib ?? 0;
    const guess = estimatedMib <= reachableOf(ledger, MEMORY) ? estimatedMib : "whole";
    // The measured peak may date from before the prompt cache had filled.
    const filledMib = (peakMib: number) =>
      Math.max(peakMib, Math.min(peakMib + promptCacheMib, estimatedMib, reachableOf(ledger, MEMORY)));
    memory = memoryMib ?? shareWithin(ledger, [MEMORY], learned ? filledMib(learned.memoryMib) : guess);
  } else {
    const poolMib = budgetMib === Infinity ? (state.host?.limitMib ?? 0) : budgetMib;
    const vramMib = partOf(poolMib, vram);
    const cacheMib = clamp(promptCacheMib, 0, reachableOf(ledger, MEMORY) - vramMib);
    memory = vramMib + (memoryMib ?? cacheMib);
  }
  const limitMib = unified.some(({ sharedLimitMib }) => sharedLimitMib)
    ? ledger.get(SHARED_MEMORY)?.capacity
    : 0;
  const onGpuMib = typeof memory === "number" ? memory - (vram === null ? 0 : (memoryMib ?? 0)) : Infinity;
  // A model is never refused for a built-in GPU's limit, as it can run partly or wholly on the CPU.
  const needsAll = ofTask && typeof vram === "number";
  const sharedParts =
    limitMib && onGpuMib
      ? [{ pools: [SHARED_MEMORY], share: needsAll ? onGpuMib : Math.min(onGpuMib, limitMib) }]
      : [];
  const tooManyCards = claim.gpus !== "every" && claim.gpus > Math.max(1, unified.length);
  return {
    options: tooManyCards ? [] : [[...hostParts(memory, claim.centiCpus), ...sharedParts]],
    unified: unified.map(({ uuid }) => uuid),
    source,
  };
}

function cardDemand(ledger: Ledger, sizing: Sizing, cards: Device[], ofTask: boolean): Demand {
  const { claim, learned, estimate, alone } = sizing;
  const withHost = (options: Options, source: SizeSource, spilledMib: number): Demand => {
    // A stated `vram` replaces the estimate, but says nothing of a prompt cache in host memory.
    const neededMib =
      estimate && claim.vram === null ? estimate.memoryMib + spilledMib : (estimate?.promptCacheMib ?? 0);
    const estimatedMib = Math.min(neededMib, reachableOf(ledger, MEMORY));
    // Weights on the CPU are file cache, and show in no measurement.
    const knownMib = Math.max(learned?.memoryMib ?? 0, estimatedMib);
    const host = hostParts(
      claim.memoryMib ?? Math.min(knownMib, ledger.get(MEMORY)?.capacity ?? 0),
      claim.centiCpus,
    );
    return { options: options.map((parts) => [...parts, ...host]), unified: [], source, alone };
  };
  if (claim.gpus === "every") {
    const { shares, source } = sharesOfEvery(ledger, sizing, cards);
    const parts = cards.flatMap(({ uuid }, nth) =>
      shares[nth] ? { pools: [uuid], share: shares[nth] } : [],
    );
    return withHost(cards.length > 0 ? [parts] : [], source, 0);
  }
  const { count, share, source, spilledMib } = sharesOfCounted(ledger, sizing, claim.gpus, cards);
  return withHost(countedParts(count, claim.selectors, { share, isTask: ofTask }, cards), source, spilledMib);
}

function countedParts(
  count: number,
  selectors: string[],
  part: Omit<Part, "pools">,
  cards: Device[],
): Options {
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
      return { pools: matching.map(({ uuid }) => uuid), ...part };
    }),
  );
}

/** Turns a demand back into a claim, to show it. Where the shares differ, the largest is shown. */
export function claimFor({ options: [parts = []], unified }: Demand): Claim {
  const shareOf = (pool: PoolId) => parts.find(({ pools }) => pools.includes(pool))?.share;
  const shares = parts.filter(({ pools }) => pools.every(isCard)).map(({ share }) => share);
  const [memory, cpus] = [shareOf(MEMORY), shareOf(CPU)];
  return {
    gpus: shares.length || unified.length,
    vram:
      shares.find((share) => typeof share !== "number") ??
      (shares.length > 0 ? Math.max(...shares.map(Number)) : null),
    selectors: [],
    memoryMib: memory === undefined ? 0 : typeof memory === "number" ? memory : null,
    centiCpus: typeof cpus === "number" ? cpus : 0,
  };
}

const beyondSharedLimit = ({ name, claim }: Claimant, limitMib: number): Problem => ({
  code: "never_fits",
  message: `${name} needs ${describeClaim(claim)}, and the built-in GPU may use at most ${formatMib(limitMib)} of the host's memory.`,
  hint: "Ask for less, or raise its GTT with the kernel's `ttm.pages_limit`.",
});

function neverFits(ledger: Ledger, waiter: Claimant, demand: Demand, devices: Device[]): Problem {
  const capacityOf = (pool: PoolId) => ledger.get(pool)?.capacity ?? Infinity;
  const sharedPart = demand.options[0]?.find(({ pools }) => pools.includes(SHARED_MEMORY));
  if (Number(sharedPart?.share) > capacityOf(SHARED_MEMORY))
    return beyondSharedLimit(waiter, capacityOf(SHARED_MEMORY));
  const cards = devices.filter(({ uuid }) => ledger.has(uuid));
  const has = cards.map((card) => {
    const keptMib = isTask(waiter) ? (ledger.get(card.uuid)?.modelRoom ?? 0) : 0;
    const kept = keptMib > 0 ? " beside its `gpus.modelRoom`" : "";
    return `${formatMib(Math.max(0, capacityOf(card.uuid) - keptMib))} on ${labelOf(card)}${kept}`;
  });
  if (capacityOf(MEMORY) !== Infinity) has.push(`${formatMib(capacityOf(MEMORY))} of host memory`);
  if (capacityOf(CPU) !== Infinity) has.push(plural(capacityOf(CPU) / 100, "CPU"));
  const onHost = cards.length === 0 && waiter.claim.gpus !== 0;
  const isEstimate = demand.source === "estimated";
  const needs = isEstimate
    ? `is estimated to need ${describeClaim(claimFor(demand))}`
    : `needs ${describeClaim(waiter.claim)}`;
  const hint = () => {
    if (isEstimate) return "Lower its `context`, or set its `vram` if the estimate is too high.";
    if (onHost && typeof waiter.claim.vram === "number")
      return "On this machine, VRAM comes out of host memory. Ask for less, or raise `budget` in the config.";
    if (onHost || waiter.claim.gpus === 0) return "Ask for less, or raise `budget` in the config.";
    if (isTask(waiter) && cards.some(({ uuid }) => ledger.get(uuid)?.modelRoom))
      return "Ask for less, or lower `gpus.modelRoom` in the config.";
    return "Ask for less. The vram is the amount on each GPU. For a whole GPU, ask for one GPU and leave out vram.";
  };
  return {
    code: "never_fits",
    message:
      `${waiter.name} ${needs}, and this machine can lease at most ` +
      `${formatList(has) || "host memory"}${onHost ? `, and has no GPU${devices.length > 0 ? " memory apart from that" : ""}` : ""}.`,
    hint: hint(),
  };
}
