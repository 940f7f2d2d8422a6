import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { z } from "zod";
import * as hotdesk from "../../dist/index.js";
import { job, model, startDesk } from "../rig/desk.js";

const budget = { memory: "32G", cpus: 32 };

test("the package exports a client and its error, and nothing else", () => {
  expect(Object.keys(hotdesk).sort()).toEqual(["HotdeskError", "connect"]);
});

test("a program submits a job, waits for it and reads its log", async () => {
  const desk = await startDesk({ budget, models: { chat: model(4) } });
  const client = hotdesk.connect({ home: desk.home });
  const [id] = await client.submit({
    command: ["sh", "-c", "echo $GREETING"],
    env: { ...desk.env, GREETING: "hello" },
  });
  expect([(await client.wait(id)).reason, await text(client.logs(id))]).toEqual(["completed", "hello\n"]);
  expect((await client.load("chat")).state).toBe("running");
  await expect(client.submit({ command: ["sh"], vram: "99G" })).rejects.toMatchObject({
    name: "HotdeskError",
    code: "never_fits",
  });
});

test("a lease is held for the length of an `await using` block, and the next one waits for it", async () => {
  const desk = await startDesk({ budget });
  const client = hotdesk.connect({ home: desk.home });
  let next;
  {
    await using lease = await client.lease({ vram: "20G", name: "first" });
    expect(lease.env).toMatchObject({ CUDA_VISIBLE_DEVICES: "0", HOTDESK_ID: lease.id });
    const givenUp = new AbortController();
    const abandoned = client.lease({ vram: "20G", name: "abandoned" }, { signal: givenUp.signal });
    next = client.lease({ vram: "20G", name: "second" });
    await desk.untilStates({ first: "running", abandoned: "queued", second: "queued" });
    givenUp.abort();
    await expect(abandoned).rejects.toThrow("aborted");
    await desk.untilStates({ first: "running", second: "queued" });
  }
  await next;
  expect(await desk.states()).toEqual({ second: "running" });
});

test("a lease ends with the program that held it", async () => {
  const desk = await startDesk({ budget });
  const library = fileURLToPath(new URL("../../dist/index.js", import.meta.url));
  const code = `await (await import("${library}")).connect().lease({ gpus: 1 }); console.log("held"); process.stdin.resume();`;
  const program = spawn(process.execPath, ["--input-type=module", "-e", code], { env: desk.env });
  await once(program.stdout, "data");
  expect(Object.values(await desk.states())).toEqual(["running"]);
  program.kill("SIGKILL");
  await desk.untilStates({});
});

test("a lapse and its warning are events", async () => {
  const desk = await startDesk({ budget });
  const events = await hotdesk.connect({ home: desk.home }).events();
  await desk.api("/workloads", { kind: "reservation", name: "demo", vram: "1G", for: "1s" });
  const seen = [];
  for await (const { phase, reason, name } of events) {
    seen.push([name, phase, reason].join(" ").trim());
    if (phase === "stopped") break;
  }
  const lapse = ["warning", "stopping", "stopped"].map(
    (phase) => `demo ${phase} session_max_lifetime_exceeded`,
  );
  expect(seen).toEqual(["demo queued", "demo launching", "demo ready", ...lapse]);
});

test("the answers are what the OpenAPI document says", async () => {
  const desk = await startDesk({ budget, models: { chat: model(4) } });
  await desk.chat("chat");
  const id = await desk.submit(job("a"), { vram: "1G", name: "a" });
  await desk.ended(await desk.submit(["sh", "-c", ":"]));
  await desk.untilStates({ chat: "running", a: "running" });
  const { openapi, paths } = await desk.api("/openapi.json");
  expect([openapi, Object.keys(paths["/api/v1/workloads"])]).toEqual(["3.1.0", ["get", "post"]]);
  const client = hotdesk.connect({ home: desk.home });
  for (const path of [
    "/status",
    "/models",
    "/workloads",
    "/history",
    "/workloads/{id}",
    "/workloads/{id}/why",
    "/workloads/{id}/launch",
  ]) {
    const { schema } = paths[`/api/v1${path}`].get.responses[200].content["application/json"];
    expect(
      z.fromJSONSchema(schema).safeParse(await desk.api(path.replace("{id}", id))).error,
      path,
    ).toBeUndefined();
  }
  expect((await client.status()).workloads).toHaveLength(2);
});
