// The promises, checked against what really happened and not against the ledger's own sums.

import { explain } from "../../src/core/explain/explain.js";
import { mayBeOffCard } from "../../src/core/state/workload.js";
import { HOST, RESERVED_MIB, total } from "./hardware.mjs";

const FRESH_MS = 500;
const MAX_PREEMPTIONS = 3;
const FAILURES = ["failed", "oom_killed", "gpu_out_of_memory", "launch_failed", "quarantined", "lost"];

export class Broken extends Error {
  constructor(promise, message) {
    super(`Promise ${promise} is broken: ${message}`);
    this.promise = promise;
  }
}

const amountOf = ({ portions }, pool) => portions.find((portion) => portion.pool === pool)?.amount ?? 0;
const sum = (items, pick) => [...items].reduce((total, item) => total + pick(item), 0);

export class Promises {
  tokens = new Set();
  /** By ID: the terms that it was accepted on, and the processes that it has run as. */
  accepted = new Map();
  runs = new Map();
  /** The IDs of all the workloads of each submission that is stored, whether or not it was acknowledged. */
  submitted = new Set();
  refusedNames = new Set();
  /** By token: the latest moment that its idle clock may show. */
  workAtMs = new Map();
  /** IDs whose `stop` is on the disk. */
  stoppedForGood = new Set();
  /** IDs of the jobs that were queued again after they were lost in parking. */
  lost = new Set();
  /** By ID: how often someone has asked to queue a job again. */
  requeues = new Map();

  constructor(sim) {
    this.sim = sim;
  }

  broken(promise, message) {
    throw new Broken(promise, message);
  }

  /** What a daemon has been told is no use to the next one. */
  onStart() {
    Object.assign(this, { reading: undefined, specs: [], signsAreUnknown: false, isRecovering: true });
    Object.assign(this, { leases: new Map(), stages: new Map(), answered: new Set(), stopped: new Set() });
    this.hurried = new Set();
    /** By token: the tick at which its last checkpoint call was answered, or `Infinity` while one is under way. */
    this.answeredAt = new Map();
  }

  onWork(token) {
    this.workAtMs.set(token, Math.max(this.sim.timeline.nowMs, this.workAtMs.get(token) ?? 0));
  }

  onEvent(event, truth) {
    const { daemon, timeline } = this.sim;
    if (event.type === "gpus_read")
      this.reading = { ...truth, atMs: timeline.nowMs, grantedSince: new Set() };
    else if (event.type === "checkpoint_result") this.answeredAt.set(event.token, this.sim.tick());
    else if (event.type === "configured") this.specs = event.models;
    else if (event.type === "sessions_read")
      this.signsAreUnknown = [...event.sessions.values()].some(({ unknown }) => unknown);
    else if (event.type === "ready") this.onWork(event.token);
    else if (event.type === "called") this.onWork(daemon.state.models.get(event.model)?.holder?.lease.token);
    else if (event.type === "extend" || event.type === "unpark") this.onWork(this.leaseOf(event.id)?.token);
    else if (event.type === "requeue") this.requeues.set(event.id, (this.requeues.get(event.id) ?? 0) + 1);
    else if (event.type === "stop") for (const id of event.ids) this.stopped.add(id);
    if (event.type === "checkpoint_result" && daemon.attempts.get(event.token)?.kind === "model")
      this.onWork(event.token);
    if (event.type === "stop" && !event.drain) for (const id of event.ids) this.hurried.add(id);
    if (event.type === "failed" || event.type === "exited")
      this.hurried.add(daemon.attempts.get(event.token)?.id);
  }

  onEffect(effect, attempt) {
    const { type, token } = effect;
    if (type === "launch") this.onLaunch(effect.holder);
    else if (type === "resume") this.onGrant(effect.holder);
    else if (type === "checkpoint_call") this.onCheckpointCall(effect);
    else if (type === "suspend" && (attempt.requests.size > 0 || attempt.isOpen))
      this.broken(3, `${attempt.name} is put to sleep before it has drained.`);
    else if (type === "end") this.onEnd(token, attempt);
    else if (type === "open") this.stages.delete(token);
    else if (type === "close" && !this.stages.has(token))
      this.stages.set(token, { closedAtMs: this.sim.timeline.nowMs });
    else if (type === "released") this.onReleased(token);
    else if (type === "progress") this.onProgress(effect.progress);
    if (!("caller" in effect)) return;
    if (this.answered.has(effect.caller)) this.broken(8, `caller ${effect.caller} is answered twice.`);
    this.answered.add(effect.caller);
    if (type !== "admit") return;
    this.onWork(effect.holder.lease.token);
    if (this.stages.has(effect.holder.lease.token))
      this.broken(3, `${effect.holder.name} takes new work while it stops.`);
  }

  onCheckpointCall({ holder, call }) {
    const { name, lease } = holder;
    const { daemon, disk, hardware } = this.sim;
    const process = hardware.processes.get(lease.token);
    const answeredAt = this.answeredAt.get(lease.token);
    if (answeredAt === Infinity) this.broken(11, `${name} gets two calls at once.`);
    this.answeredAt.set(lease.token, Infinity);
    if (call === "inspect" && holder.phase.name === "unparking" && !this.isRecovering) this.onGrant(holder);
    if (call === "lock") {
      const { requests, isOpen } = daemon.attempts.get(lease.token);
      if (requests.size > 0 || isOpen) this.broken(3, `${name} is parked before it has drained.`);
      if (!disk.record(holder.id).recovery.suspension)
        this.broken(6, `${name} is locked before that is stored.`);
      const wasLost = this.runs.get(holder.id)?.some(({ isRuined }) => isRuined);
      const isBarred = hardware
        .listed(lease.devices[0])
        .some((one) => one.pid === process?.pid && one.parkObstacle);
      if (
        holder.task?.park === false ||
        isBarred ||
        this.sim.setup.parkObstacle ||
        (wasLost && this.lost.has(holder.id))
      )
        this.broken(11, `${name} is parked, and must not be.`);
    }
    if (call === "checkpoint" && process?.alive && amountOf(lease, "memory") < total(process.uses.values()))
      this.broken(1, `${name} is checkpointed, and the host memory for its copy is not leased.`);
    if (call === "restore" && process?.alive) this.checkRestore(holder, process, answeredAt);
  }

  checkRestore({ name, lease }, { copy, token }, answeredAt) {
    if (!(this.reading?.startedAt > answeredAt)) this.broken(11, `${name} is restored on an old reading.`);
    for (const [uuid, mib] of copy ?? []) {
      const { totalMib } = this.sim.hardware.cards.find((card) => card.uuid === uuid);
      const othersMib = this.reading.usedMib.get(uuid) - (this.reading.uses.get(token)?.get(uuid) ?? 0);
      if (uuid !== lease.devices[0] || !(othersMib + mib <= totalMib - RESERVED_MIB))
        this.broken(
          11,
          `${name} is restored to ${uuid}, where ${othersMib} MiB are taken and it needs ${mib}.`,
        );
    }
  }

  /** Only what takes more than its lease, or has none, can get in between the reading and the restore. */
  onFailedRestore({ name }) {
    const { tame, exact } = this.sim.setup;
    if (tame && exact && !this.hasGuessed) this.broken(11, `${name} finds too little VRAM at its restore.`);
  }

  onReleased(token) {
    if (this.sim.disk.handles.has(token)) this.broken(6, `${token} is let go before its end is stored.`);
    this.sim.faults.oldTokens.push(token);
  }

  onProgress({ reason, workload, phase, forWaiter }) {
    const limitedTo = phase === "stopping" && reason === "evicted" && forWaiter?.task?.limitedTo;
    if (limitedTo && workload.task?.preemptible === false && workload.owner !== limitedTo)
      this.broken(9, `${workload.name} is replaced by ${limitedTo}, and is not theirs.`);
    if (
      phase === "stopping" &&
      reason === "session_idle_timeout" &&
      this.signsAreUnknown &&
      !this.isRecovering
    )
      this.broken(10, `${workload.name} lapses, though it is not known to be idle.`);
  }

  onLaunch(holder) {
    const { lease } = holder;
    if (this.tokens.has(lease.token)) this.broken(7, `the token ${lease.token} names two attempts.`);
    this.tokens.add(lease.token);
    if (lease.container && this.sim.daemon.state.runtimes.get("docker")?.fault)
      this.broken(10, `${holder.name} is granted a lease, and its runtime does not answer.`);
    if (holder.task?.container && !this.sim.runtime.images.has(lease.container.image))
      this.broken(5, `${holder.name} holds a lease while its image is pulled.`);
    const { caps, capsFor } = this.sim.setup.settings;
    const own = [...this.sim.daemon.state.holders].filter(({ owner }) => owner === holder.owner);
    if (own.filter(({ kind }) => kind === "session").length > (capsFor.get(holder.owner) ?? caps).sessions)
      this.broken(1, `with ${holder.name}, ${holder.owner} has more sessions than their cap.`);
    const { after = [], afterAny = [] } = this.accepted.get(holder.id)?.task ?? {};
    for (const id of after) {
      const { state, reason } = this.sim.disk.record(id) ?? {};
      if (state !== "ended" || (reason !== "completed" && !afterAny.includes(id)))
        this.broken(6, `${holder.name} is launched, and ${id} before it has not completed.`);
    }
    this.onGrant(holder);
  }

  onGrant(holder) {
    const { state } = this.sim.daemon;
    const { id, name, lease } = holder;
    const modelSets = this.specs.find((spec) => spec.name === name)?.runsWith;
    const earlier = [...state.holders].filter(
      (other) =>
        other.kind === "model" &&
        other !== holder &&
        other.state === "running" &&
        !state.models.get(other.name)?.spec.copyOf,
    );
    if (modelSets?.every((set) => earlier.some((other) => !set.includes(other.name))))
      this.broken(
        1,
        `${name} starts beside ${earlier.map((other) => other.name)}, which its config rules out.`,
      );
    this.onWork(lease.token);
    if (this.sim.disk.record(id)?.lease?.token !== lease.token)
      this.broken(6, `${name} is launched before it is stored.`);
    if (this.stopped.has(id) || this.stoppedForGood.has(id))
      this.broken(9, `${name} is launched after its stop.`);
    const isSpared = holder.kind === "model" && holder.claim.gpus === 0;
    if (!isSpared && state.pauses.some(({ device }) => device === null || lease.devices.includes(device)))
      this.broken(9, `${name} is launched in a pause.`);
    // What a sleeper keeps may be an estimate, in which foreign use hides. The exact check below has it.
    if (!mayBeOffCard(holder)) this.reading?.grantedSince.add(lease);
    // A parked session never gave up its CPUs, so they are not granted anew.
    const isKept = (pool) => pool === "cpu" && holder.kind === "session" && holder.phase.name === "unparking";
    for (const { pool } of lease.portions) if (!isKept(pool)) this.checkGrant(holder, pool);
  }

  checkGrant({ name, lease, task, phase }, pool) {
    const { daemon, hardware, setup, timeline } = this.sim;
    const { memoryBudget, cpuBudget, headroomMib } = setup.settings;
    const card = hardware.cards.find(({ uuid }) => uuid === pool);
    const usedMib = this.reading?.usedMib.get(pool);
    if (card && usedMib === undefined)
      this.broken(10, `${name} is granted ${pool}, which could not be read.`);
    const leases = [...daemon.state.holders].map((holder) => holder.lease);
    const isForcedNow = ({ lease, phase }) =>
      lease.bestEffort && (phase.suspension?.sinceMs ?? lease.grantedAtMs) === timeline.nowMs;
    if ([...daemon.state.holders].some(isForcedNow)) return;
    const budget =
      pool === "memory" ? Number(memoryBudget) || HOST.memoryMib : Number(cpuBudget) || HOST.centiCpus;
    const capacity = card ? card.totalMib - RESERVED_MIB - headroomMib : budget;
    const mustFit = (amount, what) =>
      amount <= capacity ||
      this.broken(1, `with ${name}, ${what} on ${pool} come to ${amount} of ${capacity}.`);
    mustFit(
      sum(leases, (one) => amountOf(one, pool)),
      "the claims",
    );
    if (!card) return;
    const [kept] = card === hardware.cards[0] && task ? setup.settings.modelRoom : [];
    const ofTasks = sum(daemon.state.holders, (one) => (one.task ? amountOf(one.lease, pool) : 0));
    // A task that was too large for the rest of the card when it was parked could otherwise never return.
    const mayOverrun = kept && phase.name === "unparking" && amountOf(lease, pool) + kept.share > capacity;
    if (kept && !mayOverrun) mustFit(ofTasks + kept.share, "the tasks and the room for models");
    if (timeline.nowMs - this.reading.atMs > FRESH_MS)
      this.broken(1, `${name} is granted on an old reading.`);
    const fresh = [...this.reading.grantedSince].filter((one) => one === lease || leases.includes(one));
    const offCard = [...daemon.state.holders].filter(mayBeOffCard).map((holder) => holder.lease);
    const unusedOf = (one) =>
      hardware.processes.get(one.token)?.alive === false
        ? 0
        : Math.max(0, amountOf(one, pool) - (this.reading.uses.get(one.token)?.get(pool) ?? 0));
    mustFit(
      usedMib + sum(fresh, (one) => (offCard.includes(one) ? 0 : unusedOf(one))),
      "what was read and the grants since",
    );
    // Until a card has listed a process of ours, foreign use on it is an estimate.
    const isGuess = !daemon.state.driverReportsOurPids && daemon.state.foreign.get(pool).estimated;
    this.hasGuessed ||= isGuess;
    if (setup.exact && !isGuess)
      mustFit(usedMib + sum(leases, unusedOf), "what was read and what is yet to be allocated");
  }

  onOutOfMemory({ name }, pool) {
    const { tame, exact } = this.sim.setup;
    if (tame && exact && !this.hasGuessed)
      this.broken(1, `${name} finds less on ${pool} than it was granted.`);
  }

  onEnd(token, attempt) {
    const { timeline, setup } = this.sim;
    const stage = this.stages.get(token);
    if (!this.tokens.has(token) && this.sim.hardware.processes.has(token))
      this.broken(7, `${token} is not ours.`);
    if (!stage) this.broken(3, `${token} is ended with its door open.`);
    stage.isEnded = true;
    const hadItsDrain = timeline.nowMs - stage.closedAtMs >= setup.settings.drainMs;
    if (attempt?.requests.size > 0 && !hadItsDrain && !this.hurried.has(attempt.id))
      this.broken(3, `${attempt.name} is ended with requests in flight, before its drain is over.`);
  }

  onReceipt(terms, { type, workloads = [], problem }) {
    const { state } = this.sim.daemon;
    // Kernels share a name, as restarts of one another.
    if (type === "refuse" && !terms.task.isKernel) this.refusedNames.add(terms.name);
    if (problem?.code === "gpu_unverifiable" && terms.claim.gpus === 0)
      this.broken(10, "CPU work is refused for a GPU.");
    for (const { id, name } of workloads) {
      if (!this.sim.disk.has(id)) this.broken(6, `${name} is acknowledged before it is stored.`);
      if (this.accepted.has(id)) this.broken(6, `the ID ${id} is given out twice.`);
      this.accepted.set(id, terms);
      const isKnown = state.faults.length === 0 && state.devices.every(({ usedMib }) => usedMib !== null);
      if (
        terms.claim.vram > 50_000 &&
        isKnown &&
        this.reading.atMs < this.sim.timeline.nowMs &&
        terms.task.onConflict !== "best_effort"
      )
        this.broken(5, `${name} can never fit, and is accepted.`);
    }
  }

  onRun(process) {
    const { id, name, kind } = process;
    if (this.refusedNames.has(name.replace(/\[.*/, "")))
      this.broken(6, `${name} runs, though it was refused.`);
    const isSame = (other) => (kind === "model" ? other.name === name : other.id === id);
    if (this.sim.hardware.living.some((other) => other !== process && isSame(other)))
      this.broken(6, `${name} runs twice at once.`);
    const earlier = this.runs.get(id) ?? [];
    this.runs.set(id, [...earlier, process]);
    const { retriesLeft = 0, preemptible } = this.accepted.get(id)?.task ?? {};
    if (kind === "model" || !this.accepted.has(id)) return;
    const requeues = this.requeues.get(id) ?? 0;
    if (
      earlier.length >
      retriesLeft + requeues + (preemptible ? MAX_PREEMPTIONS : 0) + Number(this.lost.has(id))
    )
      this.broken(6, `${name} runs once too often.`);
    // A job that is preempted, or stopped as lost in parking, may well save its state and exit with 0.
    if (!preemptible && !this.lost.has(id) && requeues === 0 && earlier.some(({ exit }) => exit === 0))
      this.broken(6, `${name} runs again after it has completed.`);
  }

  onCommit({ workloads, submissions }) {
    for (const { id } of submissions.flatMap((one) => one.workloads)) this.submitted.add(id);
    for (const id of this.stopped) if (this.sim.disk.has(id)) this.stoppedForGood.add(id);
    for (const { id, name, end, lease, task } of workloads) {
      if (task?.wasLostInParking) this.lost.add(id);
      const process = lease && this.runs.get(id)?.find(({ token }) => token === lease.token);
      if (end && task && typeof process?.exit === "number" && end.exitCode !== process.exit)
        this.broken(6, `${name} exited with ${process.exit}, and ${end.exitCode} is recorded.`);
      if (end?.reason === "completed" && process?.exit !== 0) this.broken(6, `${name} did not complete.`);
    }
  }

  afterStep() {
    const { daemon, hardware, disk } = this.sim;
    const { state } = daemon;
    const leases = new Map([...state.holders].map((holder) => [holder.lease.token, holder.lease]));
    for (const { token, name, alive } of hardware.processes.values())
      if (alive && !leases.has(token)) this.broken(2, `${name} (${token}) lives, and has no lease.`);
    for (const [token, lease] of this.leases) if (!leases.has(token)) this.checkRelease(lease);
    this.leases = leases;
    for (const holder of state.holders) this.checkHolder(holder);
    this.checkWaiters(state);
    for (const id of this.isRecovering ? disk.unfinished : [])
      if (!state.waiters.has(id) && !this.leaseOf(id) && disk.fault !== "fails")
        this.broken(6, `${id} is forgotten.`);
    for (const id of this.isRecovering ? this.submitted : [])
      if (!disk.workloads.has(id) && !state.waiters.has(id) && disk.fault !== "fails")
        this.broken(6, `${id} is forgotten, though the rest of its array is not.`);
    for (const { id, name, task, queue } of state.waiters.values())
      if (task && this.stoppedForGood.has(id) && queue.pendingChanges === 0)
        this.broken(9, `${name} stays in the queue after its stop.`);
    this.isRecovering = false;
  }

  checkRelease({ token, portions }) {
    if (!this.stages.get(token)?.isEnded) this.broken(3, `${token} is released without the barrier.`);
    const process =
      this.sim.hardware.processes.get(token) ??
      [...this.runs.values()].flat().find((one) => one.token === token);
    if (
      process?.ran &&
      portions.some(({ pool }) => pool.startsWith("GPU")) &&
      !(this.reading?.startedAt > process.diedAt)
    )
      this.broken(2, `${token} is released before its card has been read again.`);
  }

  checkHolder(holder) {
    const { id, kind, name, state, stop, lease } = holder;
    const { daemon, hardware, setup, timeline } = this.sim;
    const { token, service, idle } = lease;
    const process = hardware.processes.get(token);
    if (holder.phase.name === "running" && process?.alive && process.cuda !== "running")
      this.broken(11, `${name} is taken to be running, and is ${process.cuda}.`);
    if ((state === "stopping" || state === "stuck") !== Boolean(stop?.reason) && !holder.parked)
      this.broken(3, `${name} is ${state}.`);
    // On a card that lists no processes, a reservation's owner cannot be told from anyone else.
    if (kind === "reservation" && !(setup.exact && daemon.state.driverReportsOurPids))
      this.workAtMs.set(token, Infinity);
    const clock = service ?? idle;
    if (clock?.lastActiveAtMs > (this.workAtMs.get(token) ?? timeline.nowMs))
      this.broken(4, `the idle clock of ${name} has moved, and no one has used it.`);
    if (this.stopped.has(id) && !stop) this.broken(9, `${name} goes on after its stop.`);
    if (kind === "model" && !stop && !this.specs.some(({ fingerprint }) => fingerprint === lease.fingerprint))
      this.broken(9, `${name} goes on after its config has changed.`);
    if (state === "running" && service && process && !process.ready)
      this.broken(9, `${name} is taken for ready, and is not.`);
    if (
      FAILURES.includes(stop?.reason) &&
      process?.alive &&
      process.ran &&
      !process.stalled &&
      !process.isRuined &&
      !mayBeOffCard(holder)
    )
      this.broken(9, `${name} is stopped as ${stop.reason}, and there is nothing wrong with it.`);
  }

  /** To put a wait into words takes time, so each step does it for one waiter, in turn. */
  checkWaiters(state) {
    const waiters = [...state.waiters.values()];
    for (const { name, claim, task, queue } of waiters) {
      if (claim.gpus === 0 && !task?.needs.length && queue.verdict.code === "gpu_unverifiable")
        this.broken(10, `${name} needs no GPU, and waits for one to be read.`);
      if (
        task &&
        !task.container &&
        task.needs.length === 0 &&
        queue.verdict.problem?.code === "runtime_unavailable"
      )
        this.broken(10, `${name} has no image, and waits for a runtime.`);
    }
    const waiter = waiters[this.sim.steps % waiters.length];
    if (!waiter) return;
    const { code, message, blockedBy } = explain(state, waiter, this.sim.timeline.nowMs);
    const namesNoOne =
      ["gpu_lease_conflict", "behind_waiter", "waiting_for_turn"].includes(code) && blockedBy.length === 0;
    if (
      namesNoOne ||
      /undefined|NaN|Infinity/.test(message) ||
      // A kernel's room is held for its restart, for half a minute.
      blockedBy.some(
        ({ end, task }) => end && !(task?.isKernel && this.sim.timeline.nowMs - end.atMs <= 30_100),
      )
    )
      this.broken(5, `${waiter.name} has no true reason to wait: ${code}: ${message}`);
  }

  leaseOf(id) {
    return [...this.sim.daemon.state.holders].find((holder) => holder.id === id)?.lease;
  }
}
