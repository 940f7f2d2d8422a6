import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

const big = { vram: "20G" };

describe("a session", () => {
  test("that is forgotten is warned once, and then lapses", () => {
    const box = machine({});
    const { workload } = box.session({ ...big, idle: "1h" });
    box.advance("49m");
    expect(box.warnings).toEqual([]);
    box.advance("10m59s");
    expect([box.warnings, box.running()]).toEqual([
      ["notebook (1) lapses in 10m: it is idle. Use it, or run `hotdesk extend 1`."],
      ["notebook"],
    ]);
    box.advance("1s");
    expect(workload.end).toMatchObject({
      reason: "session_idle_timeout",
      message: expect.stringContaining("Start it again when you are back"),
    });
  });

  test("ends at its lifetime however busy it is, and that reason wins over idleness", () => {
    const box = machine({});
    box.session({ name: "busy", idle: "10m", max: "1h" });
    box.session({ name: "both", idle: "1h", max: "1h" });
    box.doing.busy = { cpu: 1 };
    box.advance("1h");
    expect(box.ended).toEqual(["busy: session_max_lifetime_exceeded", "both: session_max_lifetime_exceeded"]);
    expect(box.warnings).toContain("busy (1) lapses in 10m, at the end of its lifetime. Save your work.");
  });

  test("that waited longer than its lifetime in the queue has its clocks start at the grant", () => {
    const box = machine({});
    box.submit({ ...big, runs: "3h" });
    box.session({ ...big, idle: "1h", max: "2h" });
    box.advance("3h59m");
    expect(box.running()).toEqual(["notebook"]);
  });

  test("is not touched by a jump of the wall clock", () => {
    const box = machine({});
    box.session({ idle: "1h", max: "2h" });
    box.wallOffsetMs += 86_400_000;
    box.advance("30m");
    expect([box.running(), box.warnings]).toEqual([["notebook"], []]);
  });

  test("that cannot be stopped does not hold up another's lapse", () => {
    const box = machine({});
    box.session({ name: "stubborn", idle: "10m", survives: true });
    box.session({ name: "other", idle: "11m" });
    box.advance("11m");
    expect([box.stateOf("stubborn"), box.ended]).toEqual(["stuck", ["other: session_idle_timeout"]]);
  });
});

describe("activity", () => {
  function lapses(doing, prepare = () => {}) {
    const box = machine({});
    const session = box.session({ vram: "4G", idle: "10m" });
    prepare(box);
    for (let second = 0; second < 20 * 60; second += 15) {
      box.doing.notebook = doing(second, box);
      box.advance("15s");
    }
    return session.workload.state === "ended";
  }
  const busyGpu = (box) => Object.assign(box.gpus[0], { utilizationPercent: 90 });

  test("is input, or computing that goes on", () => {
    expect(lapses((second, box) => ({ workAtMs: second % 300 === 0 ? box.nowMs : null }))).toBe(false);
    expect(lapses(() => ({ cpu: 0.6 }))).toBe(false);
    expect(lapses(() => ({}), busyGpu)).toBe(false);
  });

  test("is not held memory, a trickle of CPU, short bursts, or a neighbour's use of the card", () => {
    expect(lapses(() => ({ cpu: 0.3 }))).toBe(true);
    expect(lapses((second) => ({ cpu: second % 120 < 30 ? 2 : 0 }))).toBe(true);
    expect(
      lapses(
        () => ({}),
        (box) => [busyGpu(box), box.submit({ vram: "4G" })],
      ),
    ).toBe(true);
  });

  test("on a shared card goes by each process's own part, where the driver tells that", () => {
    const sharing = (neighbours) => (box) => {
      busyGpu(box);
      box.doing.neighbour = { gpuPercent: neighbours };
      box.submit({ name: "neighbour", vram: "4G" });
    };
    expect(lapses(() => ({ gpuPercent: 40 }), sharing(50))).toBe(false);
    expect(lapses(() => ({ gpuPercent: 0 }), sharing(90))).toBe(true);
  });

  test("goes by the whole card where the driver's processes cannot be matched with ours", () => {
    const inContainer = (box) => {
      busyGpu(box);
      const deviceOf = box.deviceOf.bind(box);
      box.deviceOf = (gpu) => {
        const device = deviceOf(gpu);
        return { ...device, processes: device.processes.map(({ token, user, ...process }) => process) };
      };
      box.state.driverReportsOurPids = false;
    };
    expect(lapses(() => ({ gpuPercent: 90 }), inContainer)).toBe(false);
  });

  test("that cannot be read is not taken for none", () => {
    expect(lapses(() => ({ unknown: true }))).toBe(false);
  });

  test("since the last look wins over a lapse", () => {
    const box = machine({});
    box.session({ idle: "10m" });
    box.advance("9m59s");
    box.doing.notebook = { workAtMs: box.nowMs };
    box.advance("9m");
    expect(box.running()).toEqual(["notebook"]);
  });
});

describe("while its room is wanted", () => {
  test("the idle limit drops, but a warning's time is always left", () => {
    const box = machine({});
    box.session(big);
    box.advance("2h");
    const job = box.submit(big);
    expect([box.warnings.length, box.why(job.name).message]).toEqual([
      1,
      expect.stringContaining("notebook (1), which lapses in 10m unless it is used"),
    ]);
    box.advance("10m");
    expect(box.running()).toEqual([job.name]);
  });

  test("it goes back up when the waiter leaves", () => {
    const box = machine({});
    box.session(big);
    const job = box.submit(big);
    box.advance("29m");
    box.stop(job.name);
    box.advance("1h");
    expect(box.running()).toEqual(["notebook"]);
  });

  test("a client that keeps trying gets the room of a forgotten session, which is warned once", () => {
    const box = machine({ queueTimeoutMs: 60_000, models: { chat: big } });
    box.session(big);
    box.advance("2h");
    for (let minute = 0; minute < 10; minute++) {
      box.request("chat");
      box.advance("1m");
    }
    expect([box.request("chat").state, box.warnings.length]).toEqual(["sent", 1]);
  });

  test("a shorter limit is not lengthened", () => {
    const box = machine({});
    box.session({ ...big, idle: "2m" });
    box.submit({ ...big, name: "job" });
    box.advance("2m");
    expect(box.running()).toEqual(["job"]);
  });

  test("a load that will not wait does not count as wanting it", () => {
    const box = machine({ models: { chat: big } });
    box.session(big);
    box.advance("2h");
    box.load("chat");
    expect(box.warnings).toEqual([]);
  });
});

describe("extend", () => {
  test("gives another hour, even while the room is wanted", () => {
    const box = machine({});
    const session = box.session(big);
    box.submit(big);
    box.advance("25m");
    session.extend("1h");
    box.advance("64m");
    expect(box.running()).toEqual(["notebook"]);
    box.advance("1m");
    expect([box.ended, box.warnings.length]).toEqual([["notebook: session_idle_timeout"], 2]);
  });

  test("never goes beyond the lifetime", () => {
    const box = machine({});
    box.session({ idle: "30m", max: "1h" }).extend("1d");
    box.advance("1h");
    expect(box.ended).toEqual(["notebook: session_max_lifetime_exceeded"]);
  });
});

describe("a reservation", () => {
  const demo = { kind: "reservation", name: "demo", vram: "10G", takes: "0" };

  test("is the same one when it is asked for again", () => {
    const box = machine({});
    expect(box.submit(demo).id).toBe(box.submit(demo).id);
    expect(box.submit({ ...demo, vram: "12G" }).problem.message).toContain("with another size");
    expect(box.live()).toHaveLength(1);
  });

  test("for a term is warned, can be extended, and then lapses", () => {
    const box = machine({});
    const reservation = box.submit({ ...demo, time: "1h" });
    box.advance("55m");
    expect(box.warnings).toEqual([expect.stringContaining("Run `hotdesk extend 1 1h` for more")]);
    reservation.extend("1h");
    box.advance("64m");
    expect(box.running()).toEqual(["demo"]);
    box.advance("1m");
    expect(box.live()).toEqual([]);
  });

  test("takes work that starts on its card for activity, and memory that just stays for none", () => {
    const box = machine({});
    box.submit({ ...demo, idle: "10m" });
    box.advance("9m");
    box.attempt("demo").uses["GPU-0"] = 8000;
    box.advance("9m");
    expect(box.account()).toMatchObject({ foreign: 0 });
    expect(box.running()).toEqual(["demo"]);
    box.advance("2m");
    expect(box.ended).toEqual(["demo: session_idle_timeout"]);
  });
});
