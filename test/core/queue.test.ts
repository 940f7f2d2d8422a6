import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

const whole = { vram: "20G" };
const projects = (entries) =>
  new Map(Object.entries(entries).map(([name, keys]) => [name, { minJobs: 0, hostShare: 1, ...keys }]));

test("ten jobs of 5 GiB on a card of 24 run four at a time", () => {
  const box = machine({});
  box.submit({ vram: "5G", array: "1-10", runs: "1m" });
  const counts = [1, 2, 3].map(() => {
    const count = box.running().length;
    box.advance("1m");
    return count;
  });
  expect([counts, box.live()]).toEqual([[4, 4, 2], []]);
});

test.each([
  [{ vram: "30G" }, /needs 30 GiB on one GPU.*23\.4 GiB on GPU 0/],
  [{ gpus: 2 }, /needs 2 whole GPUs/],
  [{ memory: "61G" }, /60 GiB of host memory/],
  [{ cpus: 16 }, /15 CPUs/],
])("%j can never fit, and is refused at submission", (size, message) => {
  const box = machine({});
  expect(box.submit(size).problem).toMatchObject({
    code: "never_fits",
    message: expect.stringMatching(message),
  });
  expect(box.live()).toEqual([]);
});

test("a job that asks for a GPU is refused where there is none", () => {
  expect(machine({ gpus: [] }).submit({ vram: "1G" }).problem).toMatchObject({
    message: expect.stringContaining("needs a GPU, and this machine has none"),
    hint: expect.stringContaining("leave out --vram"),
  });
});

test("a queued job outlasts a pause and a budget that is cut, and says why it waits", () => {
  const box = machine({});
  const running = box.submit({ cpus: 1 });
  box.send({ type: "pause", devices: null, forMs: 60_000 });
  const job = box.submit({ memory: "10G" });
  expect([box.why(job.name).code, box.running()]).toEqual(["paused", [running.name]]);
  box.settings.memoryBudget = 1024;
  box.advance("2m");
  expect(box.why(job.name).code).toBe("never_fits");
  box.settings.memoryBudget = "auto";
  box.configure({});
  box.advance("1s");
  expect(box.stateOf(job.name)).toBe("running");
});

describe("order", () => {
  test("is by priority, then people before jobs, then age", () => {
    const box = machine({});
    box.submit({ ...whole, name: "first", runs: "1m" });
    for (const keys of [
      { name: "old" },
      { name: "young" },
      { name: "person", kind: "session" },
      { name: "urgent", priority: 1 },
      { name: "meek", priority: -1 },
    ]) {
      box.submit({ ...whole, runs: "1m", ...keys });
    }
    box.advance("6m");
    expect(box.launches).toEqual(["first", "urgent", "person", "old", "young", "meek"]);
  });

  test("follows a change of priority", () => {
    const box = machine({});
    const [, , last] = ["a", "b", "c"].map((name) => box.submit({ ...whole, name, runs: "1m" }));
    box.update([last.id], { priority: 1 });
    box.advance("2m");
    expect(box.launches).toEqual(["a", "c", "b"]);
  });

  test("gives projects a turn each, however long one's backlog has waited", () => {
    const box = machine({});
    box.submit({ ...whole, name: "a", project: "a", array: "1-9", runs: "61m" });
    box.advance("70m");
    box.submit({ ...whole, name: "b", project: "b", array: "1-9", runs: "61m" });
    box.advance("5h");
    const later = box.launches.slice(2).map((name) => name[0]);
    expect(later[0]).toBe("b");
    expect(later.slice(0, 5)).toContain("a");
  });

  test("shares room that is free at once between projects", () => {
    const box = machine({});
    const blocker = box.submit(whole);
    for (const project of ["a", "b"]) box.submit({ vram: "5G", name: project, project, array: "1-9" });
    blocker.exit(0);
    expect(box.running()).toEqual(["a[1]", "a[2]", "b[1]", "b[2]"]);
  });

  test("lets a long wait make up for a low priority", () => {
    const box = machine({});
    box.submit({ ...whole, name: "high", priority: 2, array: "1-99", runs: "25m" });
    box.submit({ ...whole, name: "low", runs: "1m" });
    box.submit({ name: "on the CPU meanwhile", cpus: 1 });
    box.advance("1h59m");
    expect(box.launches).not.toContain("low");
    box.advance("1h30m");
    expect(box.launches).toContain("low");
  });

  test("gives a project its minJobs ahead of others, and no more", () => {
    const box = machine({ projects: projects({ vision: { minJobs: 1 } }) });
    const blocker = box.submit(whole);
    box.submit({ vram: "5G", name: "other", priority: 5, array: "1-9" });
    box.submit({ vram: "5G", name: "vision", project: "vision", array: "1-9" });
    blocker.exit(0);
    expect(box.running()).toEqual(["other[1]", "other[2]", "other[3]", "vision[1]"]);
  });

  test("keeps a project within its hostShare, and lets others by", () => {
    const box = machine({ projects: projects({ vision: { hostShare: 0.5 } }) });
    box.submit({ memory: "12G", name: "vision", project: "vision", array: "1-3" });
    box.submit({ memory: "12G", name: "other" });
    expect([box.running(), box.why("vision[3]").code]).toEqual([
      ["other", "vision[1]", "vision[2]"],
      "project_limit",
    ]);
    expect(box.submit({ cpus: 8, project: "vision" }).problem.code).toBe("never_fits");
  });
});

describe("holds", () => {
  test("a large job starts after a bounded wait, in a stream of small ones", () => {
    const box = machine({});
    for (let n = 0; n < 12; n++) {
      box.submit({ vram: "5G", runs: "4m" });
      if (n === 3) box.submit({ ...whole, name: "large", runs: "1m" });
      box.advance("1m");
      if (n === 5) expect(box.why("job7")).toMatchObject({ code: "behind_waiter", blockedBy: ["large"] });
      if (n === 6) expect(box.running()).toEqual(["large"]);
    }
  });

  test("work that leaves the hold intact passes it", () => {
    const box = machine({ gpus: ["24G", "12G"] });
    box.submit({ vram: "14G", name: "running" });
    box.submit({ ...whole, name: "large" });
    for (const keys of [
      { name: "other card", vram: "11G" },
      { name: "crumb", vram: "3G" },
      { name: "cpu", cpus: 1 },
      { name: "held back", vram: "4G" },
    ])
      box.submit(keys);
    expect(box.running()).toEqual(["cpu", "crumb", "other card", "running"]);
  });

  test("a job that will end in time borrows held room, and one that will not does not", () => {
    const box = machine({});
    box.submit({ vram: "10G", name: "running", time: "1h" });
    box.submit({ ...whole, name: "large" });
    box.submit({ vram: "5G", name: "long", time: "2h" });
    box.submit({ vram: "5G", name: "short", time: "30m" });
    expect(box.running()).toEqual(["running", "short"]);
    box.advance("1h");
    expect(box.running()).toEqual(["large"]);
  });

  test("models and preemptible jobs borrow it, then yield at once, and do not come back ahead", () => {
    const box = machine({ models: { chat: { vram: "6G" } } });
    const running = box.submit({ vram: "10G" });
    box.submit({ ...whole, name: "large" });
    box.submit({ vram: "6G", name: "filler", preemptible: true });
    const request = box.request("chat");
    box.advance("1m");
    expect(box.running()).toEqual(["chat", "filler", running.name]);
    running.exit(0);
    const next = box.request("chat");
    request.finish();
    expect([box.running(), next.state, box.stateOf("filler")]).toEqual([["large"], "waiting", "queued"]);
  });

  test("nothing is held behind a pinned model or foreign use", () => {
    for (const block of [(box) => box.use("speech"), (box) => box.addForeign("10G")]) {
      const box = machine({ models: { speech: { vram: "10G", pinned: true } } });
      block(box);
      box.submit({ ...whole, name: "large" });
      expect(box.stateOf(box.submit({ vram: "10G" }).name)).toBe("running");
    }
  });

  test("a waiter that the planner could skip still gets its reason", () => {
    const box = machine({});
    box.submit({ ...whole, name: "running", time: "1h" });
    for (const vram of ["10G", "11G"]) box.submit({ vram, name: vram, array: "1-2" });
    expect(box.why("11G[2]")).toMatchObject({ code: "gpu_lease_conflict", blockedBy: ["running"] });
    expect(box.why("11G[2]").message).toMatch(
      /needs 11 GiB on one GPU.*has 1h left at most.*Similar jobs are ahead of it in the queue, starting with 11G\[1\]/,
    );
  });
});

test("in a deep queue of different sizes every job has a reason, CPU work passes, and all run in the end", () => {
  const box = machine({});
  const blocker = box.submit(whole);
  for (let n = 0; n < 230; n++) box.submit({ name: `n${n}`, vram: `${20_000 + n}M`, runs: "1s" });
  box.submit({ name: "crumb", vram: "1G", runs: "1s" });
  box.submit({ name: "cpu", cpus: 1, runs: "1s" });
  expect(box.running()).toEqual(["cpu", blocker.name]);
  expect([box.why("n229").blockedBy, box.why("crumb").blockedBy]).toEqual([[blocker.name], ["n0"]]);
  blocker.exit(0);
  box.advance("4m");
  expect([box.live(), box.launches.at(-1)]).toEqual([[], "n229"]);
});

describe("terms", () => {
  test("an array keeps to its limit", () => {
    const box = machine({});
    box.submit({ name: "a", array: "1-5%2", runs: "1m" });
    expect([box.running(), box.why("a[5]").code]).toEqual([["a[1]", "a[2]"], "array_limit"]);
    box.advance("2m");
    expect(box.running()).toEqual(["a[5]"]);
  });

  test("a job starts after those it depends on, and a failure runs down the whole chain", () => {
    const box = machine({});
    const [a, b] = [box.submit(), box.submit()];
    const chain = [box.submit({ after: [a, b] })];
    for (let n = 0; n < 300; n++) chain.push(box.submit({ after: [chain.at(-1)] }));
    a.exit(0);
    expect(box.why(chain[0].name)).toMatchObject({ code: "dependency", blockedBy: [b.name] });
    b.exit(0);
    chain[0].exit(1);
    expect([box.live(), chain.at(-1).workload.end.reason]).toEqual([[], "dependency_failed"]);
  });

  test("a start time goes by the wall clock, and holds no room before it", () => {
    const box = machine({});
    box.submit({ ...whole, name: "night", in: "8h" });
    box.submit({ ...whole, name: "now", runs: "1m" });
    box.advance("1h");
    expect([box.launches, box.why("night").message]).toEqual([["now"], "night may start in 7h."]);
    box.wallOffsetMs += 7 * 3_600_000;
    box.advance("20s");
    expect(box.running()).toEqual(["night"]);
  });

  test("a failed job is retried ahead of younger ones, as often as it asked, and its dependents wait", () => {
    const box = machine({});
    const flaky = box.submit({ ...whole, name: "flaky", retries: 2 });
    box.submit({ ...whole, name: "younger" });
    box.submit({ name: "after", after: [flaky] });
    for (const code of [1, 1, 0]) flaky.exit(code);
    expect(box.launches).toEqual(["flaky", "flaky", "flaky", "younger", "after"]);
  });

  test("jobs that fail together all keep their places", () => {
    const box = machine({});
    box.submit({ name: "a", vram: "10G", array: "1-4", retries: 1 });
    for (const name of ["a[1]", "a[2]"]) box.exit(box.attempt(name), 1);
    box.send();
    expect(box.running()).toEqual(["a[1]", "a[2]"]);
  });

  test("a job that is stopped or runs out of time is not retried", () => {
    const box = machine({});
    box.submit({ name: "slow", time: "1h", retries: 3 }).extend("30m");
    box.submit({ name: "stopped", retries: 3 });
    box.stop("stopped");
    box.advance("89m");
    expect(box.running()).toEqual(["slow"]);
    box.advance("1m");
    expect([box.ended, box.live()]).toEqual([["stopped: cancelled", "slow: time_limit_exceeded"], []]);
  });

  test("a job that is stopped just as its launch turns out never to have begun is cancelled, not lost", () => {
    const box = machine({});
    const { id } = box.submit({ name: "train" });
    box.send(
      { type: "exited", token: box.attempt("train").token, exitCode: "unstarted" },
      { type: "stop", ids: [id], drain: true },
    );
    expect([box.ended, box.live()]).toEqual([["train: cancelled"], []]);
  });
});

describe("inside a lease", () => {
  test("a job that fits uses that lease", () => {
    const box = machine({});
    const session = box.session({ ...whole, memory: "4G" });
    expect(box.submit({ vram: "10G", memory: "2G", inside: session })).toMatchObject({
      within: true,
      id: session.id,
    });
    expect(box.live()).toHaveLength(1);
  });

  test("one that does not is not kept behind a waiter that waits for that lease", () => {
    const box = machine({});
    const parent = box.submit({ vram: "4G" });
    box.submit({ gpus: 1 });
    expect(box.submit({ vram: "8G", inside: parent }).workload.state).toBe("running");
  });

  test("nor is it left to wait for its own parent's part of a hostShare", () => {
    const box = machine({ projects: projects({ p: { hostShare: 0.5 } }) });
    const parent = box.submit({ memory: "10G", project: "p" });
    expect(box.submit({ memory: "25G", project: "p", inside: parent }).problem.code).toBe("never_fits");
    expect(box.submit({ memory: "25G", project: "p", onConflict: "fail" }).workload.end.problem.code).toBe(
      "gpu_lease_conflict",
    );
  });

  test("one that does not gets its own, or fails at once if only that lease is in its way", () => {
    const box = machine({});
    const session = box.session({ vram: "8G" });
    expect(box.submit({ ...whole, inside: session }).workload.end.problem.message).toContain(
      "notebook (1), which it was started from",
    );
    expect(box.submit({ vram: "12G", inside: session }).workload.state).toBe("running");
  });
});

test("a job that an edit has put beyond its project's hostShare waits with the reason that would refuse it", () => {
  const box = machine({ memoryBudget: 32_768, projects: new Map([["p", { minJobs: 0, hostShare: 1 }]]) });
  box.submit({ memory: "30G" });
  const job = box.submit({ name: "large", memory: "20G", project: "p" });
  box.settings = { ...box.settings, projects: new Map([["p", { minJobs: 0, hostShare: 0.5 }]]) };
  box.configure({});
  const { problem } = box.submit({ name: "large", memory: "20G", project: "p" });
  expect([job.workload.state, problem.code]).toEqual(["queued", "never_fits"]);
  expect(box.why("large")).toMatchObject(problem);
});

test("a process is adopted while the daemon is short of descriptors, as it runs already", () => {
  const box = machine({});
  box.send({ type: "machine_fault", fault: { code: "out_of_resources", message: "", hint: "" } });
  expect(box.submit({ vram: "1G", adopted: true, onConflict: "best_effort" }).workload.state).toBe("running");
});
