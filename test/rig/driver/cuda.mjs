// What the stand-in CUDA answers. It is as unforgiving as the real driver is reported to be, and worse where nothing is known:
//   - A process blocks at its next CUDA call while it is locked or checkpointed, and a call into a frozen process blocks.
//   - A restore with too little VRAM is final, and so is the checkpoint of managed memory.
//   - A process is ruined by two calls at once, by a caller of another user, by a caller that dies during a copy, and by
//     being checkpointed while no other process has CUDA started.
// It reads from the machine:
//   cuda: { initStatus, statuses: { step: status }, landsOn: index, keepsMemory, corrupts, freeAfter: gate,
//           hang: gate, hangAt: step, fillsCopy }
import { readFileSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { isAlive } from "../cards.mjs";

const [OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE, OPERATING_SYSTEM, ILLEGAL_STATE] = [2, 3, 100, 304, 401];
const CONTEXT_MIB = 300;
const STATES = ["running", "locked", "checkpointed"];

/** For each step of a checkpoint: the state that it needs, and the one that it leaves. */
const STEPS = {
  lock: ["running", "locked"],
  checkpoint: ["locked", "checkpointed"],
  restore: ["checkpointed", "locked"],
  unlock: ["locked", "running"],
};

const isStopped = (pid) => isAlive(pid) && /\) T /.test(readFileSync(`/proc/${pid}/stat`, "latin1"));
const uidOf = (pid) => statSync(`/proc/${pid}`, { throwIfNoEntry: false })?.uid;

async function waitWhile(condition) {
  while (condition()) await sleep(10);
}

export class CudaDriver {
  /** By pid: every process that has a context. */
  targets = new Map();
  /** The pids that have called cuInit. */
  started = new Set();

  constructor(cards) {
    this.cards = cards;
  }

  get habits() {
    return this.cards.machine.cuda ?? {};
  }

  ruin(target, cause) {
    target.isRuined = true;
    this.cards.record({ event: "ruined", pid: target.pid, cause });
  }

  noteExit(pid) {
    this.started.delete(pid);
    this.targets.delete(pid);
    const isKept = [...this.started].some((other) => !this.targets.has(other));
    for (const target of this.targets.values())
      if (target.state === "checkpointed" && !isKept) target.wasLeftAlone = true;
  }

  take(pid, device, mib) {
    try {
      this.cards.allocate(device, mib, { pid, name: "node", freeAfter: this.habits.freeAfter });
      return true;
    } catch {
      return false;
    }
  }

  /** Has the target's own thread map this much, and waits for that. */
  async resizeCopy(target, mib) {
    if (!this.habits.fillsCopy) return;
    await waitWhile(() => !target.onCopy && isAlive(target.pid));
    const { onCopy } = target;
    target.onCopy = undefined;
    onCopy?.([0, mib * 2 ** 20]);
    await waitWhile(() => !target.onCopy && isAlive(target.pid));
  }

  async reach(caller, pid) {
    if (isStopped(pid)) this.cards.record({ event: "call into a frozen process", pid });
    await waitWhile(() => isStopped(pid) && isAlive(caller));
    const target = this.targets.get(pid);
    if (!isAlive(pid)) return OPERATING_SYSTEM;
    if (target && uidOf(caller) !== uidOf(pid)) this.ruin(target, "a caller of another user");
    if (target?.caller && isAlive(target.caller)) this.ruin(target, "two calls at once");
    return target ? 0 : NOT_INITIALIZED;
  }

  async step(caller, pid, step) {
    const status = await this.reach(caller, pid);
    const { cards, habits } = this;
    const target = this.targets.get(pid) ?? {};
    cards.record({ event: "checkpoint", step, pid: caller, target: pid, uid: uidOf(caller) });
    target.caller = caller;
    if (habits.hang && (habits.hangAt ?? step) === step)
      await cards.untilOpen(habits.hang, () => isAlive(caller));
    try {
      if (isAlive(caller)) return status || (await this.make(target, step));
      if (isAlive(pid) && (step === "checkpoint" || step === "restore")) target.isRuined = true;
      return OPERATING_SYSTEM;
    } finally {
      if (target.caller === caller) target.caller = undefined;
    }
  }

  async make(target, step) {
    const { statuses = {}, keepsMemory } = this.habits;
    const { pid, held } = target;
    if (target.state !== STEPS[step][0]) return ILLEGAL_STATE;
    if (step === "restore" && target.wasLeftAlone) this.ruin(target, "no process kept CUDA started");
    if (step === "checkpoint" && target.hasManaged) this.ruin(target, "managed memory");
    if (target.isRuined) return OPERATING_SYSTEM;
    target.isRuined = step === "restore" && statuses.restore !== undefined;
    if (statuses[step]) return statuses[step];
    if (step === "checkpoint") {
      await this.resizeCopy(
        target,
        held.reduce((total, { mib }) => total + mib, 0),
      );
      if (!keepsMemory) this.cards.free(pid);
    }
    if (step === "restore") {
      if (!keepsMemory && !held.every(({ device, mib }) => this.take(pid, device, mib))) {
        this.ruin(target, "a restore with too little VRAM");
        return OUT_OF_MEMORY;
      }
      target.wasRestored = true;
      await this.resizeCopy(target, 0);
    }
    target.state = STEPS[step][1];
    return isAlive(pid) ? 0 : OPERATING_SYSTEM;
  }

  /** The answers for one thread of a process. */
  session(pid) {
    const { cards } = this;
    const self = () => this.targets.get(pid);
    const whenRunning =
      (answer) =>
      async (...values) => {
        await waitWhile(() => (self()?.state ?? "running") !== "running" && isAlive(pid));
        return answer(...values);
      };
    let visible = [];
    const allocate = (device, mib) => {
      self().held.push({ device, mib });
      return [this.take(pid, device, mib) ? 0 : OUT_OF_MEMORY];
    };
    return {
      cuInit: (list = "") => {
        const { initStatus = 0, landsOn } = this.habits;
        this.started.add(pid);
        cards.record({ event: "cuInit", pid });
        visible = cards.visible(list === "all" ? undefined : `${landsOn ?? list}`);
        return [initStatus || (visible.length > 0 ? 0 : NO_DEVICE)];
      },
      cuCount: () => [0, visible.length],
      cuUuid: (device) => [0, ...Buffer.from(visible[device].uuid.replaceAll(/^(GPU|MIG)-|-/g, ""), "hex")],
      cuContext: (device) => {
        this.targets.set(pid, { pid, state: "running", held: [] });
        return allocate(visible[device], CONTEXT_MIB);
      },
      cuAllocate: whenRunning((device, bytes) => allocate(visible[device], bytes / 2 ** 20)),
      cuManaged: () => Object.assign(self(), { hasManaged: true }) && [0],
      cuRun: whenRunning(() => [0]),
      cuRead: whenRunning(() => {
        const flips = self().wasRestored && this.habits.corrupts;
        self().wasRestored = false;
        return [0, flips ? 1 : 0];
      }),
      cuAwaitCopy: () => new Promise((onCopy) => Object.assign(self(), { onCopy })),
      cuState: async (of) => [await this.reach(pid, of), STATES.indexOf(this.targets.get(of)?.state)],
      cuStep: async (of, step) => [await this.step(pid, of, step)],
    };
  }
}
