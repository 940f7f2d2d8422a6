import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

const CARD = { size: "24G", parkObstacle: null };
const GIB = 1024;

/** One card that can park, and a model that fits beside no job of these tests. */
const desk = ({ models, ...keys } = {}) =>
  machine({ gpus: [CARD], models: { chat: { vram: "16G" }, ...models }, ...keys });
const allJobs = (keys = {}) => desk({ ...keys, parking: { allJobs: true, ...keys.parking } });
const train = (box, keys = {}) => box.submit({ name: "train", vram: "20G", ...keys });
const command = (box, type, { id }) => box.send({ type, id });

describe("who is parked for a request", () => {
  test("a preemptible job, at once and as often as needed, and it is never launched again", () => {
    const box = desk();
    const job = train(box, { preemptible: true });
    for (let round = 0; round < 5; round++) {
      box.request("chat").finish();
      expect([box.stateOf("train"), box.leaseOf("train")["GPU-0"]]).toEqual(["parked", undefined]);
      box.advance("11m");
      expect(box.running()).toEqual(["train"]);
    }
    expect([job.workload.attempts, job.workload.task.preemptions]).toEqual([1, 0]);
  });

  test.for([
    ["an ordinary job", {}, {}, "running"],
    ["a job with --park", { park: true }, {}, "parked"],
    ["an ordinary job under allJobs", {}, { allJobs: true }, "parked"],
    ["a job with --no-park under allJobs", { park: false }, { allJobs: true }, "running"],
    ["a job with --park, with parking off", { park: true }, { enabled: false }, "running"],
  ])("%s", ([, flags, parking, state]) => {
    const box = desk({ parking });
    train(box, flags);
    box.request("chat");
    expect(box.stateOf("train")).toBe(state);
  });

  test("a failed rehearsal keeps allJobs off that card, but not --park", () => {
    for (const [park, state] of [
      [undefined, "running"],
      [true, "parked"],
    ]) {
      const box = allJobs({ gpus: [{ ...CARD, hasFailedRehearsal: true }] });
      train(box, { park });
      box.request("chat");
      expect(box.stateOf("train")).toBe(state);
      expect(box.why("train").message.includes("`parking.allJobs` does not apply")).toBe(!park);
    }
  });

  test("the 503 names allJobs only if that would have served the request", () => {
    const hints = [{}, { park: false }, { cannotPark: "it uses managed memory" }].map((keys) => {
      const box = desk();
      train(box, keys);
      const request = box.request("chat");
      box.advance("31s");
      return request.problem.hint.includes("parking.allJobs");
    });
    expect(hints).toEqual([true, false, false]);
  });

  test("only the smallest job that makes room is parked", () => {
    const box = allJobs({ models: { chat: { vram: "8G" } } });
    train(box, { vram: "13G" });
    train(box, { name: "small", vram: "7G" });
    box.request("chat");
    expect(box.running()).toEqual(["chat", "train"]);
  });

  test("a job of a higher priority has it parked once it has run for the grace, and one of its own never", () => {
    const box = allJobs();
    train(box);
    train(box, { name: "peer" });
    const urgent = train(box, { name: "urgent", priority: 1 });
    box.advance("299s");
    expect(box.running()).toEqual(["train"]);
    box.advance("2s");
    expect(box.running()).toEqual(["urgent"]);
    urgent.exit(0);
    box.advance("20m");
    expect(box.running()).toEqual(["train"]);
  });

  test("the model that it needs goes with it, and comes back with it", () => {
    const box = allJobs({ models: { judge: { vram: "10G" } } });
    train(box, { vram: "10G", needs: ["judge"] });
    box.request("chat").finish();
    expect(box.running()).toEqual(["chat"]);
    box.advance("61s");
    expect(box.running()).toEqual(["judge", "train"]);
  });

  test("it returns without a model that has left the config", () => {
    const box = allJobs({ models: { judge: { vram: "10G" } } });
    train(box, { vram: "10G", needs: ["judge"] });
    box.request("chat").finish();
    box.configure({});
    expect(box.running()).toEqual(["train"]);
  });
});

describe("what cannot be parked says why, and the old rule applies", () => {
  test.for([
    ["managed memory", {}, { cannotPark: "it uses managed memory" }, "it uses managed memory"],
    ["an old driver", { gpus: [{ size: "24G", parkObstacle: "that takes driver 570" }] }, {}, "driver 570"],
    ["another maker's card", { gpus: ["24G"] }, {}, "GPU 0 is not an NVIDIA GPU"],
    ["several cards", { gpus: [CARD, CARD] }, { gpus: 2 }, "several GPUs"],
    [
      "a card that lists no processes",
      { listsProcesses: false },
      {},
      "does not report memory use by process",
    ],
    ["no VRAM in use yet", {}, { takes: "0" }, "no process on its GPU yet"],
    [
      "too little host memory",
      { memory: "16G" },
      {},
      "its copy needs 22.8 GiB of host memory, and `budget.memory` leaves 14.4 GiB",
    ],
    [
      "too little of it with no budget",
      { memory: "16G", memoryBudget: "off" },
      {},
      "the machine can spare 15.5 GiB",
    ],
    ["maxMemory", { parking: { maxMemoryMib: 8 * GIB } }, {}, "`parking.maxMemory` leaves 8 GiB"],
  ])("%s", ([, keys, flags, cause]) => {
    const box = desk(keys);
    train(box, { preemptible: true, ...flags });
    expect(box.why("train").message).toContain(cause);
    box.request("chat");
    box.advance("299s");
    expect(box.running()).toEqual(["train"]);
    box.advance("2s");
    expect([box.running(), box.ended, box.calls]).toEqual([["chat"], ["train: evicted"], []]);
  });

  test("the waiter is told too", () => {
    const box = desk();
    train(box, { park: true, cannotPark: "it uses managed memory" });
    box.request("chat");
    expect(box.why("chat").message).toContain("train cannot be parked, as it uses managed memory.");
  });

  test("two copies that do not fit the host together are not begun", () => {
    const box = allJobs({ memory: "20G" });
    for (const name of ["one", "two"]) train(box, { name, vram: "10G" });
    box.request("chat");
    expect([box.running(), box.calls]).toEqual([["one", "two"], []]);
  });

  test("a preemptible job is ended if its host memory is needed, and a job with --park is left alone", () => {
    for (const [flags, ended] of [
      [{ preemptible: true }, ["train: evicted"]],
      [{ park: true }, []],
    ]) {
      const box = desk({ models: { chat: { vram: "16G", memory: "30G" } } });
      train(box, { memory: "32G", ...flags });
      box.request("chat");
      box.advance("301s");
      expect([box.ended, box.calls]).toEqual([ended, []]);
    }
  });
});

describe("the way off the card", () => {
  test("the copy is leased before the first call, and the room is handed on only once the card shows it", () => {
    const box = allJobs();
    const job = train(box, { memory: "2G", cpus: 4, calls: "1s", freesAfter: "3s" });
    const request = box.request("chat");
    expect([box.calls, box.leaseOf("train").memory]).toEqual([["train lock"], 2 * GIB + 22.5 * GIB + 256]);
    box.advance("4s");
    expect([box.calls.at(-1), request.state]).toEqual(["train checkpoint", "waiting"]);
    box.advance("2s");
    expect([request.state, Object.keys(box.leaseOf("train"))]).toEqual(["sent", ["memory"]]);
    request.finish();
    box.advance("2m");
    expect(box.leaseOf("train")).toEqual({ "GPU-0": 20 * GIB, memory: 2 * GIB, cpu: 400 });
    expect(job.workload.state).toBe("running");
  });

  test("what it allocates just before the lock is in the copy, and in the room for its restore", () => {
    const box = allJobs();
    train(box, { takes: "4G", calls: "1s" });
    box.request("chat");
    box.attempt("train").uses["GPU-0"] = 22 * GIB;
    box.advance("3s");
    expect(box.leaseOf("train").memory).toBe(22 * GIB * 1.125 + 256);
    box.addForeign("3G");
    box.stop("chat");
    box.advance("10m");
    expect(box.why("train")).toMatchObject({
      code: "parked",
      message: expect.stringContaining("Foreign use"),
    });
  });

  test("memory that stays on the card is not handed on, and the job goes back to work", () => {
    const box = allJobs();
    train(box, { freesAfter: "1h" });
    box.request("chat");
    box.advance("11s");
    expect([box.running(), box.warnings]).toEqual([
      ["train"],
      ["It was checkpointed, but 20 GiB stayed on its GPU."],
    ]);
  });

  test("after a failed checkpoint it is unlocked and runs on, and after three it is left alone", () => {
    const box = allJobs();
    train(box, { failing: { checkpoint: "locked" } });
    box.load("chat", "wait");
    expect(box.calls).toEqual(["train lock", "train checkpoint", "train unlock"]);
    box.advance("20m");
    expect([box.calls.length, box.running(), box.leaseOf("train").memory]).toEqual([9, ["train"], undefined]);
    expect(box.why("train").message).toContain("It cannot be parked, as its checkpoint failed.");
  });
});

describe("the way back", () => {
  test("it returns to the same card after a minute of quiet, ahead of jobs that have waited for hours", () => {
    const box = allJobs({ gpus: [CARD, CARD], models: { chat: { vram: "16G", device: ["1"] } } });
    const first = train(box, { name: "first", device: ["0"] });
    train(box, { project: "a" });
    train(box, { name: "older", project: "b", device: ["1"] });
    box.advance("3h");
    box.request("chat").finish();
    first.exit(0);
    box.advance("59s");
    expect(box.why("train").blockedBy).toEqual(["chat"]);
    box.advance("2s");
    expect([box.running(), box.leaseOf("train")["GPU-1"]]).toEqual([["train"], 20 * GIB]);
  });

  test("the wait is never longer than the grace", () => {
    const box = allJobs({ graceMs: 5000 });
    train(box);
    box.request("chat").finish();
    box.advance("6s");
    expect(box.running()).toEqual(["train"]);
  });

  test("no queued job takes the room of either of two parked ones", () => {
    const box = allJobs({ models: { chat: { vram: "14G" } } });
    for (const name of ["one", "two"]) train(box, { name, vram: "11G" });
    train(box, { name: "small", vram: "6G", preemptible: true });
    box.request("chat").finish();
    expect(box.running()).toEqual(["chat"]);
    box.advance("61s");
    expect(box.running()).toEqual(["one", "two"]);
  });

  test("foreign use that comes between the grant and the restore puts the restore off", () => {
    const box = allJobs();
    train(box, { calls: "1s" });
    box.use("chat");
    box.stop("chat");
    expect(box.calls.at(-1)).toBe("train inspect");
    const leave = box.addForeign("10G");
    box.advance("10m");
    expect([box.calls.at(-1), box.leaseOf("train")["GPU-0"]]).toEqual(["train inspect", undefined]);
    leave();
    box.advance("5s");
    expect(box.running()).toEqual(["train"]);
  });

  test("a job that had filled the card's headroom returns too", () => {
    const box = allJobs();
    train(box, { vram: undefined, gpus: 1, takes: `${24 * GIB - 410}M` });
    box.use("chat");
    box.advance("61s");
    expect(box.running()).toEqual(["train"]);
  });

  test("a waiter for its host memory does not keep it from returning", () => {
    const box = allJobs();
    const job = train(box, { memory: "20G" });
    command(box, "park", job);
    train(box, { name: "next", memory: "30G", priority: 1 });
    command(box, "unpark", job);
    expect(box.running()).toEqual(["train"]);
  });

  test("--time and --signal stand still while it is parked", () => {
    const box = desk();
    const job = train(box, { time: "10m", signal: "USR1@1m" });
    box.advance("5m");
    command(box, "park", job);
    box.advance("1h");
    command(box, "unpark", job);
    box.advance("239s");
    expect(box.signals).toEqual([]);
    box.advance("62s");
    expect([box.signals, job.workload.end.message]).toEqual([
      ["train SIGUSR1"],
      "train was stopped at its time limit of 10m.",
    ]);
  });
});

describe("hours of chat", () => {
  /** Sends a request of 5 s this long after each answer. Returns the job's share of four hours, and the loads in one. */
  function chat(gapSeconds) {
    const box = allJobs({ models: { chat: { vram: "16G", loads: "10s" } } });
    train(box, { calls: "3s" });
    const endMs = box.nowMs + 4 * 3_600_000;
    while (box.nowMs < endMs) {
      const request = box.request("chat");
      while (request.state === "waiting") box.advance("5s");
      box.advance("5s");
      request.finish();
      box.advance(`${gapSeconds}s`);
    }
    const { lease, parked } = box.live().find(({ name }) => name === "train");
    const parkedMs = lease.parking.totalMs + box.nowMs - (parked?.atMs ?? box.nowMs);
    return { share: 1 - parkedMs / (box.nowMs - lease.grantedAtMs), loads: (box.launches.length - 1) / 4 };
  }

  test.for([20, 75, 150, 315])(
    "a request every %i s neither starves the job nor makes it thrash",
    (gapSeconds) => {
      const { share, loads } = chat(gapSeconds);
      expect(share).toBeGreaterThan(0.1);
      expect(loads).toBeLessThanOrEqual(gapSeconds < 300 ? 7 : 12);
    },
  );
});

describe("a job that is lost in parking", () => {
  test.for([
    ["its restore fails", { failing: { restore: "lost" } }, () => undefined],
    ["it crashes while it is parked", {}, (job) => job.exit(134)],
  ])("is queued again without using a retry, and not parked again, when %s", ([, keys, mishap]) => {
    const box = desk();
    const job = train(box, { park: true, retries: 1, ...keys });
    const notices = [];
    box.onTurn = (changes) => notices.push(...changes.notices.map(({ type }) => type));
    box.use("chat");
    mishap(job);
    box.advance("6m");
    expect([box.running(), job.workload.attempts, job.workload.task.retriesLeft]).toEqual([["train"], 2, 1]);
    expect(notices).toEqual(expect.arrayContaining(["parked", "warning", "requeued"]));
    box.request("chat");
    expect(box.why("chat").message).toContain("an earlier attempt was lost in parking");
  });

  test.for([
    [0, "completed"],
    [143, "failed"],
  ])("is not one that exits with %i while it is parked", ([code, reason]) => {
    const box = allJobs();
    const job = train(box);
    box.use("chat");
    job.exit(code);
    expect(job.workload.end.reason).toBe(reason);
  });
});

describe("sessions", () => {
  const forgotten = (keys = {}) => {
    const box = allJobs();
    const session = box.session({ vram: "20G", idle: "2h", cpus: 1, ...keys });
    const job = train(box);
    box.advance("31m");
    return { box, session, job };
  };

  test("an idle one whose room is wanted is parked, keeps its CPU, and ends by its own idle clock", () => {
    const { box, session, job } = forgotten();
    expect([box.running(), box.leaseOf("notebook").cpu]).toEqual([["train"], 100]);
    expect(box.warnings).toEqual([expect.stringContaining("notebook (1) will be parked in 10m")]);
    job.exit(0);
    box.advance("88m");
    expect(box.stateOf("notebook")).toBe("parked");
    box.advance("2m");
    expect(session.workload.end.reason).toBe("session_idle_timeout");
  });

  test.for([
    ["activity", ({ box }) => Object.assign(box.doing, { notebook: { workAtMs: box.nowMs } })],
    ["extend", ({ session }) => session.extend()],
  ])("%s brings it back within seconds, as a person's request", ([, act]) => {
    const parts = forgotten();
    act(parts);
    parts.box.advance("3s");
    expect([parts.box.running(), parts.box.stateOf("train")]).toEqual([["notebook"], "parked"]);
  });

  test("with --no-park it lapses", () => {
    expect(forgotten({ park: false }).session.workload.end.reason).toBe("session_idle_timeout");
  });

  test("one whose parking fails is warned again, and then lapses", () => {
    const { box, session } = forgotten({ failing: { lock: "running" } });
    expect(box.warnings.at(-1)).toContain("lapses in 10m");
    box.advance("10m");
    expect([session.workload.end.reason, box.calls]).toEqual(["session_idle_timeout", ["notebook lock"]]);
  });

  test("one that was parked by replace returns unasked, but only as a job would", () => {
    const box = desk();
    box.session({ vram: "20G" });
    box.load("chat", "replace", { mayReplaceJobs: true });
    box.advance("59s");
    expect(box.running()).toEqual(["chat"]);
    box.advance("2s");
    expect(box.running()).toEqual(["notebook"]);
  });
});

describe("replace", () => {
  test("says what it would park and what it would end, and does that", () => {
    const box = desk();
    train(box, { vram: "10G" });
    train(box, { name: "ranks", vram: "10G", cannotPark: "it uses NCCL" });
    const { holders, toPark } = box.load("chat", "replace").problem.conflict;
    expect([holders.length, toPark.map(({ name }) => name)]).toEqual([2, ["train"]]);
    box.load("chat", "replace", { mayReplaceJobs: ["2"], mayParkJobs: ["1"] });
    expect([box.running(), box.stateOf("train"), box.ended]).toEqual([
      ["chat"],
      "parked",
      ["ranks: evicted"],
    ]);
  });

  test.for([
    ["a yes to parking does not end", { mayReplaceJobs: [], mayParkJobs: ["1"] }, "refused", []],
    ["--yes ends", { mayReplaceJobs: true }, "loaded", ["train: evicted"]],
  ])("%s a job whose parking fails", ([, consent, state, ended]) => {
    const box = desk();
    train(box, { failing: { lock: "running" } });
    expect([box.load("chat", "replace", consent).state, box.ended]).toEqual([state, ended]);
    if (state === "refused") expect(box.why("train").message).toContain("It cannot be parked, as");
  });
});

describe("commands", () => {
  test("park holds any job until unpark, which waits for room", () => {
    const box = desk();
    const job = train(box);
    command(box, "park", job);
    box.advance("1h");
    expect(box.why("train").message).toBe(
      "train was parked 1h ago, on request. It stays parked until `hotdesk unpark 1`, and then needs 20 GiB on GPU 0.",
    );
    const other = train(box, { name: "other" });
    command(box, "unpark", job);
    expect(box.why("train")).toMatchObject({ code: "parked", blockedBy: ["other"] });
    expect(box.why("train").hint).toBe("Free the resources with `hotdesk park 2` or `hotdesk stop 2`.");
    other.exit(0);
    expect(box.running()).toEqual(["train"]);
  });

  test("a pause parks what may be parked, until it ends", () => {
    const box = desk();
    for (const [name, keys] of Object.entries({
      plain: {},
      opted: { park: true },
      spot: { preemptible: true },
    }))
      train(box, { name, vram: "4G", ...keys });
    box.session({ vram: "4G" });
    box.send({ type: "pause", devices: ["GPU-0"], forMs: 600_000 });
    box.advance("9m");
    expect(box.running()).toEqual(["notebook", "plain"]);
    expect(box.why("plain").message).toContain("`hotdesk park 1` takes it off the paused GPU.");
    expect(box.why("opted").message).toContain("It cannot return before `hotdesk resume`.");
    box.advance("2m");
    expect(box.running()).toEqual(["notebook", "opted", "plain", "spot"]);
  });

  test("a shutdown brings back what has room, and takes none from a running job", () => {
    const box = desk();
    const [small, large] = [train(box, { name: "small", vram: "4G" }), train(box, { vram: "18G" })];
    for (const job of [small, large]) command(box, "park", job);
    train(box, { name: "other", vram: "10G", park: true, priority: -1 });
    box.advance("6m");
    box.send({ type: "shutdown", drain: true, all: false });
    expect([box.running(), box.stateOf("train")]).toEqual([["other", "small"], "parked"]);
  });

  test.for(["500ms", "1500ms", "5s", "62500ms", "63500ms"])("a stop works %s after the request", (delay) => {
    const box = allJobs();
    const job = train(box, { calls: "1s" });
    box.load("chat", "wait");
    box.advance(delay);
    box.stop("train");
    box.advance("2s");
    expect([job.workload.end.reason, box.account("memory").leases.size]).toEqual(["cancelled", 0]);
  });

  test("a job that is held does not count against its owner's cap, and returns within it", () => {
    const box = desk({ gpus: [CARD, CARD], caps: { gpus: 1, vramMib: Infinity, sessions: Infinity } });
    const job = train(box);
    command(box, "park", job);
    const other = train(box, { name: "other", device: ["1"] });
    command(box, "unpark", job);
    expect(box.running()).toEqual(["other"]);
    other.exit(0);
    expect(box.running()).toEqual(["train"]);
  });
});

describe("models", () => {
  const models = { coder: { vram: "16G", sleep: "park" } };

  test("one that sleeps by parking leaves a whole card to a job, and wakes with no launch", () => {
    const box = desk({ models });
    box.use("coder");
    const job = train(box, { vram: undefined, gpus: 1 });
    box.advance("6m");
    expect([box.running(), box.stateOf("coder")]).toEqual([["train"], "sleeping"]);
    job.exit(0);
    box.request("coder").finish();
    expect(box.launches).toEqual(["coder", "train"]);
  });

  test.for([{ lock: "running" }, { restore: "lost" }])(
    "after %o it is launched anew for its caller",
    (failing) => {
      const box = desk({ models: { coder: { ...models.coder, failing } } });
      for (const name of ["coder", "chat", "coder"]) box.request(name).finish();
      expect(box.launches).toEqual(["coder", "chat", "coder"]);
    },
  );

  test("one that someone has parked refuses requests until unpark", () => {
    const box = desk();
    box.use("chat");
    const [model] = box.live();
    command(box, "park", model);
    expect([model.state, box.request("chat").problem.code]).toEqual(["parked", "parked"]);
    command(box, "unpark", model);
    box.request("chat").finish();
    expect(box.launches).toEqual(["chat"]);
  });
});

describe("no work is lost by a side effect of parking", () => {
  test("a session that was computing does not lapse while it is parked, and an idle one does", () => {
    const box = allJobs();
    box.doing.busy = { gpuPercent: 95 };
    const [busy, idle] = ["busy", "idle"].map((name) => box.session({ name, vram: "8G", idle: "20m" }));
    box.advance("5m");
    box.send({ type: "pause", devices: null, forMs: 1_800_000 });
    box.advance("29m");
    expect([busy.workload.state, idle.workload.end.reason]).toEqual(["parked", "session_idle_timeout"]);
    box.advance("25m");
    expect(box.running()).toEqual(["busy"]);
  });

  test("replace ends the job that matters least, if the one that could be parked has no room for its copy", () => {
    const box = desk({ memory: "40G", models: { chat: { vram: "10G", memory: "28G" } } });
    train(box, { name: "precious", vram: "11G", priority: 10 });
    train(box, { name: "cheap", vram: "11G", priority: -5, park: false });
    box.load("chat", "replace", { mayReplaceJobs: true });
    expect([box.running(), box.ended]).toEqual([["chat", "precious"], ["cheap: evicted"]]);
  });

  test("no job is parked for a pinned model, which would never give the room back", () => {
    const box = allJobs({ models: { chat: { vram: "16G", pinned: true } } });
    train(box);
    box.request("chat");
    expect(box.running()).toEqual(["train"]);
  });

  test("a preemptible job that someone has parked is not ended for the memory of its copy", () => {
    const box = desk({ models: { chat: { gpus: 0, memory: "45G" } } });
    const job = train(box, { preemptible: true });
    box.advance("6m");
    command(box, "park", job);
    box.request("chat");
    expect([job.workload.state, box.ended]).toEqual(["parked", []]);
  });

  test("a job that was started from a session waits to return, even if only that session is in its way", () => {
    const box = desk();
    const job = train(box, { vram: "12G", inside: box.session({ vram: "8G" }) });
    command(box, "park", job);
    const leave = box.addForeign("6G");
    command(box, "unpark", job);
    leave();
    box.advance("6s");
    expect(box.running()).toEqual(["notebook", "train"]);
  });

  test("foreign use lets a queued job have a parked one's room only once it has lasted for the patience", () => {
    const box = desk();
    const job = train(box);
    command(box, "park", job);
    box.addForeign("6G");
    command(box, "unpark", job);
    train(box, { name: "small", vram: "8G" });
    box.advance("29m");
    expect(box.running()).toEqual([]);
    box.advance("2m");
    expect(box.running()).toEqual(["small"]);
  });

  test.for([
    ["a declined lock is its own", { lock: "running" }, 1],
    ["a restore in which a process died is put down to parking", { restore: "running" }, 2],
  ])("a job's failure just after %s", ([, failing, attempts]) => {
    const box = desk();
    const job = train(box, { failing });
    for (const type of ["park", "unpark"]) command(box, type, job);
    box.advance("5s");
    job.exit(1);
    expect(job.workload.attempts).toBe(attempts);
  });

  test("unpark while a model still drains for park does not stop it", () => {
    const box = desk();
    const request = box.request("chat");
    const [model] = box.live();
    for (const type of ["park", "unpark"]) command(box, type, model);
    request.finish();
    box.request("chat").finish();
    expect(box.launches).toEqual(["chat"]);
  });
});
