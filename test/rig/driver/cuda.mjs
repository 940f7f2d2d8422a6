// What the stand-in CUDA answers. It reads from the machine:
//   cuda: { initStatus, statuses: { step: status }, landsOn: index, keepsMemory, corrupts, freeAfter: gate, hang: gate }
import { isAlive } from "../cards.mjs";

const [OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE, ILLEGAL_STATE] = [2, 3, 100, 401];
const CONTEXT_MIB = 300;

/** For each step of a checkpoint: the state that it needs, and the one that it leaves. */
const STEPS = {
  lock: ["running", "locked"],
  checkpoint: ["locked", "checkpointed"],
  restore: ["checkpointed", "locked"],
  unlock: ["locked", "running"],
};

/** The answers for one process. `targets` has, by pid, every process that has a context. */
export function cudaSession(cards, pid, targets) {
  const habits = () => cards.machine.cuda ?? {};
  const self = { state: "running", held: [] };
  let visible = [];
  const take = (of, device, mib) => {
    try {
      cards.allocate(device, mib, { pid: of, name: "node", freeAfter: habits().freeAfter });
      return true;
    } catch {
      return false;
    }
  };
  const allocate = (device, mib) => {
    self.held.push({ device, mib });
    return [take(pid, device, mib) ? 0 : OUT_OF_MEMORY];
  };
  return {
    cuInit(list = "") {
      const { initStatus = 0, landsOn } = habits();
      visible = cards.visible(list === "all" ? undefined : `${landsOn ?? list}`);
      return [initStatus || (visible.length > 0 ? 0 : NO_DEVICE)];
    },
    cuCount: () => [0, visible.length],
    cuUuid: (device) => [0, ...Buffer.from(visible[device].uuid.replaceAll(/^(GPU|MIG)-|-/g, ""), "hex")],
    cuContext(device) {
      targets.set(pid, self);
      return allocate(visible[device], CONTEXT_MIB);
    },
    cuAllocate: (device, bytes) => allocate(visible[device], bytes / 2 ** 20),
    cuRead() {
      const flips = self.wasRestored && habits().corrupts;
      self.wasRestored = false;
      return [self.state === "running" ? 0 : ILLEGAL_STATE, flips ? 1 : 0];
    },
    async cuStep(of, step) {
      const { statuses = {}, keepsMemory, hang } = habits();
      const target = targets.get(of);
      cards.record({ event: "checkpoint", step, pid, target: of });
      if (hang) await cards.untilOpen(hang, () => isAlive(pid));
      if (!target) return [NOT_INITIALIZED];
      if (statuses[step] || target.state !== STEPS[step][0]) return [statuses[step] ?? ILLEGAL_STATE];
      target.state = STEPS[step][1];
      target.wasRestored ||= step === "restore";
      if (step === "checkpoint" && !keepsMemory) cards.free(of);
      const isBack =
        step !== "restore" || keepsMemory || target.held.every(({ device, mib }) => take(of, device, mib));
      return [isBack ? 0 : OUT_OF_MEMORY];
    },
  };
}
