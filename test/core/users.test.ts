import { expect, test } from "vitest";
import { NO_CAPS } from "../../src/core/state/settings.js";
import { machine } from "./machine.js";

const capped = (caps, rest = {}) =>
  machine({ gpus: ["24G", "24G", "24G"], caps: { ...NO_CAPS, ...caps }, ...rest });

test("a user who waits for another's job is told whom to ask, and may stop only their own", () => {
  const hintBehind = (owner) => {
    const box = machine({});
    box.submit({ name: "long", owner, gpus: 1 });
    box.submit({ name: "next", owner: "cy", limited: true, gpus: 1 });
    return box.why("next").hint;
  };
  expect(hintBehind("bo")).toMatch(/^Ask bo to free the resources with `hotdesk stop 1`/);
  expect(hintBehind("cy")).toMatch(/^Free the resources with `hotdesk stop 1`/);
});

test("users of one project take turns, however many jobs the first has queued", () => {
  const box = machine({ gpus: ["24G", "24G"] });
  const jobs = ["ana", "ana", "ana", "ana", "bo", "bo"].map((owner, nth) =>
    box.submit({ name: `${owner}${nth}`, owner, project: "p", gpus: 1 }),
  );
  box.advance("1m");
  jobs[0].exit(0);
  expect(box.running().sort()).toEqual(["ana1", "bo4"]);
  box.advance("1m");
  jobs[1].exit(0);
  expect(box.running().sort()).toEqual(["ana2", "bo4"]);
});

test("a project gets no more for having more users", () => {
  const box = machine({ gpus: ["24G", "24G"] });
  const submit = (owner, project) => box.submit({ name: owner, owner, project, gpus: 1 });
  const [first] = [submit("ana", "big"), submit("bo", "big"), submit("cy", "big"), submit("di", "small")];
  first.exit(0);
  expect(box.running().sort()).toEqual(["bo", "di"]);
});

test.each([
  [{ gpus: 2 }, { gpus: 1 }, 2, "2 GPUs"],
  [{ gpus: 1 }, { vram: "8G" }, 3, "1 GPU"],
  [{ vramMib: 20 * 1024 }, { vram: "8G" }, 2, "20 GiB of VRAM"],
  [{ sessions: 1 }, { kind: "session", vram: "1G" }, 1, "1 session"],
])("at the cap %o a user waits, says so, and holds up no one else", (caps, size, fit, words) => {
  const box = capped(caps);
  const own = Array.from({ length: fit + 1 }, (_, nth) =>
    box.submit({ name: `ana${nth}`, owner: "ana", ...size }),
  );
  box.submit({ name: "bo", owner: "bo", ...size });
  expect(box.running()).toEqual([...own.slice(0, fit).map(({ name }) => name), "bo"]);
  expect(box.why(own[fit].name)).toMatchObject({
    code: "user_limit",
    message: expect.stringContaining(`their cap of ${words}`),
  });
  own[0].exit(0);
  expect(box.running()).toContain(own[fit].name);
});

test("what is past a cap by itself is refused at once, unless that user has a cap of their own", () => {
  const box = capped({ gpus: 1 }, { capsFor: new Map([["bo", { ...NO_CAPS, gpus: 2 }]]) });
  expect(box.submit({ owner: "ana", gpus: 2 }).problem).toMatchObject({
    code: "never_fits",
    message: expect.stringContaining("cap of ana"),
  });
  box.submit({ name: "wide", owner: "bo", gpus: 2 });
  box.submit({ name: "cpu", owner: "bo", memory: "1G" });
  expect(box.running()).toEqual(["cpu", "wide"]);
});

test("a user's replace ends their own job, and neither another's nor a busy model", () => {
  const box = machine({ gpus: ["24G", "24G", "24G"], models: { chat: { vram: "20G", device: ["2"] } } });
  box.submit({ name: "anas", owner: "ana", gpus: 1, device: ["0"] });
  box.submit({ name: "bos", owner: "bo", gpus: 1, device: ["1"] });
  const request = box.request("chat");
  const replace = (device) =>
    box.submit({
      name: `on${device}`,
      owner: "ana",
      limited: true,
      gpus: 1,
      device: [device],
      onConflict: "replace",
      yes: true,
    });
  expect(replace("1").workload.end.problem).toMatchObject({
    code: "gpu_lease_conflict",
    conflict: { replaceable: false },
  });
  replace("2");
  replace("0");
  expect([box.running().sort(), request.state]).toEqual([["bos", "chat", "on0"], "sent"]);
});

test("a user's replace passes no one in the queue", () => {
  const box = machine({});
  const held = box.submit({ name: "held", owner: "ana", gpus: 1 });
  box.submit({ name: "patient", owner: "bo", gpus: 1 });
  box.submit({ name: "pushy", owner: "ana", limited: true, gpus: 1, onConflict: "replace", yes: true });
  expect(box.running()).toEqual(["held"]);
  held.exit(0);
  expect(box.running()).toEqual(["patient"]);
});

test("a load does not borrow the consent of another caller", () => {
  const box = machine({ models: { chat: { vram: "20G" } } });
  box.submit({ name: "bos", owner: "bo", gpus: 1 });
  box.load("chat", "wait", { mayReplaceJobs: true, limitedTo: "ana" });
  box.load("chat", "replace", { mayReplaceJobs: true, limitedTo: "ana" });
  box.load("chat", "replace");
  expect(box.running()).toEqual(["bos"]);
  box.load("chat", "replace", { mayReplaceJobs: true });
  expect(box.running()).toEqual(["chat"]);
});

test("one user cannot fill the queue for all", () => {
  const box = machine({});
  const submit = (owner) => box.submit({ owner, limited: true, gpus: 1, array: "1-10000" }).problem?.code;
  expect(["ana", "ana", "ana", "bo"].map(submit)).toEqual([undefined, undefined, "queue_full", undefined]);
});
