// The lab under hotdesk's real core.
import { configOf, Machine, submissionOf } from "../machine.mjs";
import { MINUTE } from "./trace.mjs";

/** A reading that no decision waits for comes this late, as nothing changes unannounced on these cards. */
const ROUTINE_MS = 3 * MINUTE;

const HOST_MIB = { 1: 64 * 1024, 4: 256 * 1024 };

/** The seconds that a copy takes before it begins, and its GB a second: a fit to the published speeds, and their slow end. */
const SPEEDS = {
  usual: { checkpoint: [0.5, 3], restore: [0.5, 6] },
  slow: { checkpoint: [2.5, 2], restore: [2.5, 3] },
};

export class Desk {
  /** By workload name. */
  tasks = new Map();
  /** By token. */
  attempts = new Map();
  /** By model: the requests that wait. A client that is sent away asks again at once. */
  waiting = new Map();
  callers = [];

  /** `keepsRoom`: the first card keeps room for the largest model. Every `unparkable`th job cannot be parked. */
  constructor(lab, rig, setup) {
    const { config: keys = {}, keepsRoom = false, preemptible = false, speed = "usual", unparkable } = setup;
    const entries = Object.entries(lab.trace.models).map(([name, { mib }]) => [
      name,
      { cmd: "engine ${PORT}", vram: `${mib}M`, memory: "1G" },
    ]);
    const largestMib = Math.max(...Object.values(lab.trace.models).map(({ mib }) => mib));
    const gpus = keepsRoom ? { modelRoom: { 0: `${largestMib}M` } } : {};
    const config = configOf(rig, {
      gpus,
      budget: { cpus: "off" },
      ...keys,
      models: Object.fromEntries(entries),
    });
    Object.assign(this, {
      lab,
      preemptible,
      unparkable,
      speeds: SPEEDS[speed],
      defaults: config.defaults,
      machine: new Machine(lab.cards.length, config, this),
    });
    Object.assign(this.machine, { routineMs: ROUTINE_MS, hostMib: HOST_MIB[lab.cards.length] });
    this.send();
  }

  send(event) {
    const { machine, lab } = this;
    if (event) machine.send(event);
    machine.nowMs = lab.nowMs + 1;
    machine.settle();
    lab.timeline.cancel(this.alarm);
    this.alarm = lab.timeline.after(machine.nextAtMs - machine.nowMs, () => this.send());
  }

  submit(task, terms) {
    const name = `${this.tasks.size}`;
    this.tasks.set(name, Object.assign(task, { name }));
    this.send({
      type: "submitted",
      caller: -1,
      submission: submissionOf({ name, vram: task.mib, owner: task.owner, ...terms }),
    });
  }

  job(job) {
    this.submit(job, { preemptible: this.preemptible });
  }

  notebook(notebook) {
    const { idleMs, maxMs } = this.defaults;
    this.submit(notebook, { kind: "session", clocks: { idleMs, maxMs } });
  }

  giveUp({ name }) {
    const ids = [...this.machine.state.waiters.values()].flatMap((waiter) =>
      waiter.name === name ? waiter.id : [],
    );
    this.send({ type: "stop", ids, drain: false });
  }

  request(request) {
    const attempt = [...this.attempts.values()].find(({ name, isOpen }) => name === request.model && isOpen);
    const line = this.waiting.get(request.model);
    if (attempt) this.serve(attempt, request);
    else if (line) line.push(request);
    else this.call(request.model, [request]);
    this.send();
  }

  call(model, requests) {
    this.waiting.set(model, requests);
    this.machine.send({ type: "called", caller: this.callers.push(model) - 1, model, onConflict: null });
  }

  serve(attempt, request) {
    const { token, card } = attempt;
    const activity = () => ({
      type: "activity",
      token,
      inFlight: attempt.inFlight,
      lastActiveAtMs: this.lab.nowMs + 1,
      served: true,
    });
    this.lab.serve(request, card, attempt, () => this.send(activity()));
    this.machine.send(activity());
  }

  // The core's effects.

  launch({ holder: { kind, name, lease } }) {
    const { lab } = this;
    const { token } = lease;
    const exit = () => this.send({ type: "exited", token, exitCode: 0 });
    const attempt = {
      token,
      kind,
      name,
      exit,
      state: "running",
      card: Number(lease.devices[0].slice("GPU-".length)),
    };
    const nth = lab.trace.jobs.indexOf(this.tasks.get(name));
    if (kind === "job" && nth % this.unparkable === 0)
      this.machine.parkObstacles.set(token, "it uses managed memory");
    this.attempts.set(token, attempt);
    if (kind === "model") lab.load(name, () => this.send({ type: "ready", token, outside: false }));
    else if (kind === "job") attempt.preempt = lab.startJob(this.tasks.get(name), attempt.card, exit);
    else lab.openNotebook(this.tasks.get(name), attempt.card, exit);
  }

  /** A job does no work from the lock until the end of its restore. */
  checkpoint_call({ holder: { lease }, call }) {
    const { lab, machine } = this;
    const { token, portions, parking } = lease;
    const attempt = this.attempts.get(token);
    const [seconds = 0, gbPerSecond = Infinity] = this.speeds[call] ?? [];
    const tookMs = 1000 * (seconds + (parking.processes[0].mib * 2 ** 20) / 1e9 / gbPerSecond);
    if (call === "lock") attempt.preempt?.({ isParked: true });
    if (call === "restore") machine.taken.set(token, portions);
    lab.timeline.after(Math.ceil(tookMs), () => {
      if (!this.attempts.has(token)) return;
      attempt.state =
        { lock: "locked", checkpoint: "checkpointed", inspect: attempt.state }[call] ?? "running";
      if (call === "checkpoint") machine.taken.delete(token);
      if (call === "checkpoint") lab.parks += 1;
      if (attempt.state === "running" && attempt.kind === "job")
        attempt.preempt = lab.startJob(this.tasks.get(attempt.name), attempt.card, attempt.exit);
      this.send({ type: "checkpoint_result", token, result: { state: attempt.state } });
    });
  }

  open({ token }) {
    this.attempts.get(token).isOpen = true;
  }

  close({ token }) {
    this.attempts.get(token).isOpen = false;
  }

  end({ token }) {
    this.attempts.get(token).preempt?.();
    this.attempts.delete(token);
  }

  admit({ holder: { name, lease } }) {
    for (const request of this.waiting.get(name)) this.serve(this.attempts.get(lease.token), request);
    this.waiting.delete(name);
  }

  refuse({ caller, problem }) {
    if (problem.code !== "queue_timeout") throw new Error(problem.message);
    this.call(this.callers[caller], this.waiting.get(this.callers[caller]));
  }

  sessions() {
    const signsOf = ({ token, name }) => {
      const { startedAtMs, activeMs } = this.tasks.get(name) ?? {};
      const workAtMs = Math.min(this.lab.nowMs, startedAtMs + activeMs) + 1;
      return activeMs ? [[token, { cpuMs: 0, workAtMs, unknown: false }]] : [];
    };
    return new Map([...this.attempts.values()].flatMap(signsOf));
  }
}
