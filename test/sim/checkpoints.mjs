// NVIDIA's checkpoint calls, and the caller that makes them for the daemon. A restore with too little VRAM is final.

/** For each call that changes a process: the state that it needs, and the one that it leaves. */
const STEPS = {
  lock: ["running", "locked"],
  checkpoint: ["locked", "checkpointed"],
  restore: ["checkpointed", "running"],
  unlock: ["locked", "running"],
};
const TIMEOUT_MS = 60_000;

export class Checkpoints {
  parks = 0;

  constructor(sim) {
    this.sim = sim;
  }

  /** A call goes on after its daemon's death, and the next daemon's first call waits for it. */
  call(daemon, process, call, onResult) {
    const { chance, faults, timeline } = this.sim;
    if (process.isInCall) return daemon.after(100, () => this.call(daemon, process, call, onResult));
    if (!process.alive) return onResult({ state: "running", failure: "it is gone" });
    if (process.frozen)
      return onResult({ state: call === "lock" ? "running" : "unreachable", failure: "it is frozen" });
    const fault = faults.ofCall();
    process.isInCall = true;
    timeline.after(fault === "hangs" ? TIMEOUT_MS : chance.delay(8000), () => {
      process.isInCall = false;
      const failure = process.alive ? this.make(process, call, fault) : "it is gone";
      if (!daemon.alive) this.abandon(process);
      const state = !process.alive ? "running" : process.isRuined ? "lost" : process.cuda;
      onResult({ state, failure, mayBeDamaged: fault !== undefined });
    });
  }

  /** A caller whose daemon has died unlocks what it has only locked, unless it was killed too. */
  abandon(process) {
    if (process.cuda === "locked" && !process.isInCall && this.sim.chance.odds(0.7)) process.cuda = "running";
  }

  /** Returns why the call failed, if it did. */
  make(process, call, fault) {
    const { chance, hardware } = this.sim;
    if (fault === "kills") hardware.exit(process, 139);
    if (fault === "hangs" ? chance.odds(0.5) : fault && (call === "restore" || call === "unlock"))
      process.isRuined = true;
    if (fault || process.isRuined) return "the call failed";
    if (process.cuda !== STEPS[call]?.[0]) return undefined;
    if (call === "restore" && !this.restore(process)) return "it ran out of memory";
    if (call === "checkpoint") this.checkpoint(process);
    process.cuda = STEPS[call][1];
    return undefined;
  }

  checkpoint(process) {
    const { faults, hardware } = this.sim;
    const nap = ++process.naps;
    this.parks += 1;
    process.copy = new Map(process.uses);
    // The card may be slow to show that the memory has gone.
    this.sim.timeline.after(faults.releaseDelayMs(), () => {
      if (process.copy && nap === process.naps) process.uses.clear();
      hardware.forgetIfOver(process);
    });
  }

  restore(process) {
    const { hardware, promises } = this.sim;
    for (const [uuid, mib] of process.copy) {
      if (hardware.take(process, uuid, mib - (process.uses.get(uuid) ?? 0))) continue;
      promises.onFailedRestore(process);
      process.isRuined = true;
      return false;
    }
    process.copy = undefined;
    return true;
  }
}
