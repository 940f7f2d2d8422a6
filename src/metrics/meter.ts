/** Turns the ledger, as it is after each turn, into spans. It has no clock and no timer of its own. */
import { amountOf, countedOn, ledgerOf, MEMORY, managedDevices, type State } from "../core/index.js";
import type { Span } from "../store/spans.js";

/** A span ends when its use has moved this far from its mean, unless it is younger than `LEAST_MS`. */
const MOVED = { ofCard: 0.04, busyPercent: 15 };
const [LEAST_MS, MOST_MS] = [2 * 60_000, 60 * 60_000];
/** Bounds the spans that wait for a disk that cannot be written. */
const MAX_UNSAVED = 100_000;

type Sample = Omit<Span, "id" | "startAt" | "endAt">;

interface OpenSpan {
  span: Span;
  /** In force since `atMs`. */
  sample: Sample;
  atMs: number;
}

function samplesOf(state: State, defaultOwner: string): Map<string, Sample> {
  const samples = new Map<string, Sample>();
  const devices = managedDevices(state);
  const ledger = devices.length > 0 ? ledgerOf(state) : undefined;
  for (const { uuid: device, unified, totalMib, utilizationPercent } of devices) {
    const pool = unified ? MEMORY : device;
    const account = ledger?.get(pool);
    const cardMib = Number.isFinite(account?.capacity)
      ? account?.capacity
      : (totalMib ?? state.host?.totalMib);
    if (!cardMib) continue;
    const nobody = { workload: null, kind: null, name: null, owner: null, project: null, leasedMib: 0 };
    const card = { device, cardMib };
    if (account)
      samples.set(device, { ...card, ...nobody, usedMib: account.foreign, busyPercent: utilizationPercent });
    for (const { id, kind, name, owner, project, lease } of state.holders) {
      if ((unified && !lease.devices.includes(device)) || countedOn(lease, pool) === 0) continue;
      const holder = { workload: id, kind, name, owner: owner ?? defaultOwner, project };
      const amounts = { leasedMib: amountOf(lease.portions, pool), usedMib: lease.measured.get(pool) ?? 0 };
      samples.set(`${device} ${lease.token}`, { ...card, ...holder, ...amounts, busyPercent: null });
    }
  }
  return samples;
}

/** Brings a span's end and means up to `nowMs`. */
function grow(open: OpenSpan, nowMs: number): void {
  const { span, sample } = open;
  const addedMs = nowMs - open.atMs;
  if (addedMs <= 0) return;
  const weight = addedMs / (span.endAt - span.startAt + addedMs);
  span.usedMib += (sample.usedMib - span.usedMib) * weight;
  if (span.busyPercent !== null) span.busyPercent += ((sample.busyPercent ?? 0) - span.busyPercent) * weight;
  span.endAt += addedMs;
  open.atMs = nowMs;
}

function continues(span: Span, next: Sample | undefined): next is Sample {
  const ageMs = span.endAt - span.startAt;
  if (next?.leasedMib !== span.leasedMib || ageMs >= MOST_MS) return false;
  const hasMoved =
    Math.abs(next.usedMib - span.usedMib) > MOVED.ofCard * span.cardMib ||
    Math.abs((next.busyPercent ?? 0) - (span.busyPercent ?? 0)) > MOVED.busyPercent;
  return !hasMoved || ageMs < LEAST_MS;
}

export class Meter {
  private readonly open = new Map<string, OpenSpan>();
  private closed: Span[] = [];

  note(state: State, defaultOwner: string, nowMs: number, wallOffsetMs: number): void {
    const samples = samplesOf(state, defaultOwner);
    for (const [key, open] of this.open) {
      grow(open, nowMs);
      const next = samples.get(key);
      if (continues(open.span, next)) open.sample = next;
      else {
        this.open.delete(key);
        if (this.closed.length < MAX_UNSAVED) this.closed.push(open.span);
      }
    }
    const at = nowMs + wallOffsetMs;
    for (const [key, sample] of samples) {
      if (!this.open.has(key))
        this.open.set(key, { span: { ...sample, id: null, startAt: at, endAt: at }, sample, atMs: nowMs });
    }
  }

  /** `save` returns the spans' IDs. If it throws, all are offered again the next time. */
  flush(save: (spans: Span[]) => number[]): void {
    const all = [...this.closed, ...[...this.open.values()].map(({ span }) => span)];
    const spans = all.filter(({ startAt, endAt }) => endAt > startAt);
    const ids = spans.length > 0 ? save(spans) : [];
    for (const [nth, span] of spans.entries()) span.id = ids[nth] ?? null;
    this.closed = [];
  }
}
