// What the stand-in NVML answers: for each question, its status and then its values. It reads from the machine:
//   driver: { version, initStatus, initMs, hang: gate, crash }
//   a card: { status, handleStatus, computeMode, xids: [...], utilization, busy: { pid: percent } }
//   an allocation: { list: "Graphics" | "MPSCompute" }; a slice: { instance }
import { setTimeout as sleep } from "node:timers/promises";
import { isAlive, RESERVED_MIB } from "../cards.mjs";

const [NOT_SUPPORTED, NOT_FOUND, TIMEOUT] = [3, 6, 10];
const MIB = 2 ** 20;
const COMPUTE_MODES = { Default: 0, Prohibited: 2, Exclusive_Process: 3 };
const UNKNOWN_BYTES = 2n ** 64n - 1n;

/** The answers for one process. A handle is 100 times one more than its card's index, plus one more than its slice's. */
export function nvmlSession(cards, pid) {
  /** By handle: how many of its Xid errors are from before it was watched, or have been taken. */
  const watched = new Map();
  const cardOf = (handle) => cards.machine.gpus[Math.floor(handle / 100) - 1];
  const ofDevice =
    (answer) =>
    (handle, ...rest) => {
      const card = cardOf(handle);
      const slice = card.slices?.[(handle % 100) - 1];
      return card.status ? [card.status] : answer({ card, slice, device: slice ?? card, handle }, ...rest);
    };
  return {
    async init() {
      const { initStatus = 0, initMs = 0 } = cards.machine.driver ?? {};
      cards.record({ event: "nvml", pid });
      await sleep(initMs);
      return [initStatus];
    },
    async count() {
      const { driver: { hang, crash } = {}, gpus } = cards.machine;
      if (hang) await cards.untilOpen(hang, () => isAlive(pid));
      return [0, crash ? "crash" : gpus.length];
    },
    version: () => [0, cards.machine.driver?.version ?? "580.65.06"],
    v3EntrySize: () => [0, /^535\.[4-8]\d\./.test(cards.machine.driver?.version) ? 32 : 24],
    processName: (of) => [0, cards.allocations().find((one) => one.pid === of)?.name ?? ""],
    card: (index) => [cards.machine.gpus[index].handleStatus ?? 0, 100 * (index + 1)],
    slice: ofDevice(({ card, handle }, index) =>
      card.slices[index] ? [0, handle + index + 1] : [NOT_FOUND],
    ),
    uuid: ofDevice(({ device }) => [0, device.uuid]),
    name: ofDevice(({ card, slice }) => [0, slice ? `${card.name} MIG ${slice.profile}` : card.name]),
    bus: ofDevice(({ handle }) => [0, `00000000:0${handle / 100 - 1}:00.0`]),
    power: ofDevice(() => [0, 71_400]),
    temperature: ofDevice(() => [0, 48]),
    computeMode: ofDevice(({ card }) => [0, COMPUTE_MODES[card.computeMode ?? "Default"]]),
    migMode: ofDevice(({ card }) => (card.slices ? [0, 1] : [NOT_SUPPORTED])),
    gpuInstance: ofDevice(({ slice, handle }) => [0, slice.instance ?? handle]),
    utilization: ofDevice(({ card }) => (card.slices ? [NOT_SUPPORTED] : [0, card.utilization ?? 0])),
    memory: ofDevice(({ card, slice, device }) => {
      if (card.unified) return [NOT_SUPPORTED];
      const sharers = slice?.instance
        ? card.slices.filter(({ instance }) => instance === slice.instance)
        : [device];
      const usedMib = sharers.reduce((total, { uuid }) => total + cards.usedMib(uuid), 0);
      const reservedMib = slice ? 0 : RESERVED_MIB;
      return [
        0,
        ...[device.totalMib, Math.max(0, device.totalMib - reservedMib - usedMib), reservedMib].map(
          (mib) => mib * MIB,
        ),
      ];
    }),
    processes: ofDevice(({ device }, wanted) => {
      const { hideProcesses, hideProcessSizes } = cards.machine;
      const byPid = new Map();
      for (const { uuid, pid: of, mib, list = "Compute" } of hideProcesses ? [] : cards.allocations())
        if (uuid === device.uuid && of && mib && list.split(" ").includes(wanted))
          byPid.set(of, (byPid.get(of) ?? 0) + mib * MIB);
      return [
        0,
        byPid.size,
        ...[...byPid].flatMap(([of, bytes]) => [of, hideProcessSizes ? UNKNOWN_BYTES : bytes]),
      ];
    }),
    samples: ofDevice(({ card }, sinceMicroseconds) => {
      // The last sample is a second old.
      const busy = sinceMicroseconds < (Date.now() - 1000) * 1000 ? Object.entries(card.busy ?? {}) : [];
      return busy.length > 0 ? [0, busy.length, ...busy.flat()] : [NOT_FOUND];
    }),
    watch: ofDevice(({ card, handle }, types) => {
      if (types & 8) watched.set(handle, card.xids?.length ?? 0);
      return [0];
    }),
    event() {
      const [handle, taken] = [...watched].find(([one, count]) => cardOf(one).xids?.length > count) ?? [];
      if (!handle) return [TIMEOUT];
      watched.set(handle, taken + 1);
      return [0, handle, cardOf(handle).xids[taken]];
    },
  };
}
