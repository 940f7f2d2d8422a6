// A past for a four-card lab, written into the database of a daemon that is down. None of it ever ran.
import { Store } from "../../src/store/store.js";
import { uuidOf } from "./desk.js";

const HOUR_MS = 3_600_000;
const CARD_MIB = 24 * 1024 - 356;

/** The card; hours ago, from and to; who; GiB leased; GiB used and percent busy, by how far along it is. */
const DAY = [
  [0, 24, 0, ["model", "speech"], 3, () => [2.4, 2]],
  [0, 24, 19.5, ["model", "chat-27b"], 17, (at) => [16, at % 0.2 < 0.1 ? 55 : 10]],
  [0, 18.5, 10.5, ["job", "distill", "bo", "speech"], 18, () => [16.5, 96]],
  [0, 8.5, 6, ["model", "chat-27b"], 17, () => [16, 45]],
  [0, 6, 4.5, ["model", "coder-14b"], 11, () => [10.2, 60]],
  [0, 4.5, 0, ["model", "chat-27b"], 17, (at) => [16, at % 0.25 < 0.15 ? 62 : 15]],
  [1, 24, 13, ["job", "pretrain-small", "ana", "vision"], 23.6, () => [21.5, 98]],
  [1, 12.7, 0, ["job", "finetune", "ana", "vision"], 23.6, (at) => [at < 0.04 ? 9 : 19.8, 97]],
  [2, 22.5, 7.5, ["session", "notebook", "bo", "speech"], 23.6, (at) => (at < 0.13 ? [12, 58] : [2.2, 0])],
  [2, 5.5, 0, ["session", "notebook", "bo", "speech"], 12, (at) => (at < 0.5 ? [7, 40] : [4, 3])],
  [2, 2, 0, ["reservation", "demo", "cy"], 6, () => [0, 0]],
  ...[23.5, 21.4, 19.3, 17.2, 15.1, 13].flatMap((from, nth) =>
    [0, 1].map((lane) => [
      3,
      from,
      from - 2,
      ["job", `sweep[${2 * nth + lane + 1}]`, "cy", "vision"],
      10,
      () => [6.5 + ((nth + lane) % 3), 44],
    ]),
  ),
  [3, 7, 0, ["job", "embed-corpus", "cy", "search"], 8, (at) => [3 + 4 * Math.min(1, 3 * at), 71]],
];

/** `hours` keeps only the end of the day, as if the records began then. */
export function writeDay(home, hours = 24) {
  const now = Date.now();
  const spans = [];
  for (let ago = hours; ago > 0; ago -= 0.125) {
    const time = {
      id: null,
      cardMib: CARD_MIB,
      startAt: now - ago * HOUR_MS,
      endAt: now - (ago - 0.125) * HOUR_MS,
    };
    const busy = [0, 0, 0, 0];
    for (const [
      nth,
      [card, from, to, [kind, name, owner = "hotdesk", project = null], leased, use],
    ] of DAY.entries()) {
      if (ago > from || ago <= to) continue;
      const [used, percent] = use((from - ago) / (from - to));
      busy[card] += percent;
      const sizes = { leasedMib: leased * 1024, usedMib: used * 1024, busyPercent: percent };
      spans.push({
        ...time,
        ...sizes,
        device: uuidOf(card),
        workload: 900_000 + nth,
        kind,
        name,
        owner,
        project,
      });
    }
    const nobody = { workload: null, kind: null, name: null, owner: null, project: null, leasedMib: 0 };
    if (ago <= 3)
      spans.push({
        ...time,
        ...nobody,
        device: uuidOf(3),
        isForeign: true,
        owner: "sam",
        usedMib: 5120,
        busyPercent: 12,
      });
    for (const [card, percent] of busy.entries())
      spans.push({
        ...time,
        ...nobody,
        device: uuidOf(card),
        usedMib: card === 3 && ago <= 3 ? 5120 : 0,
        busyPercent: Math.min(100, percent),
      });
  }
  const store = new Store(home);
  store.spans.save(spans);
  store.close();
}

/** Ended jobs, the newest last. Each seventh has failed. */
export function writeHistory(home, count, owners = ["root"]) {
  const store = new Store(home);
  const workloads = Array.from({ length: count }, (_, nth) => {
    const endedAt = Date.now() - (count - nth) * 600_000;
    const hasFailed = nth % 7 === 6;
    return {
      id: nth + 1,
      kind: "job",
      name: `sweep[${nth + 1}]`,
      owner: owners[nth % owners.length],
      project: "vision",
      priority: 0,
      state: "ended",
      task: { submission: 0 },
      recovery: null,
      attempts: 1,
      message: "It is made up.",
      claim: { gpus: 1, vram: 10_240, selectors: [], memoryMib: 1024, centiCpus: 100 },
      lease: {
        portions: [{ pool: uuidOf(0), amount: 10_240 }],
        devices: [uuidOf(0)],
        peak: { [uuidOf(0)]: 6000 + (nth % 9) * 400 },
      },
      reason: hasFailed ? "failed" : "completed",
      exitCode: Number(hasFailed),
      createdAt: endedAt - 900_000,
      startedAt: endedAt - 400_000 - (nth % 5) * 31_000,
      endedAt,
    };
  });
  store.commit({ workloads, submissions: [], attempts: [], released: [], sizes: new Map(), events: [] });
  store.close();
}
