// Real processes under a daemon that is killed over and over. `npm run chaos` is the long form.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { isListening } from "../../src/system/ports.js";
import { environmentValue, listProcesses } from "../../src/system/proc.js";
import { Desk, eventually, job, model, unsized } from "../rig/desk.js";
import { Chance } from "../sim/chance.mjs";

const KILLS = Number(process.env.KILLS ?? 8);
const SEED = Number(process.env.SEED ?? 1);
const MAX_QUEUED = 6;

const config = {
  budget: { memory: "off", cpus: "off" },
  sharing: { turn: "200ms", grace: "200ms", patience: "2s", drain: "1s", killAfter: "500ms" },
  sessions: { warn: "500ms" },
  models: {
    big: model(16, {}, "--worker orphan"),
    small: model(6, { ttl: "2s" }),
    stubborn: model(10, {}, "--ignore-sigterm"),
    measured: unsized(8, { device: "1" }),
  },
  notify: [{ on: ["ended"], run: "sh -c 'cat >>heard'" }],
};

/** Those who use the daemon meanwhile. They ask again when it does not answer, as scripts do. */
class Crowd {
  isOver = false;
  /** By name: the ID that it was given, and the code that it exits with. */
  tasks = new Map();
  answered = 0;
  tags = 0;

  constructor(desk, chance) {
    Object.assign(this, { desk, chance });
  }

  async keepOn(action, mostGapMs) {
    while (!this.isOver) {
      await action.call(this);
      await sleep(this.chance.upTo(mostGapMs));
    }
  }

  async ask(path, body) {
    for (;;) {
      const answer = await this.desk.api(path, body).catch(() => undefined);
      if (answer) return answer;
      await sleep(20);
    }
  }

  async request() {
    const name = this.chance.among(Object.keys(config.models));
    const signal = AbortSignal.timeout(5000);
    const { status, from } = await this.desk.chat(name, { tag: ++this.tags }, { signal }).catch(() => ({}));
    if (status === 200) expect(from).toBe(name);
    if (status === 200) this.answered += 1;
  }

  async submit() {
    const { chance, tasks } = this;
    if (
      (await this.ask("/workloads")).workloads.filter(({ state }) => state === "queued").length > MAX_QUEUED
    )
      return;
    const [name, size, exitCode] = [
      `t${tasks.size}`,
      chance.oneOf(0, 4, 8, 14),
      chance.oneOf(0, 1 + chance.upTo(99)),
    ];
    const isSession = chance.odds(0.15);
    const command = job(
      name,
      size,
      "--exit",
      `${exitCode}`,
      ...(isSession ? [] : ["--for", `${chance.upTo(1200)}`]),
    );
    const { ids, error } = await this.ask("/workloads", {
      ...(isSession ? { kind: "session", idle: "1s" } : { kind: "job" }),
      name,
      command,
      idempotency_key: name,
      ...(size > 0 && { vram: `${size}G` }),
    });
    expect(error).toBeUndefined();
    const task = { id: ids[0], exitCode, isSession, isStopped: chance.odds(0.1) };
    tasks.set(name, task);
    if (task.isStopped) await sleep(chance.upTo(1000)).then(() => this.ask(`/workloads/${task.id}/stop`, {}));
  }
}

test(`nothing is lost, run twice, over-committed or left behind when the daemon is killed ${KILLS} times`, {
  timeout: 120_000 + KILLS * 10_000,
}, async () => {
  const chance = new Chance(SEED);
  const desk = new Desk({ cards: [24, 24] });
  desk.writeConfig(config);
  await desk.serve();
  const crowd = new Crowd(desk, chance);
  const busy = Promise.all([
    crowd.keepOn(crowd.request, 600),
    crowd.keepOn(crowd.request, 2000),
    crowd.keepOn(crowd.submit, 700),
  ]);
  busy.catch(() => {});
  for (let kills = 0; kills < KILLS; kills++) {
    // Either at any moment, or just as the daemon has said that something is half done.
    const moment = chance.oneOf(null, null, /launching:/, /stopping:/, /stopped:/, /queued:/);
    await sleep(chance.upTo(1500));
    await Promise.race([sleep(moment ? 3000 : 0), desk.says(moment ?? /$^/)]);
    await desk.crash();
    await sleep(chance.delay(1000));
    await desk.serveAgain();
  }
  crowd.isOver = true;
  await busy;

  for (const [name, { id, exitCode, isSession, isStopped }] of crowd.tasks) {
    const { reason, exit_code, message } = await desk.ended(id);
    const starts = desk.events("start", name).length;
    if (isStopped && reason === "cancelled") expect(starts, name).toBeLessThanOrEqual(1);
    else if (isSession)
      expect([name, reason, starts <= 1], message).toEqual([name, "session_idle_timeout", true]);
    else
      expect([name, reason, exit_code, starts], message).toEqual([
        name,
        exitCode ? "failed" : "completed",
        exitCode,
        1,
      ]);
  }
  const tags = desk.events("request").map(({ tag }) => tag);
  expect(tags, "a request was sent twice").toEqual([...new Set(tags)]);
  await desk.cli("stop", ...Object.keys(config.models));
  const { workloads: history } = await desk.api("/history?limit=10000");
  expect(history.filter(({ kind }) => kind !== "model")).toHaveLength(crowd.tasks.size);
  const models = history.filter(({ kind }) => kind === "model");
  expect(models.filter(({ reason }) => /failed|quarantined/.test(reason))).toEqual([]);

  await eventually(async () => {
    const { workloads, gpus, notify } = await desk.api("/status");
    expect([workloads, notify[0].unconfirmed]).toEqual([[], 0]);
    expect(gpus).toMatchObject([0, 1].map(() => ({ leased_mib: 0, used_mib: 0 })));
  });
  // A command that outlived its daemon may have been given half of an event.
  const heard = new Set([...desk.read("heard").matchAll(/"workload":\{"id":"(\d+)"/g)].map(([, id]) => id));
  expect(history.filter(({ id }) => !heard.has(id))).toEqual([]);
  await desk.cli("shutdown");
  await desk.exited;
  expect(listProcesses().filter(({ pid }) => environmentValue(pid, "RIG_FOLDER") === desk.folder)).toEqual(
    [],
  );
  for (const { port } of desk.events("start"))
    expect(Boolean(port) && (await isListening(new URL(`http://127.0.0.1:${port}`)))).toBe(false);
  expect(readdirSync(join(desk.home, "attempts"))).toEqual([]);
  console.log(
    `${KILLS} kills: ${crowd.tasks.size} jobs and sessions, ${models.length} loads, ${crowd.answered} answers.`,
  );
});
