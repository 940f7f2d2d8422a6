const EPOCH_MS = 1e9;

/** Made-up time. What is due at the same moment happens in the order that it was planned. */
export class Timeline {
  elapsedMs = 0;
  /** The core's clock is set anew by each boot, from the wall clock, which may have been moved. */
  bootOffsetMs = EPOCH_MS;
  wallOffsetMs = 0;
  /** The latest first. */
  planned = [];

  get nowMs() {
    return this.elapsedMs + this.bootOffsetMs;
  }

  after(delayMs, action) {
    const entry = { atMs: this.elapsedMs + Math.max(0, delayMs), action };
    const before = this.planned.findLastIndex(({ atMs }) => atMs > entry.atMs);
    this.planned.splice(before + 1, 0, entry);
    return entry;
  }

  cancel(entry) {
    const at = this.planned.indexOf(entry);
    if (at >= 0) this.planned.splice(at, 1);
  }

  /** Returns whether `isDone` came true within `limitMs`. */
  runUntil(isDone, limitMs) {
    const endMs = this.elapsedMs + limitMs;
    while (!isDone()) {
      if (!(this.planned.at(-1)?.atMs <= endMs)) return false;
      const { atMs, action } = this.planned.pop();
      this.elapsedMs = atMs;
      action();
    }
    return true;
  }

  setWallClock(errorMs) {
    this.wallOffsetMs = EPOCH_MS + errorMs - this.bootOffsetMs;
  }

  reboot() {
    this.bootOffsetMs += this.wallOffsetMs;
    this.wallOffsetMs = 0;
  }
}
