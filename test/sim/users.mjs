// What people and their programs do to the daemon.
import { GIB, MODEL_NAMES, randomModel, randomSubmission } from "./setup.mjs";

const ACTIONS = Object.entries({
  request: 12,
  submit: 6,
  load: 2,
  stop: 2,
  work: 2,
  extend: 1,
  update: 1,
  pause: 1,
  park: 1,
  edit: 1,
}).flatMap(([action, weight]) => Array(weight).fill(action));

export class Users {
  models = new Map();
  actions = 0;
  edits = 0;
  submissions = 0;
  /** The jobs whose submission was answered. */
  jobIds = [];
  /** By token: when its user last did something in it. */
  workAtMs = new Map();
  signsAreUnknown = false;

  constructor(sim) {
    this.sim = sim;
    for (const name of MODEL_NAMES) this.rewrite(name);
  }

  get live() {
    const { holders, waiters } = this.sim.daemon.state;
    return [...holders, ...waiters.values()];
  }

  specs() {
    return [...this.models.values()].map(({ spec }) => structuredClone(spec));
  }

  habitsOf({ kind, name }) {
    const { chance, faults, setup } = this.sim;
    if (kind === "model") {
      const model = this.models.get(name);
      return { ...model, crashes: () => faults.areOn && chance.odds(model.crashOdds) };
    }
    return {
      loadMs: 20_000,
      parkObstacle: chance.odds(0.1) ? "it uses managed memory" : undefined,
      takesMib: chance.oneOf(0, 2, 24, 24) * GIB,
      runMs:
        kind === "job" || chance.odds(0.3)
          ? setup.parksOften
            ? chance.upTo(400_000)
            : chance.delay(150_000)
          : Infinity,
      exitCode: () => chance.oneOf(0, 0, 0, 2 + chance.upTo(100)),
    };
  }

  /** Every session is alive: it has a heartbeat that takes a twentieth of a CPU. */
  signsOf(tokens) {
    const cpuMs = this.sim.timeline.elapsedMs / 20;
    const unknown = this.signsAreUnknown;
    return new Map(
      [...tokens].map((token) => [token, { cpuMs, workAtMs: this.workAtMs.get(token) ?? null, unknown }]),
    );
  }

  act() {
    const { chance, daemon, setup } = this.sim;
    this.actions += 1;
    const favoured = setup.parksOften && chance.odds(0.3) && chance.oneOf("submit", "submit", "park");
    if (daemon.alive) this[favoured || chance.among(ACTIONS)]();
  }

  /** As the gateway does: straight through an open door, and otherwise by way of the core. */
  request(model = this.sim.chance.among(MODEL_NAMES)) {
    const { daemon, chance } = this.sim;
    const attempt = [...daemon.attempts.values()].find(({ name, isOpen }) => name === model && isOpen);
    if (!attempt)
      return this.call({ model, onConflict: null, hasFallback: model === MODEL_NAMES[0] }, () =>
        this.request(model),
      );
    const request = {};
    attempt.requests.add(request);
    daemon.noteActivity(attempt);
    daemon.after(chance.delay(90_000), () => {
      if (!attempt.requests.delete(request)) return;
      attempt.served ||= attempt.process.alive;
      daemon.noteActivity(attempt);
    });
  }

  load() {
    const { chance, setup } = this.sim;
    const onConflict = chance.oneOf("fail", "wait", "replace", setup.tame ? "fail" : "best_effort");
    const limitedTo = chance.oneOf(undefined, undefined, "ana");
    this.call({ model: chance.among(MODEL_NAMES), onConflict, mayReplaceJobs: chance.odds(0.3), limitedTo });
  }

  call(wish, onAdmit) {
    const { daemon, chance } = this.sim;
    const caller = daemon.call({ type: "called", ...wish }, ({ type }) => type === "admit" && onAdmit?.());
    if (!chance.odds(0.15)) return;
    daemon.after(chance.delay(60_000), () => {
      if (daemon.callers.delete(caller)) daemon.send({ type: "hung_up", caller, model: wish.model });
    });
  }

  submit() {
    const { daemon, chance, timeline, setup, disk, promises } = this.sim;
    if (daemon.state.sensors.gpu.finished === 0 || daemon.state.sensors.host.finished === 0) return;
    if (this.live.filter(({ task }) => task).length >= setup.maxLive) return;
    const drawn = randomSubmission(chance, {
      nowWallMs: timeline.nowMs + timeline.wallOffsetMs,
      earlierIds: this.jobIds.slice(-5),
      parent: chance.among(this.live.filter(({ task }) => task))?.lease?.token ?? null,
      tame: setup.tame,
      parksOften: setup.parksOften,
      hasBacklog: setup.jobsPerTurn < 3,
    });
    const hasFailed = (id) =>
      !this.live.some((one) => one.id === id) && disk.record(id).reason !== "completed";
    const submission = {
      ...drawn,
      name: drawn.task.isKernel ? "kernel" : `t${++this.submissions}`,
      failedAfter: drawn.task.after.filter(hasFailed),
    };
    const terms = structuredClone(submission);
    daemon.call({ type: "submitted", submission }, (answer) => {
      promises.onReceipt(terms, answer);
      if (terms.kind === "job") this.jobIds.push(...(answer.workloads ?? []).map(({ id }) => id));
    });
  }

  stop() {
    const { chance } = this.sim;
    this.toSome(({ id }) => ({ type: "stop", ids: this.withOthers(id), drain: chance.odds(0.7) }));
  }

  extend() {
    const { daemon, chance } = this.sim;
    const { id } = chance.among(this.live) ?? {};
    if (id) daemon.call({ type: "extend", id, byMs: chance.oneOf(null, 30_000), maxTimeMs: 120_000 });
  }

  update() {
    const { chance, daemon, timeline } = this.sim;
    const { id } = chance.among(this.live.filter(({ task }) => task)) ?? {};
    const changes = chance.oneOf(
      { priority: chance.upTo(2) },
      { isHeld: true },
      { size: { vram: chance.oneOf(2, 10, 200) * GIB } },
      { timeLimitMs: chance.oneOf(null, 45_000) },
      { arrayLimit: chance.oneOf(null, 1) },
      null,
    );
    if (!id) return;
    if (changes) daemon.call({ type: "update", ids: this.withOthers(id), changes });
    else daemon.send({ type: "requeue", id, isHeld: false });
    if (changes?.isHeld) timeline.after(chance.delay(120_000), () => this.releaseAll());
  }

  /** Where a turn's share is small, a command often covers all the jobs too. */
  withOthers(id) {
    const { chance, setup } = this.sim;
    if (setup.jobsPerTurn > 2 || chance.odds(0.5)) return [id];
    return [...new Set([id, ...this.live.flatMap((one) => (one.kind === "job" ? one.id : []))])];
  }

  releaseAll() {
    const { daemon } = this.sim;
    const ids = daemon.alive ? this.live.flatMap(({ id, task }) => (task?.isHeld ? id : [])) : [];
    if (ids.length > 0) daemon.call({ type: "update", ids, changes: { isHeld: false } });
  }

  work() {
    const { chance, timeline, promises } = this.sim;
    const token = chance.among(this.live.filter(({ lease }) => lease?.idle))?.lease.token;
    if (!token) return;
    this.workAtMs.set(token, timeline.nowMs);
    promises.onWork(token);
  }

  pause() {
    const { chance, daemon } = this.sim;
    const devices = chance.oneOf(null, ["GPU-0"]);
    daemon.send(
      chance.odds(0.5)
        ? { type: "pause", devices, forMs: chance.oneOf(3000, 40_000) }
        : { type: "resume", devices },
    );
  }

  park() {
    const { chance, daemon } = this.sim;
    const { id } = chance.among([...daemon.state.holders]) ?? {};
    if (!id) return;
    daemon.send({ type: "park", id });
    this.sim.timeline.after(chance.delay(120_000), () => this.sim.daemon.send({ type: "unpark", id }));
  }

  unparkAll() {
    for (const { id, lease } of this.live)
      if (lease?.parking?.awaitsUnpark) this.sim.daemon.send({ type: "unpark", id });
  }

  edit() {
    const { chance, daemon } = this.sim;
    const name = chance.among(MODEL_NAMES);
    const spec = this.models.get(name)?.spec;
    if (spec && chance.odds(0.2)) this.models.delete(name);
    else if (spec && chance.odds(0.4))
      Object.assign(spec, { pinned: !spec.pinned, preload: chance.odds(0.3) });
    else this.rewrite(name);
    if (daemon.alive) daemon.configure();
  }

  rewrite(name) {
    const { chance, setup } = this.sim;
    this.models.set(name, randomModel(chance, name, this.edits++, setup));
  }

  /** Takes away what would rightly keep work waiting for ever. */
  relent() {
    for (const name of MODEL_NAMES) if (!this.models.has(name)) this.rewrite(name);
    for (const model of this.models.values())
      Object.assign(model, { missing: false, isGreedy: false }).spec.pinned = false;
    if (this.sim.daemon.alive) this.sim.daemon.configure();
  }

  toSome(eventOf) {
    const workload = this.sim.chance.among(this.live);
    const event = workload && eventOf(workload);
    if (event) this.sim.daemon.send(event);
  }
}
