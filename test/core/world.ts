// A made-up clock and made-up hardware: carries out the real core's effects, and checks the ledger as it goes.

import { expect } from "vitest";
import { parseDuration, parseSize } from "../../src/config/units.js";
import { advance } from "../../src/core/advance.js";
import { containersOf } from "../../src/core/policy/containers.js";
import { NO_CAPS } from "../../src/core/state/settings.js";
import { newState } from "../../src/core/state/state.js";

const RESERVED_MIB = 400;
const STATE_AFTER = { lock: "locked", checkpoint: "checkpointed", restore: "running", unlock: "running" };

export class World {
  nowMs = 1_000_000;
  wakeAtMs = Infinity;
  timers = [];
  pending = [];
  attempts = new Map();
  callers = new Map();
  launches = [];
  ended = [];
  progress = [];
  warnings = [];
  signals = [];
  calls = [];
  gpuReads = 0;
  foreign = [];
  pulling = [];
  fault = undefined;
  hanging = false;
  foreignMemoryMib = 0;
  wallOffsetMs = 0;
  tasks = new Map();
  /** By name: `cpu` (CPUs that it keeps busy), `gpuPercent`, `workAtMs`, `unknown`. */
  doing = {};
  cpuMs = {};
  signsAtMs = 0;

  constructor({ gpus = ["24G"], memory = "64G", listsProcesses = true, fault, parking, ...settings }) {
    this.gpus = gpus.map((gpu, index) => ({
      index,
      uuid: `GPU-${index}`,
      name: "RTX",
      vendor: "nvidia",
      ...(gpu.size ? gpu : { size: gpu }),
    }));
    Object.assign(this, { memoryMib: parseSize(memory), listsProcesses, fault });
    this.settings = {
      memoryBudget: "auto",
      cpuBudget: "auto",
      headroomMib: 256,
      foreignToleranceMib: 1024,
      skippedIds: [],
      exclude: [],
      modelRoom: [],
      onOverrun: "warn",
      turnMs: 30_000,
      queueTimeoutMs: 600_000,
      drainMs: 300_000,
      graceMs: 300_000,
      patienceMs: 1_800_000,
      idleWhenWantedMs: 1_800_000,
      warnMs: 600_000,
      parking: { enabled: true, allJobs: false, maxMemoryMib: Infinity, ...parking },
      projects: new Map(),
      caps: NO_CAPS,
      capsFor: new Map(),
      ...settings,
    };
    this.state = newState({ settings: this.settings, tokenPrefix: "t" });
  }

  advance(duration) {
    const endMs = this.nowMs + parseDuration(duration);
    for (;;) {
      const nextMs = Math.min(this.wakeAtMs, ...this.timers.map(({ atMs }) => atMs));
      if (nextMs > endMs) break;
      this.nowMs = nextMs;
      const due = this.timers.filter(({ atMs }) => atMs <= nextMs);
      this.timers = this.timers.filter(({ atMs }) => atMs > nextMs);
      for (const { action } of due) action();
      this.send();
    }
    this.nowMs = endMs;
  }

  send(...events) {
    this.pending.push(...events);
    let turns = 0;
    do {
      if (turns++ > 500) throw new Error("The core does not come to rest.");
      const { effects, wakeAtMs, changes, didNotConverge } = advance(
        this.state,
        this.pending.splice(0),
        this.nowMs,
      );
      if (didNotConverge) throw new Error("The rules do not come to rest.");
      this.wakeAtMs = wakeAtMs;
      this.onTurn?.(changes, effects);
      for (const { name, end } of changes.attempts) this.ended.push(`${name}: ${end.reason}`);
      for (const effect of effects) this[`on_${effect.type}`]?.(effect);
    } while (this.pending.length > 0 || this.wakeAtMs <= this.nowMs);
  }

  after(duration, action) {
    if (parseDuration(duration) === 0) action();
    else this.timers.push({ atMs: this.nowMs + parseDuration(duration), action });
  }

  die(attempt) {
    attempt.alive = false;
    this.after(attempt.model.freesAfter ?? "0", () => {
      attempt.uses = {};
    });
  }

  usedMib(uuid) {
    const amounts = [
      ...[...this.attempts.values()].map(({ uses }) => uses[uuid] ?? 0),
      ...this.foreign.map((use) => (use.uuid === uuid ? use.mib : 0)),
    ];
    return amounts.reduce((total, mib) => total + mib, 0);
  }

  deviceOf({ size, ...gpu }) {
    const own = [...this.attempts.values()].filter(({ uses }) => uses[gpu.uuid]);
    const processes = [
      ...own.map(({ pid, uses, token, alive, model, name }) => ({
        busyPercent: this.doing[name]?.gpuPercent,
        pid,
        parkObstacle: model.cannotPark,
        name: "engine",
        usedMib: uses[gpu.uuid],
        ...(alive && { user: "me" }),
        ...(alive && !model.outside && { token }),
      })),
      ...this.foreign
        .filter(({ uuid, compute }) => compute && uuid === gpu.uuid)
        .map(({ mib }) => ({ pid: 77, name: "python", usedMib: mib, user: "sam" })),
    ];
    if (gpu.unreadable)
      return { ...gpu, unified: false, totalMib: null, usedMib: null, freeMib: null, processes: null };
    const unified = size === "unified";
    const [totalMib, usedMib] = unified ? [null, null] : [parseSize(size), this.usedMib(gpu.uuid)];
    const freeMib = unified ? null : totalMib - RESERVED_MIB - usedMib;
    return { ...gpu, unified, totalMib, usedMib, freeMib, processes: this.listsProcesses ? processes : null };
  }

  readGpus() {
    this.gpuReads++;
    const reading = this.fault
      ? { devices: [], faults: [{ vendor: "nvidia", lasting: false, ...this.fault }] }
      : { devices: this.gpus.map((gpu) => this.deviceOf(gpu)), faults: [] };
    return { type: "gpus_read", reading };
  }

  readSessionActivity() {
    const sessions = [...this.attempts.values()].map(({ token, name }) => {
      const { cpu = 0, workAtMs = null, unknown = false } = this.doing[name] ?? {};
      this.cpuMs[token] = (this.cpuMs[token] ?? 0) + cpu * (this.nowMs - this.signsAtMs);
      return [token, { cpuMs: this.cpuMs[token], workAtMs, unknown }];
    });
    this.signsAtMs = this.nowMs;
    return { type: "sessions_read", sessions: new Map(sessions) };
  }

  on_read({ sensor }) {
    if (sensor === "sessions") {
      this.pending.push(this.readSessionActivity());
      return;
    }
    if (sensor === "gpu") {
      if (!this.hanging) this.pending.push(this.readGpus());
      return;
    }
    const alive = [...this.attempts.values()].filter((attempt) => attempt.alive);
    const attemptMib = new Map(alive.map(({ token, model }) => [token, parseSize(model.takesMemory ?? "0")]));
    const unified = this.gpus.filter(({ size }) => size === "unified").map(({ uuid }) => this.usedMib(uuid));
    const usedMib = [...attemptMib.values(), ...unified].reduce(
      (total, mib) => total + mib,
      this.foreignMemoryMib,
    );
    const host = {
      totalMib: this.memoryMib,
      availableMib: this.memoryMib - usedMib,
      limitMib: this.memoryMib,
      limitCentiCpus: 1600,
      wallOffsetMs: this.wallOffsetMs,
    };
    this.pending.push({ type: "host_read", reading: { ...host, attemptMib } });
  }

  /** Lets those go on who waited for an image that was among `pulling`. */
  pulled() {
    for (const image of this.pulling.splice(0))
      this.pending.push({ type: "pulling", key: `docker ${image}`, progress: null });
    for (const id of this.state.waiters.keys()) this.pending.push({ type: "prepared", id });
    this.send();
  }

  runtime({ fault = null, memory, cpus = Infinity }) {
    const problem = fault && { code: "runtime_unavailable", message: fault, hint: "" };
    const reading = {
      fault: problem,
      memoryMib: memory ? parseSize(memory) : Infinity,
      centiCpus: cpus * 100,
    };
    this.send({ type: "runtime_read", driver: "docker", reading });
  }

  on_prepare({ workload }) {
    const { id, name } = workload;
    const container = containersOf(this.state, workload).find(({ image }) => this.pulling.includes(image));
    if (container) {
      this.pending.push({
        type: "pulling",
        key: `docker ${container.image}`,
        progress: `Pulling ${container.image}.`,
      });
      return;
    }
    const { missing } = this.models[name] ?? {};
    const problem = { code: "launch_failed", message: "no such program", hint: "" };
    this.pending.push(missing ? { type: "unlaunchable", id, problem } : { type: "prepared", id });
  }

  on_launch({ holder: { name, lease, task } }) {
    const model = task ? this.tasks.get(task.submission) : this.models[name];
    const { token } = lease;
    expect(this.attempt(name)?.alive ?? false, `${name} runs twice`).toBe(false);
    const takes = model.takes ?? (model.vram?.endsWith("%") ? "1G" : model.vram) ?? "1G";
    const cards = model.on === undefined ? lease.devices : [`GPU-${model.on}`];
    // What it `divides` among its cards comes on top of what it takes of each.
    const takesMib = parseSize(takes) + Math.ceil(parseSize(model.divides ?? "0") / cards.length);
    const attempt = {
      name,
      token,
      model,
      pid: 100 + this.launches.length,
      cuda: "running",
      alive: true,
      inFlight: new Set(),
      uses: Object.fromEntries(cards.map((uuid) => [uuid, takesMib])),
    };
    this.attempts.set(token, attempt);
    this.launches.push(name);
    if (
      model.mayRunOut &&
      cards.some((uuid) => this.deviceOf(this.gpus.find((gpu) => gpu.uuid === uuid)).freeMib < 0)
    ) {
      Object.assign(attempt, { alive: false, uses: {} });
      this.pending.push({ type: "failed", token, message: "It ran out.", outOfMemory: "card" });
      return;
    }
    for (const { uuid, size } of this.gpus) {
      if (size === "unified" || !cards.includes(uuid) || lease.bestEffort || lease.unsized) continue;
      expect(this.usedMib(uuid), `${name} over-commits ${uuid}`).toBeLessThanOrEqual(
        parseSize(size) - RESERVED_MIB,
      );
    }
    if (task) {
      this.pending.push({ type: "started", token });
      if (model.runs) this.after(model.runs, () => attempt.alive && this.exit(attempt, model.fails ? 1 : 0));
      return;
    }
    this.after(model.loads ?? "0", () => {
      if (model.crashes) this.die(attempt);
      const failed = { type: "failed", token, message: `${name} exited with code 1.`, exitCode: 1 };
      // Sent even if it has been stopped meanwhile: a late event must do no harm.
      this.pending.push(model.crashes ? failed : { type: "ready", token, outside: model.outside ?? false });
    });
  }

  on_suspend({ token }) {
    const attempt = this.attempts.get(token);
    const { refuses, keeps = "1G", freesAfter = "0" } = attempt.model;
    expect(attempt.inFlight.size, "put to sleep with a request in flight").toBe(0);
    this.pending.push({ type: "suspended", token, ...(refuses === "sleep" && { failure: "it refused" }) });
    attempt.awake = attempt.uses;
    this.after(freesAfter, () => {
      if (attempt.alive && refuses !== "sleep")
        attempt.uses = Object.fromEntries(Object.keys(attempt.awake).map((uuid) => [uuid, parseSize(keeps)]));
    });
  }

  on_resume({ holder: { name, lease } }) {
    const { token } = lease;
    const attempt = this.attempts.get(token);
    attempt.uses = attempt.awake;
    for (const gpu of this.gpus)
      expect(this.deviceOf(gpu).freeMib, `${name} over-commits`).toBeGreaterThanOrEqual(0);
    const failed = { type: "failed", token, message: `${name} did not wake.` };
    this.pending.push(attempt.model.refuses === "wake" ? failed : { type: "ready", token, outside: false });
  }

  /** `failing` names the calls that fail, each with the state that it leaves. A call takes as long as `calls` says. */
  on_checkpoint_call({ holder: { name, lease }, call }) {
    const { token } = lease;
    const attempt = this.attempts.get(token);
    const { failing = {}, calls = "0", freesAfter = "0" } = attempt.model;
    this.calls.push(`${name} ${call}`);
    this.after(calls, () => {
      if (!attempt.alive) return;
      attempt.cuda = failing[call] ?? STATE_AFTER[call] ?? attempt.cuda;
      if (call === "checkpoint" && !failing[call]) {
        attempt.awake = attempt.uses;
        this.after(freesAfter, () => attempt.cuda === "checkpointed" && Object.assign(attempt, { uses: {} }));
      }
      if (call === "restore" && !failing[call]) attempt.uses = attempt.awake;
      for (const gpu of call === "restore" ? this.gpus : [])
        expect(this.deviceOf(gpu).freeMib, `${name} is restored without room`).toBeGreaterThanOrEqual(0);
      const result = {
        state: attempt.cuda,
        failure: failing[call] && `its ${call} failed`,
        mayBeDamaged: !!failing[call] && call !== "lock",
      };
      this.pending.push({ type: "checkpoint_result", token, result });
    });
  }

  exit(attempt, exitCode) {
    this.die(attempt);
    this.pending.push({ type: "exited", token: attempt.token, exitCode });
  }

  on_accept({ caller: id, workloads, within }) {
    const caller = Object.assign(this.answer(id), { state: "accepted", workloads, within });
    if (!this.tasks.has(workloads[0].id)) this.tasks.set(workloads[0].id, caller.keys);
  }

  on_end({ token, cause }) {
    const attempt = this.attempts.get(token);
    for (const caller of attempt.inFlight) Object.assign(caller, { state: "cut", problem: cause });
    attempt.inFlight.clear();
    if (attempt.model.survives)
      this.pending.push({ type: "survived", token, obstacle: "pid 9 will not die" });
    else {
      this.die(attempt);
      this.pending.push({ type: "gone", token });
    }
  }

  on_released({ token }) {
    expect(this.attempts.get(token).alive, "released while alive").toBe(false);
  }

  on_admit({ caller: id, holder }) {
    const caller = this.answer(id);
    caller.state = caller.onConflict ? "loaded" : "sent";
    caller.attempt = this.attempts.get(holder.lease.token);
    if (!caller.onConflict) caller.attempt.inFlight.add(caller);
  }

  on_extended({ caller: id }) {
    this.answer(id).state = "extended";
  }

  on_updated({ caller: id, workloads }) {
    Object.assign(this.answer(id), { state: "updated", names: workloads.map(({ name }) => name) });
  }

  on_signal({ token, signal }) {
    this.signals.push(`${this.attempts.get(token).name} ${signal}`);
  }

  on_refuse({ caller: id, problem }) {
    Object.assign(this.answer(id), { state: "refused", problem });
  }

  on_progress({ progress }) {
    if (progress.phase === "warning") this.warnings.push(progress.message);
    this.progress.push(`${progress.workload.name} ${progress.phase}`);
  }

  answer(id) {
    const caller = this.callers.get(id);
    expect(caller.state, "answered twice").toBe("waiting");
    return caller;
  }
}
