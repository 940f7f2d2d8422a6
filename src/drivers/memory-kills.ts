import { nowMs } from "../system/time.js";

/** A program whose worker was killed takes a while to notice and give up. After this it has got over it. */
const AFTERMATH_MS = 60_000;

/** The kernel's kills for memory in one attempt, as far as they could explain its end. */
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
