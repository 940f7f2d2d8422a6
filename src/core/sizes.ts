/** Learns the size of a model that states none. */
import { isCard, MEMORY, type Portion } from "./claim.js";
import { hasCompany } from "./company.js";
import { NOISE_MIB } from "./foreign.js";
import { hasReached, readBeforeDeciding } from "./gauges.js";
import { isReadable } from "./hardware.js";
import { sum } from "./numbers.js";
import { gaugesOf } from "./queue.js";
import { type LearnedSize, type Model, modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import type { Holder, Workload } from "./workload.js";

/** An engine that fills this much of a whole card has probably sized itself to what was free. */
const SELF_SIZED = 0.85;

/** What a process can take of a card before it has loaded anything. */
const BARE_CONTEXT_MIB = 600;

const keyOf = ({ spec, weights }: Model): string => `${spec.fingerprint}/${weights.stamp}`;

export function learnedSizeOf(
  state: State,
  workload: Pick<Workload, "kind" | "name">,
): LearnedSize | undefined {
  const model = modelOf(state, workload);
  const size = model && state.sizes.get(workload.name);
  return model && size?.key === keyOf(model) && (model.spec.claim.vram === null || size.overrules)
    ? size
    : undefined;
}

/** What the readings so far say of its size, if they say anything. */
function peakOf(state: State, model: Model, { lease }: Holder): LearnedSize | undefined {
  const { service } = lease;
  if (!service || !lease.readyMark || !hasReached(state.gauges, lease.readyMark) || lease.bestEffort)
    return undefined;
  const held = lease.portions.filter(({ pool }) => isCard(pool));
  const devices = state.devices.filter(({ uuid }) => lease.devices.includes(uuid));
  if (!devices.every(isReadable) || held.some(({ pool }) => !lease.peak.has(pool))) return undefined;

  const earlier = learnedSizeOf(state, { kind: "model", name: model.spec.name });
  const cards = { ...earlier?.cards };
  const { claim, sizesItself } = model.spec;
  // What it was held to says nothing of what it needs.
  if (sizesItself && held.some(({ whole }) => !whole)) return undefined;
  const fullFrom = sizesItself && claim.vram === null ? 0 : SELF_SIZED;
  const watched = claim.gpus === "every" ? Object.keys(cards) : [];
  for (const pool of new Set([...held.map((portion) => portion.pool), ...watched])) {
    const before = cards[pool] ?? (typeof claim.vram === "number" ? claim.vram : 0);
    const peakMib = lease.peak.get(pool) ?? 0;
    const filled = held.some(
      (p) => p.pool === pool && p.whole && peakMib > Math.max(NOISE_MIB, p.amount * fullFrom),
    );
    cards[pool] =
      filled || before === "whole" ? "whole" : Math.max(before, peakMib > NOISE_MIB ? peakMib : 0);
  }
  const onGpu = devices.some(({ uuid }) => (lease.peak.get(uuid) ?? 0) > NOISE_MIB);
  // Little on the card so far may only mean that it loads its weights on first use.
  const takenMib = sum(devices, ({ uuid }) => lease.peak.get(uuid) ?? 0);
  const loadedMib = Math.max(BARE_CONTEXT_MIB, model.weights.mappedMib / 2);
  if (held.length > 0 && takenMib < loadedMib && !service.served && !isWantedBeside(state, model))
    return undefined;
  const memoryMib = (lease.peak.get(MEMORY) ?? 0) + (onGpu ? 0 : model.weights.mappedMib);
  if (held.length === 0 && !lease.peak.get(MEMORY)) return undefined;
  const size = { key: keyOf(model), cards, memoryMib: Math.max(memoryMib, earlier?.memoryMib ?? 0) };
  return claim.vram === null ? size : { ...size, overrules: true };
}

/** Something is meant to run beside it, and would wait for ever if no request came first. */
const isWantedBeside = (state: State, { spec: { name } }: Model): boolean =>
  hasCompany(state, name) || state.lanes.heads().some(({ task }) => task?.needs.includes(name));

export function learn(step: Step, holder: Holder): LearnedSize | undefined {
  const { state } = step;
  const model = modelOf(state, holder);
  // After a config edit, the holder is no longer the command that the model now describes.
  if (!model || holder.claim !== model.spec.claim || holder.lease.slumber) return undefined;
  if (holder.claim.vram !== null && holder.lease.provisional !== "retry" && !learnedSizeOf(state, holder))
    return undefined;
  const size = peakOf(state, model, holder);
  if (size && JSON.stringify(size) !== JSON.stringify(state.sizes.get(holder.name))) {
    state.sizes.set(holder.name, size);
    step.changes.sizes.set(holder.name, size);
  }
  return size;
}

/** When a model with no sure size first falls idle, it is read, and its lease shrinks to what it took. */
export function settleSize(step: Step, holder: Holder): void {
  const { lease } = holder;
  const { service } = lease;
  if (!service || holder.state !== "running") return;
  if (!lease.unsized && !lease.provisional) {
    learn(step, holder);
    return;
  }
  if (!service.sizeMark && service.inFlight === 0)
    service.sizeMark = readBeforeDeciding(step, gaugesOf(holder.claim));
  const size = service.sizeMark && hasReached(step.state.gauges, service.sizeMark) && learn(step, holder);
  if (!size) return;

  // Beside cards, an estimate of host memory stands for weights that no measurement shows.
  const isShrunk = ({ pool }: Portion) => isCard(pool) || !lease.portions.some((one) => isCard(one.pool));
  const portions: Portion[] = lease.portions.map((portion) => {
    const amount = portion.pool === MEMORY ? size.memoryMib : size.cards[portion.pool];
    if (!(portion.whole || (lease.provisional && isShrunk(portion))) || typeof amount !== "number")
      return portion;
    return { ...portion, amount: Math.min(amount, portion.amount), whole: false };
  });
  lease.portions = portions.filter(({ amount }) => amount > 0);
  if (holder.claim.gpus === "every") lease.devices = lease.devices.filter((uuid) => size.cards[uuid] !== 0);
  lease.unsized = false;
  delete lease.provisional;
  step.save(holder);
}
