import { nowMs } from "../system/time.js";

/** A program whose worker was killed takes a while to give up. An older kill does not explain its exit. */
const AFTERMATH_MS = 60_000;

/** Tracks whether an attempt has had an OOM kill recently. */
export class MemoryKills {
  private count = 0;
  private roseAtMs = -Infinity;

  sample(count: number | undefined): void {
    if (count === undefined || count <= this.count) return;
    this.count = count;
    this.note();
  }

  note(): void {
    this.roseAtMs = nowMs();
  }

  get areRecent(): boolean {
    return nowMs() - this.roseAtMs < AFTERMATH_MS;
  }
}
