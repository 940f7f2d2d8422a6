import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

const big = { vram: "20G" };

describe("from a model to a job", () => {
  test("a job takes the card from an idle model, and the model comes back", () => {
    const box = machine({ models: { chat: big } });
    box.use("chat");
    const job = box.submit({ vram: "16G" });
    box.advance("4m59s");
    expect(box.why(job.name)).toMatchObject({
      code: "waiting_for_turn",
      message: expect.stringContaining("chat (1), which is idle. It should get its turn in 1s"),
    });
    box.advance("1s");
    expect(box.running()).toEqual([job.name]);
    box.request("chat");
    job.exit(0);
    expect(box.running()).toEqual(["chat"]);
  });

  test("a model that is never idle for long yields when the job's patience runs out, after its drain", () => {
    const box = machine({ models: { chat: big } });
    box.use("chat");
    const job = box.submit({ vram: "16G" });
    for (let minute = 0; minute < 29; minute++) {
      box.advance("1m");
      box.use("chat");
    }
    const last = box.request("chat");
    box.advance("1m");
    const late = box.request("chat");
    last.finish();
    expect([box.running(), late.state]).toEqual([[job.name], "waiting"]);
  });

  test("a preloaded model comes back when there is room, and makes the next job wait no longer", () => {
    const box = machine({ models: { chat: { ...big, preload: true } } });
    box.advance("5m");
    box.submit({ vram: "16G" }).exit(0);
    expect(box.running()).toEqual(["chat"]);
    expect(box.submit({ vram: "16G" }).workload.state).toBe("running");
  });

  test("a whole-card job runs beside a pinned model", () => {
    const box = machine({ models: { speech: { vram: "2G", pinned: true } } });
    box.use("speech");
    const job = box.submit({ gpus: 1 });
    expect(box.leaseOf(job.name)).toEqual({ "GPU-0": 24576 - 400 - 256 - 2048 });
  });

  test("a session takes an idle model's room at once", () => {
    const box = machine({ models: { chat: big } });
    box.use("chat");
    box.session(big);
    expect(box.running()).toEqual(["notebook"]);
  });
});

describe("from a job to a model", () => {
  test("a request that waits for a notebook is told of the jobs beside it, and of room for models", () => {
    const box = machine({ models: { chat: { vram: "6G" } } });
    box.session({ vram: "6G" });
    box.submit({ vram: "8G", array: "1-2" });
    const request = box.request("chat");
    box.advance("30s");
    expect(request.problem).toMatchObject({
      message: expect.stringMatching(/It waits for notebook.*Memory is also held by 2 other jobs/),
      hint: expect.stringContaining("`gpus.modelRoom`"),
    });
  });

  test("a request behind a job gets its 503 after a turn, with a word on --needs", () => {
    const box = machine({ models: { chat: big } });
    box.submit({ vram: "16G", name: "eval" });
    const request = box.request("chat");
    box.advance("30s");
    expect(request.problem).toMatchObject({
      code: "queue_timeout",
      hint: expect.stringContaining("--needs chat"),
    });
    expect(box.running()).toEqual(["eval"]);
  });

  test("unless the job's known end is within queueTimeout, and then it goes ahead of the next job", () => {
    const box = machine({ models: { chat: big } });
    box.submit({ vram: "16G", time: "9m", array: "1-2" });
    const request = box.request("chat");
    box.advance("9m");
    expect(request.state).toBe("sent");
  });

  test("a preemptible job yields once it has run for the grace, keeps its retries, and does so three times at most", () => {
    const box = machine({ models: { chat: { ...big, ttl: "1s" } } });
    const job = box.submit({ vram: "16G", preemptible: true, retries: 1 });
    for (let round = 0; round < 3; round++) {
      const request = box.request("chat");
      box.advance("4m59s");
      expect(request.state).toBe("waiting");
      box.advance("1s");
      request.finish();
      box.advance("1s");
    }
    box.advance("10m");
    expect(box.load("chat").problem.code).toBe("gpu_lease_conflict");
    job.exit(1);
    expect(job.workload).toMatchObject({ state: "running", attempts: 5 });
  });

  test("it yields to a higher priority, and not to an equal", () => {
    const box = machine({});
    box.submit({ ...big, name: "filler", preemptible: true });
    box.submit({ ...big, name: "equal" });
    box.advance("10m");
    box.submit({ ...big, name: "urgent", priority: 1 }).exit(0);
    expect(box.launches).toEqual(["filler", "urgent", "filler"]);
  });

  test("replace ends a job only with a yes", () => {
    const box = machine({});
    box.submit({ ...big, name: "train" });
    const asked = { ...big, kind: "reservation", onConflict: "replace" };
    expect(box.submit(asked).workload.end.problem.hint).toContain("--yes");
    expect(box.submit({ ...asked, yes: true }).workload.state).toBe("running");
    expect(box.ended).toEqual(["train: evicted"]);
  });
});

describe("a job that needs a model", () => {
  const models = { chat: { vram: "10G", ttl: "1m" }, other: { vram: "10G" } };

  test("is granted together with it, or not at all", () => {
    const box = machine({ models });
    const blocker = box.submit({ vram: "10G" });
    box.submit({ vram: "10G", name: "eval", needs: ["chat"] });
    expect(box.running()).toEqual([blocker.name]);
    blocker.exit(0);
    expect(box.running()).toEqual(["chat", "eval"]);
  });

  test("keeps it past its ttl and against other models, until it ends", () => {
    const box = machine({ models });
    const job = box.submit({ vram: "10G", needs: ["chat"] });
    box.advance("10m");
    expect(box.load("other").problem.message).toMatch(/chat \(\d\), which a job needs|job1/);
    job.exit(0);
    expect(box.running()).toEqual([]);
  });

  test("does not evict it for its own room, and gets it back after a crash", () => {
    const box = machine({ models: { ...models, chat: { vram: "10G" } } });
    box.use("chat");
    box.use("other");
    box.advance("5m");
    box.submit({ gpus: 1, name: "eval", needs: ["chat"] });
    box.submit({ vram: "10G" });
    box.crash("chat");
    expect(box.running()).toEqual(["chat", "eval"]);
  });

  test("that is preemptible yields together with it", () => {
    const box = machine({ models });
    box.submit({ name: "eval", vram: "4G", needs: ["chat"], preemptible: true });
    box.session({ vram: "15G" });
    box.advance("5m");
    expect([box.running(), box.stateOf("eval")]).toEqual([["notebook"], "queued"]);
  });

  test("has it measured first, if it has no size", () => {
    const box = machine({ models: { chat: { takes: "6G", loads: "10s" } } });
    box.submit({ vram: "10G", name: "eval", needs: ["chat"] });
    box.advance("10s");
    expect([box.running(), box.launches]).toEqual([
      ["chat", "eval"],
      ["chat", "eval"],
    ]);
  });

  test("keeps it from later waiters while room is being made for the job", () => {
    const box = machine({ models });
    box.use("chat");
    box.request("other");
    box.submit({ name: "eval", vram: "10G", needs: ["chat"], onConflict: "replace" });
    box.session({ vram: "3.5G" });
    expect(box.stateOf("chat")).toBe("running");
  });

  test("does not leave a whole-card model its crumbs", () => {
    const box = machine({ models: { whole: { gpus: 1 } } });
    expect(box.submit({ ...big, needs: ["whole"] }).problem.code).toBe("never_fits");
  });

  test("is refused if the two can never fit together", () => {
    expect(machine({ models }).submit({ ...big, needs: ["chat"] }).problem.message).toContain(
      "do not fit on this machine together",
    );
  });
});
