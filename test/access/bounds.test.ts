// What one user can take from the others: the daemon's time, its descriptors, and the machine's memory.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, eventually, model, startDesk, until } from "../rig/desk.js";
import { connectAs, requestAs, startLab } from "../rig/lab.js";
import { need, needRoot } from "../rig/needs.js";
import { writeRepository } from "../rig/repository.js";

const MARK = "q";

/** Values that are each just past one bound of the schema. It throws where a bound is missing. */
function pastBounds(schema, path) {
  const { type, maxLength, maxItems, maxProperties, maximum, items, additionalProperties, propertyNames } =
    schema;
  const stated = (bound) => bound ?? expect.fail(`${path} has no stated bound`);
  if (schema.enum || "const" in schema || type === "boolean") return [MARK.repeat(5000)];
  if (type === "string") return [MARK.repeat(stated(maxLength) + 1)];
  if (type === "array")
    return [Array(stated(maxItems) + 1).fill("1"), ...pastBounds(items, `${path}[]`).map((item) => [item])];
  if (schema.anyOf) return schema.anyOf.flatMap((one) => (one.type === "null" ? [] : pastBounds(one, path)));
  if (type !== "object") return [stated(maximum) * 2];
  if (additionalProperties === false)
    return Object.entries(schema.properties).flatMap(([name, field]) =>
      pastBounds(field, `${path}.${name}`).map((value) => ({ [name]: value })),
    );
  return [
    Object.fromEntries(Array.from({ length: stated(maxProperties) + 1 }, (_, nth) => [`v${nth}`, ""])),
    ...pastBounds(propertyNames, `the keys of ${path}`).map((key) => ({ [key]: "" })),
    ...pastBounds(additionalProperties, `${path}.*`).map((value) => ({ v: value })),
  ];
}

test("every field of every request has a stated bound, and a short refusal past it that does not repeat the input", async (context) => {
  needRoot(context);
  const desk = await startDesk({ cards: [] });
  const tries = [];
  for (const [path, methods] of Object.entries((await desk.api("/openapi.json")).paths))
    for (const [method, { parameters, requestBody }] of Object.entries(methods)) {
      const line = (id = "1") => `${method.toUpperCase()} ${path.replace("{id}", id)}`;
      for (const { name, schema } of parameters)
        for (const value of pastBounds(schema, `${line()} ${name}`))
          tries.push([name, name === "id" ? line(value) : `${line()}?${name}=${value}`]);
      const body = requestBody?.content["application/json"].schema;
      for (const { properties } of body ? (body.oneOf ?? [body]) : []) {
        const kind = properties.kind && { kind: properties.kind.const };
        tries.push(["Unrecognized", line(), { ...kind, [MARK.repeat(5000)]: 1 }]);
        for (const [name, schema] of Object.entries(properties))
          for (const value of pastBounds(schema, `${line()} ${name}`))
            tries.push([name, line(), { ...kind, [name]: value }]);
      }
    }
  expect(tries.length).toBeGreaterThan(200);
  for (const [name, line, body] of tries) {
    const { error } = await (await requestAs("root", join(desk.home, "control.sock"), line, { body })).json();
    const what = `${line.slice(0, 60)} ${name}`;
    expect(error?.code, what).toBe("invalid_request");
    expect(error.message, what).toContain(name);
    expect(error.message, what).toMatch(/^(?!.*q{41}).{1,400}$/s);
  }
});

test("what is within each field's bound, and multiplies, has a bound of its own", async () => {
  const desk = await startDesk({ cards: [] });
  const refusalOf = (fields) => desk.submit(["true"], fields).catch(({ message }) => message);
  expect(await refusalOf({ env: { PATH: ":".repeat(100_000) } })).toBe(
    "env: A PATH can have at most 512 folders.",
  );
  expect(await refusalOf({ device: Array(64).fill("x".repeat(200)) })).toMatch(
    /^device: They can have at most/,
  );
  expect(await refusalOf({ array: Array(5000).fill("1-9999").join() })).toMatch(
    /^array: An array has at most/,
  );
  expect((await desk.api("/stop", { ids: Array(201).fill("name") })).error.message).toMatch(
    "At most 200 can be names",
  );
});

test("a user at the bound on streams, waits or connections is refused, can still stop their job, and holds up no one", async (context) => {
  const lab = await startLab(context, {
    cards: [],
    users: { maxRequests: 3 },
    models: { chat: model(0, { gpus: 0, vram: undefined }) },
  });
  const socket = join(lab.home, "control.sock");
  const id = await lab.ana.submit(["sleep", "600"]);
  const { token } = await lab.ana.api("/tokens", { scope: "read" });
  const open = [
    await requestAs("ana", socket, "GET /api/v1/events"),
    await requestAs("ana", socket, `GET /api/v1/workloads/${id}/watch`),
    // A token counts for its user, whoever connects.
    await requestAs("bo", lab.control, "GET /api/v1/events", {
      headers: { authorization: `Bearer ${token}` },
    }),
  ];
  expect((await lab.ana.api(`/workloads/${id}/wait`)).error).toMatchObject({
    code: "queue_full",
    hint: expect.stringContaining("users.maxRequests"),
  });
  expect((await lab.ana.api(`/workloads/${id}/launch`)).error?.code).not.toBe("queue_full");
  expect([
    (await lab.bo.api("/status")).status,
    (await lab.ana.api(`/workloads/${id}/stop`, {})).status,
  ]).toEqual([200, 200]);
  for (const stream of open) stream.close();
  await eventually(async () => expect((await lab.ana.api("/status")).status).toBe(200));

  const chat = (user, wish) =>
    requestAs(user, lab.url, "POST /v1/chat/completions", { body: { model: "chat", ...wish } });
  const streams = await Promise.all([1, 2, 3].map(() => chat("ana", { stream: true, hold: "never" })));
  expect([(await chat("ana")).status, (await chat("bo")).status]).toEqual([503, 200]);
  for (const stream of streams) stream.close();

  for (const [user, place, line] of [
    ["cy", socket, "GET /api/v1/me"],
    ["cy", lab.url, "GET /health"],
  ]) {
    const idle = [];
    for (let count = 0; count < 10; count++) idle.push((await connectAs(user, place)).resume());
    await once(idle.at(-1), "close");
    expect(idle.filter(({ destroyed }) => !destroyed)).toHaveLength(9);
    expect((await requestAs("bo", place, line)).status).toBe(200);
    for (const connection of idle) connection.destroy();
  }
});

const needCgroups = async (context, lab) => {
  const { notes } = await lab
    .api(`/workloads/${(await lab.ended(await lab.ana.submit(["true"]))).id}`)
    .then(({ attempts }) => attempts[0]);
  need(context, !notes?.length, `${notes}`);
};

test("a job with a size of 0 is counted, is held to the budget, and cannot fork without end", async (context) => {
  const lab = await startLab(context, {
    cards: [],
    budget: { memory: "150M" },
    jobs: { memory: "64M", maxProcesses: 20 },
  });
  await needCgroups(context, lab);
  const run = async (command, fields) => lab.ended(await lab.ana.submit(command, fields));
  expect(await run(["sh", "-c", "head -c 200M /dev/zero | tail"], { cpus: 0, memory: "0" })).toMatchObject({
    reason: "oom_killed",
    claim: { memory_mib: 64, cpus: 1 },
  });
  const { id } = await run(["sh", "-c", "for n in $(seq 100); do sleep 600 & echo $n; done"]);
  const { text } = await lab.ana.api(`/workloads/${id}/logs`);
  expect(text).toMatch(/^10\n.*[Cc]annot fork/ms);
  expect(text).not.toMatch(/^21$/m);
});

test("jobs together stay within the budget, and the one that is furthest over its claim pays, though it is the smallest", async (context) => {
  const lab = await startLab(context, { cards: [], budget: { memory: "700M" }, jobs: { memory: "16M" } });
  await needCgroups(context, lab);
  /** Takes each of these amounts in turn, in a process of its own, once its gate has opened. */
  const hog = (name, ...mibs) => [
    "python3",
    "-c",
    `import os, time
for nth, mib in enumerate(${JSON.stringify(mibs)}):
    while nth and not os.path.exists("${lab.folder}/gates/${name}"): time.sleep(0.05)
    if not os.fork():
        held = b"x" * (mib << 20)
        os.write(1, b"holds %d " % os.getpid())
        time.sleep(600)
os.wait()
exit(1)`,
  ];
  const holding = (id, count) =>
    eventually(async () => {
      const pids = [...(await lab.cli("logs", id)).stdout.matchAll(/holds (\d+)/g)].map(([, pid]) => pid);
      expect(pids).toHaveLength(count);
      return pids;
    });
  const scoreOf = (pid) => Number(readFileSync(`/proc/${pid}/oom_score`, "utf8"));
  const stated = await lab.bo.submit(hog("stated", 200, 200), { name: "stated", memory: "500M" });
  const modest = await lab.cy.submit(hog("modest", 120), { name: "modest", memory: undefined });
  const greedy = await lab.ana.submit(hog("greedy", 70, 70, 70), { memory: undefined });
  lab.cards.open("greedy");
  const [[ofModest], ofGreedy] = [
    await holding(modest, 1),
    await holding(greedy, 3),
    await holding(stated, 1),
  ];
  // None is held to the default, and the daemon has seen who is furthest over it.
  await until(() => ofGreedy.every((pid) => scoreOf(pid) > scoreOf(ofModest)));
  lab.cards.open("stated");
  expect((await lab.ended(greedy)).reason).toBe("oom_killed");
  await holding(stated, 2);
  expect(await lab.states()).toEqual({ stated: "running", modest: "running" });
});

test("the daemon does not block on a FIFO in the place of a model's file, an exit file or its config", async () => {
  const desk = new Desk();
  const makeFifo = (...parts) => {
    const path = join(desk.folder, ...parts);
    rmSync(path, { force: true });
    execFileSync("mkfifo", [path]);
  };
  for (const program of ["vllm", "llama-server"]) desk.installEngine(program);
  for (const name of ["config", "weights"]) writeRepository(join(desk.folder, name), 1);
  makeFifo("config/config.json");
  makeFifo(
    "weights",
    readdirSync(join(desk.folder, "weights")).find((name) => name.endsWith(".safetensors")),
  );
  makeFifo("m.gguf");
  mkdirSync(join(desk.folder, "hub/models--a--b/refs"), { recursive: true });
  makeFifo("hub/models--a--b/refs/main");
  desk.env.HF_HUB_CACHE = join(desk.folder, "hub");
  const vllm = (name) => ({ engine: "vllm", model: name });
  const models = {
    config: vllm("config"),
    weights: vllm("weights"),
    hub: vllm("a/b"),
    gguf: { engine: "llama.cpp", model: "m.gguf" },
  };
  desk.writeConfig({ models });
  await desk.serve();
  expect((await desk.api("/models")).models).toHaveLength(4);
  for (const name of ["weights", "hub"]) expect((await desk.load(name, "replace")).state).toBe("running");
  for (const name of ["config", "gguf"]) expect((await desk.load(name)).error.code).toBe("launch_failed");

  const id = await desk.submit(["sh", "-c", "echo $PPID >wrapper; exec sleep 600"], { cwd: desk.folder });
  const wrapper = await eventually(() => Number(desk.read("wrapper").match(/^\d+\n/)[0]));
  makeFifo((await desk.api(`/workloads/${id}/launch`)).exit_file.slice(desk.folder.length));
  process.kill(wrapper, "SIGKILL");
  expect((await desk.ended(id)).state).toBe("ended");

  makeFifo("hotdesk.yaml");
  desk.daemon.kill("SIGHUP");
  await until(() => desk.output.includes("The edited config was not applied"));
  expect((await desk.api("/models")).models).toHaveLength(4);
});
