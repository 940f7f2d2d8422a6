// One life of a daemon: the product's writer and core, with a stand-in for what carries out their effects.

import { watchesActivity } from "../../src/core/advance.js";
import { newState } from "../../src/core/state/state.js";
import { mayBeOffCard } from "../../src/core/state/workload.js";
import { Writer } from "../../src/daemon/loop/writer.js";
import { storageProblem } from "../../src/daemon/machine/faults.js";

import { writerWith } from "./bugs.mjs";

const SURVIVAL_NOTICE_MS = 20_000;

export class Daemon {
  alive = true;
  /** By token. */
  attempts = new Map();
  /** By ID: what to do with the core's answer. */
  callers = new Map();
  nextCaller = 1;
  /** How many more writes and effects it lives to carry out. */
  fuse = Infinity;
  batch = [];

  constructor(sim, life) {
    const { workloads, backlog, stored } = sim.disk.load();
    this.sim = sim;
    this.state = newState({ settings: sim.setup.settings, tokenPrefix: `d${life}`, ...stored });
    this.state.backlog.jobsPerTurn = sim.setup.jobsPerTurn;
    this.writer = sim.bug ? writerWith(sim.bug, this.state, this) : new Writer(this.state, this);
    this.configure();
    this.send({ type: "recovered", workloads, backlog });
    for (const holder of workloads) if (holder.lease) this.findAgain(holder);
  }

  configure() {
    const { users, setup } = this.sim;
    this.send({ type: "configured", settings: setup.settings, models: users.specs() });
    for (const [model, { weights }] of users.models) this.send({ type: "weighed", model, weights });
  }

  send(event, truth) {
    if (!this.alive) return;
    this.writer.send(event);
    this.batch.push([event, truth]);
    this.schedule();
  }

  /** Events that come within a few milliseconds of each other share a turn. */
  schedule() {
    this.next ??= this.after(this.sim.chance.upTo(3), () => this.turn());
  }

  after(delayMs, action) {
    return this.sim.timeline.after(delayMs, () => this.alive && action());
  }

  turn() {
    const { timeline, promises, faults, log } = this.sim;
    this.next = undefined;
    this.fuse = faults.fuse();
    for (const [event, truth] of this.batch.splice(0)) {
      log?.("  ←", event);
      promises.onEvent(event, truth);
    }
    for (const { token, requests } of this.attempts.values()) if (requests.size > 0) promises.onWork(token);
    this.sim.steps += 1;
    const wakeAtMs = this.writer.turn(timeline.nowMs);
    if (this.brokenInCommit) throw this.brokenInCommit;
    if (!this.alive) return;
    promises.afterStep();
    timeline.cancel(this.alarm);
    if (wakeAtMs < Infinity) this.alarm = this.after(wakeAtMs - timeline.nowMs, () => this.schedule());
  }

  /** Burns the fuse, and says whether it is still there afterwards. */
  lives() {
    if (this.alive && this.fuse-- <= 0) this.sim.faults.crash();
    return this.alive;
  }

  die() {
    this.alive = false;
    for (const process of this.sim.hardware.living) {
      Object.assign(process, { onExit: undefined, onReady: undefined });
      if (!process.ran) this.sim.hardware.exit(process, "unstarted");
      this.sim.checkpoints.abandon(process);
    }
  }

  takeActivity() {
    const changed = [...this.attempts.values()].filter((attempt) => attempt.changed);
    return changed.map((attempt) => {
      const { token, requests, lastActiveAtMs, served } = attempt;
      attempt.changed = attempt.served = false;
      return { type: "activity", token, inFlight: requests.size, lastActiveAtMs, served };
    });
  }

  noteActivity(attempt) {
    Object.assign(attempt, { changed: true, lastActiveAtMs: this.sim.timeline.nowMs });
    this.sim.promises.onWork(attempt.token);
    if (watchesActivity(this.state)) this.schedule();
  }

  shortage() {
    return this.sim.disk.fault === "short" ? "its disk is full" : undefined;
  }

  commit(changes) {
    if (!this.lives()) return;
    this.sim.disk.commit(changes);
    try {
      this.sim.promises.onCommit(changes);
    } catch (error) {
      // The writer would take this for a failed write, and go on.
      this.brokenInCommit ??= error;
    }
  }

  warn(message) {
    if (message.includes("did not settle on a plan"))
      this.sim.promises.broken(5, "The rules do not come to rest.");
  }

  carryOut(effect) {
    if (!this.lives()) return;
    this.sim.log?.("  →", effect);
    const attempt = this.attempts.get(effect.token);
    this.sim.promises.onEffect(effect, attempt);
    if ("caller" in effect) this.answer(effect);
    else this[effect.type]?.(effect, attempt);
  }

  call(event, onAnswer) {
    const caller = this.nextCaller++;
    this.callers.set(caller, onAnswer);
    this.send({ ...event, caller });
    return caller;
  }

  answer(answer) {
    const onAnswer = this.callers.get(answer.caller);
    this.callers.delete(answer.caller);
    onAnswer?.(answer);
  }

  read({ sensor }) {
    const { hardware, faults, users, chance } = this.sim;
    const startedAt = this.sim.tick();
    const delayMs = sensor === "gpu" ? faults.readingDelayMs() : 0;
    const sampleMs = chance.upTo(Math.min(delayMs, 200));
    this.after(sampleMs, () => {
      if (sensor === "host") return this.send({ type: "host_read", reading: hardware.readHost() });
      if (sensor === "sessions")
        return this.send({ type: "sessions_read", sessions: users.signsOf(this.attempts.keys()) });
      const { reading, truth } = hardware.readGpus();
      this.after(delayMs - sampleMs, () =>
        this.send({ type: "gpus_read", reading }, { ...truth, startedAt }),
      );
    });
  }

  prepare({ workload }) {
    const { id, name } = workload;
    const problem = { code: "launch_failed", message: "There is no such program.", hint: "" };
    const isMissing = () => this.sim.users.models.get(name)?.missing;
    this.after(this.sim.chance.delay(50), () =>
      isMissing()
        ? this.send({ type: "unlaunchable", id, problem })
        : this.sim.runtime.prepare(workload, () => this.send({ type: "prepared", id })),
    );
  }

  launch({ holder }) {
    const { chance, hardware, disk, users, timeline } = this.sim;
    const attempt = this.add(holder);
    const { token } = attempt;
    if (holder.lease.container && !this.sim.runtime.canRun(holder.lease.container))
      return this.send({ type: "exited", token, exitCode: "unstarted" });
    const habits = users.habitsOf(holder);
    attempt.spawning = true;
    const stages = [
      () => {
        attempt.process = holder.kind === "reservation" ? undefined : hardware.spawn(holder, habits);
      },
      () => {
        if (disk.saveHandle(token)) return;
        stages.length = 0;
        this.writer.holdOff(storageProblem("disk I/O error"), timeline.nowMs);
        this.send({ type: "exited", token, exitCode: "unstarted" });
      },
      () => {
        if (attempt.process) hardware.letGo(attempt.process);
        this.follow(attempt, holder);
      },
    ];
    const next = () => {
      if (attempt.ending || stages.length === 0) attempt.spawning = false;
      else {
        stages.shift()();
        this.after(chance.delay(30), next);
      }
    };
    this.after(chance.delay(30), next);
  }

  findAgain(holder) {
    const attempt = this.add(holder);
    const { token } = attempt;
    if (!this.sim.disk.handles.has(token)) return this.send({ type: "exited", token, exitCode: "unstarted" });
    if (holder.kind !== "reservation")
      attempt.process = this.sim.hardware.processes.get(token) ?? { token, alive: false, exitFile: null };
    this.follow(attempt, holder);
  }

  add({ id, name, kind, lease: { token } }) {
    const attempt = { token, id, name, kind, requests: new Set(), lastActiveAtMs: 0 };
    this.attempts.set(token, attempt);
    return attempt;
  }

  follow({ token, process }, holder) {
    const { task, lease } = holder;
    if (task) this.send({ type: "started", token });
    if (!process) return;
    const report = () => {
      const exitCode = process.exitFile;
      const memoryKill = exitCode === 137 ? { limitMib: 1024 } : undefined;
      if (task || typeof exitCode !== "number") this.send({ type: "exited", token, exitCode, memoryKill });
      else if (!this.attempts.get(token)?.ending)
        this.send({ type: "failed", token, message: "It exited.", exitCode, outOfMemory: process.ranOut });
    };
    const soon = (action) => () => this.after(this.sim.chance.delay(300), action);
    if (!process.alive) return report();
    process.onExit = soon(report);
    process.onReady = soon(() => this.send({ type: "ready", token, outside: process.habits.outside }));
    if (process.ready && !lease.service && !mayBeOffCard(holder)) process.onReady();
  }

  suspend({ token }, { process }) {
    const { chance, faults, hardware } = this.sim;
    const fails = faults.areOn && chance.odds(0.1);
    if (!fails && process.alive) hardware.sleep(process);
    this.after(chance.delay(5000), () =>
      this.send({ type: "suspended", token, ...(fails && { failure: "it refused" }) }),
    );
  }

  resume({ holder: { lease } }) {
    const { chance, faults, hardware } = this.sim;
    const { token, process } = this.attempts.get(lease.token);
    process.stalled = faults.areOn && chance.odds(0.1);
    if (process.stalled) this.send({ type: "failed", token, message: "It did not wake." });
    else if (process.alive) hardware.wake(process, lease.portions);
  }

  checkpoint_call({ holder: { lease }, call }) {
    const { token, process } = this.attempts.get(lease.token);
    this.sim.faults.betweenCalls();
    this.sim.checkpoints.call(this, process ?? {}, call, (result) =>
      this.send({ type: "checkpoint_result", token, result }),
    );
  }

  open(_, attempt) {
    attempt.isOpen = !attempt.quarantined;
  }

  close(_, attempt) {
    if (attempt) attempt.isOpen = false;
  }

  end({ token }, attempt) {
    if (!attempt) return this.send({ type: "gone", token });
    attempt.ending = true;
    this.cut(attempt);
    this.tearDown(attempt);
  }

  cut(attempt) {
    attempt.requests.clear();
    Object.assign(attempt, { isOpen: false, changed: true });
  }

  tearDown(attempt) {
    const { chance, hardware } = this.sim;
    const { token, process } = attempt;
    if (attempt.spawning) return this.after(5, () => this.tearDown(attempt));
    if (process?.alive && process.immortal)
      return this.after(SURVIVAL_NOTICE_MS, () =>
        this.send({ type: "survived", token, obstacle: "it will not die" }),
      );
    if (!process?.alive) {
      const exitCode = process?.exitFile;
      return this.send({ type: "gone", token, ...(typeof exitCode === "number" && { exitCode }) });
    }
    // The signal has been sent, so it dies even if the daemon goes first.
    process.signalled = true;
    this.sim.timeline.after(chance.delay(10_000), () => {
      if (!process.immortal) hardware.exit(process, 143);
      this.after(chance.delay(100), () => this.tearDown(attempt));
    });
  }

  released({ token }, attempt) {
    this.attempts.delete(token);
    if (attempt?.process?.uses) this.sim.hardware.dispose(attempt.process);
  }
}
