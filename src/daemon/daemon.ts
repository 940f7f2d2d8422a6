/** The daemon's interface to the gateway, the control API and the fleet. */

import { setTimeout } from "node:timers/promises";
import { formatMib } from "../common/format.js";
import { fail, type Problem, ProblemError } from "../common/problem.js";
import type { DaemonConfig } from "../config/options.js";
import {
  admissionOf,
  countedOn,
  type Event,
  explain,
  failedTeardownsOf,
  type Holder,
  hasReached,
  isMakingRoom,
  isOffCard,
  isParkedTask,
  isRunningOrParked,
  isUp,
  isWaiter,
  ledgerOf,
  modelFieldsOf,
  nameableDevices,
  nameOf,
  parkObstacleOf,
  type State,
  selects,
  type TermChanges,
  unknownDevice,
  verdictOf,
  victimsOfPause,
  type Workload,
} from "../core/index.js";
import type { Recipe } from "../engines/recipe.js";
import { recordOf, type WorkloadRecord } from "../store/records.js";
import { didYouMean } from "../system/nearest.js";
import { nowMs, wallOffsetMs } from "../system/time.js";
import type { Account } from "../users/account.js";
import type { Owned } from "../users/actor.js";
import type { TaskAttempt } from "./attempts/task-attempt.js";
import type { Backends } from "./backends/backends.js";
import { obstacleTo } from "./launch/prepare.js";
import { lookUp, type WorkloadLookup } from "./lookup.js";
import type { Callers } from "./loop/callers.js";
import { Executor } from "./loop/executor.js";
import type { Downloads } from "./machine/downloads.js";
import type { Parts } from "./parts.js";
import { untilApplied } from "./submissions/backlog.js";
import type { NestedRuns } from "./submissions/nested-runs.js";
import { Submissions } from "./submissions/submissions.js";

/** A status request gets a reading this fresh, if one comes this quickly. */
const REFRESH_MS = 1000;
/** Long enough for a GPU tool that is slow, and takes a second for each of its calls. */
const CHECK_TIMEOUT_MS = 8000;
/** A shutdown waits for a deferred restore that is due within this time. */
const SHUTDOWN_RETRY_MS = 5000;

const isInTransfer = (holder: Holder): boolean =>
  holder.parked !== undefined && (holder.phase.name === "unparking" || isMakingRoom(holder));

export class Daemon {
  readonly submissions: Submissions;
  /** Why the config file on disk is not in force. */
  configError: string | null = null;
  /** The hint for a name that means something elsewhere: in the fleet, or on a remote server. */
  hintFor: ((name: string) => string | undefined) | undefined;
  private readonly executor: Executor;

  constructor(
    readonly parts: Parts,
    config: DaemonConfig,
  ) {
    this.executor = new Executor(parts, config);
    this.submissions = new Submissions(parts, this.executor);
  }

  get config(): DaemonConfig {
    return this.executor.config;
  }

  /** Read only. Every change goes through the loop. */
  get state(): State {
    return this.executor.loop.state;
  }

  get callers(): Callers {
    return this.executor.callers;
  }

  get nestedRuns(): NestedRuns {
    return this.executor.nestedRuns;
  }

  get backends(): Backends {
    return this.executor.backends;
  }

  get downloads(): Downloads {
    return this.executor.downloads;
  }

  get recipes(): Recipe[] {
    return this.executor.recipes.all;
  }

  /** Nothing is launched or stopped before this call, so a daemon that fails to start does no harm. */
  async start(): Promise<void> {
    this.parts.store.start();
    await this.executor.orphans.start();
    this.executor.loop.start();
  }

  configure(config: DaemonConfig): void {
    this.executor.configure(config);
  }

  findModel(nameOrAlias: string): Recipe | undefined {
    return this.executor.recipes.find(nameOrAlias);
  }

  /** By the name that the core knows, so also of a copy on the CPU. */
  recipeOf(name: string): Recipe | undefined {
    return this.executor.recipes.get(name);
  }

  model(nameOrAlias: string): Recipe {
    return this.findModel(nameOrAlias) ?? this.refuseModel(nameOrAlias);
  }

  /** `others` are more names that the caller could have meant. */
  refuseModel(nameOrAlias: string, others: string[] = []): never {
    const names = [...this.recipes.flatMap(({ spec, aliases }) => [spec.name, ...aliases]), ...others];
    const missing = `There is no model "${nameOrAlias.slice(0, 200)}"`;
    const elsewhere = this.hintFor?.(nameOrAlias);
    if (elsewhere) fail("model_not_found", `${missing} here.`, elsewhere);
    let hint = "List them with `hotdesk models`, or at /v1/models.";
    if (names.length === 0)
      hint = "Fetch one with `hotdesk pull`, add one to the config, or serve with --models-dir.";
    if (this.configError) hint = "The edited config was not applied: see `hotdesk status`.";
    return fail("model_not_found", `${missing}.${didYouMean(nameOrAlias, names)}`, hint);
  }

  recordOf(workload: Workload): WorkloadRecord {
    return recordOf(workload, this.parts.users.owner, wallOffsetMs());
  }

  ownerOf({ owner, task }: Workload): Owned {
    return { owner: owner ?? this.parts.users.owner, uid: task?.uid };
  }

  workload(id: number): Workload | undefined {
    return this.executor.workload(id);
  }

  /** Among workloads with one name, those of the `asking` user come first. */
  lookUp(idOrName: string, asking?: Account): WorkloadLookup {
    return lookUp(this, idOrName, asking);
  }

  attemptOf({ lease }: Workload): TaskAttempt | undefined {
    return this.executor.attempts.taskOf(lease?.token);
  }

  addressOf({ lease }: Holder): { url: URL; socket: string | undefined } | undefined {
    return this.executor.attempts.backendOf(lease.token);
  }

  send(event: Event): Promise<void> {
    this.executor.loop.send(event);
    return this.settled();
  }

  until(condition: () => boolean, signal?: AbortSignal): Promise<void> {
    return this.executor.loop.until(condition, signal);
  }

  /** Calls `observe` after every turn, until `signal` aborts. */
  afterTurns(observe: () => void, signal: AbortSignal): void {
    void this.until(() => {
      observe();
      return false;
    }, signal);
  }

  /** Resolves after the next turn, when the state includes the backends' activity. */
  settled(): Promise<void> {
    return this.until(() => true);
  }

  /** Resolves once each model's context has been fitted to the hardware, unless that is slow to read. */
  async fitted(): Promise<void> {
    const { fitting } = this.executor.recipes;
    if (fitting) await Promise.race([fitting, setTimeout(CHECK_TIMEOUT_MS, undefined, { ref: false })]);
  }

  firstReading(): Promise<void> {
    return this.until(() => this.state.sensors.gpu.finished > 0);
  }

  /**
   * Brings the state up to date with the hardware, unless that is slow to answer. With a `maxAgeMs` of 0 it waits for
   * readings that start after the call, as one that is under way may have sampled the card already.
   */
  refresh(maxAgeMs = REFRESH_MS): Promise<void> {
    const { loop } = this.executor;
    const { gpu, host } = this.state.sensors;
    const hangs = gpu.started > gpu.finished && nowMs() - gpu.startedAtMs > REFRESH_MS;
    const wantedAtMs = nowMs() - maxAgeMs;
    const next = { gpu: gpu.started + 1, host: host.started + 1, sessions: 0 };
    const isFresh = () =>
      maxAgeMs === 0
        ? hasReached(this.state.sensors, next)
        : [gpu, host].every(({ finishedAtMs }) => finishedAtMs >= wantedAtMs);
    loop.send({ type: "refresh", maxAgeMs });
    return loop.until(
      () => hangs || isFresh(),
      AbortSignal.timeout(maxAgeMs === 0 ? this.config.probeTimeoutMs : REFRESH_MS),
    );
  }

  /** Waits, up to a limit, while a waiter's verdict is only that the hardware is being read. */
  async checked(workload: Workload): Promise<void> {
    const isChecking = () => {
      const waiter = this.state.waiters.get(workload.id);
      return waiter !== undefined && verdictOf(this.state, waiter, nowMs()).code === "checking";
    };
    if (isChecking()) await this.until(() => !isChecking(), AbortSignal.timeout(CHECK_TIMEOUT_MS));
  }

  /** Resolves once they are gone. `models` are the models named, even those with no workload. */
  async stop(workloads: Workload[], drain: boolean, message = "on request", models: string[] = []) {
    const gone = this.untilGone(() => workloads);
    this.executor.loop.send({ type: "stop", ids: workloads.map(({ id }) => id), models, drain, message });
    await gone;
  }

  /** Resolves once the queued ones among them have been cancelled, after a call of `stop`. */
  async cancelled(workloads: Workload[]): Promise<void> {
    await this.settled();
    await untilApplied(this.executor.loop, workloads);
  }

  /** Resolves to the workloads that the changes apply to, once each has been changed. */
  async update(ids: number[], changes: TermChanges): Promise<Workload[]> {
    const { workloads } = await this.callers.update(ids, changes);
    await untilApplied(this.executor.loop, workloads);
    return workloads;
  }

  /** Sets the idle time after which a loaded model is unloaded, in place of its `ttl`, until it next loads. */
  keepLoaded(model: string, idleMs: number): Promise<void> {
    return this.send({ type: "keep_loaded", model, idleMs });
  }

  /** Why a model that is not loaded would be refused, however much room there was. */
  async launchRefusal(recipe: Recipe): Promise<Problem | undefined> {
    const model = this.state.models.get(recipe.spec.name);
    if (!model || isUp(model.holder)) return undefined;
    const [refusal] = admissionOf(this.state, ledgerOf(this.state), modelFieldsOf(model), nowMs()).problems;
    return refusal ?? (await obstacleTo(recipe, this.state, this.parts.users.asService));
  }

  /** Resolves once the card shows that the workload's memory has gone. */
  async park(workload: Workload, signal: AbortSignal): Promise<void> {
    const refuse = (cause: string, hint: string) =>
      fail("cannot_park", `${nameOf(workload)} cannot be parked, as ${cause}.`, hint);
    await this.refresh(0);
    if (!isRunningOrParked(workload))
      return refuse(`it is ${workload.state}`, "Only what is running can be parked.");
    const { lease } = workload;
    if (lease.devices.length === 0) return refuse("it has no GPU", "Parking frees only GPU memory.");
    await this.send({ type: "park", id: workload.id });
    const isOver = () => workload.lease !== lease || workload.state === "ended" || workload.state === "stuck";
    const isSettled = () => workload.phase.name === "suspended" && !isMakingRoom(workload);
    await this.until(
      () => isSettled() || isOver() || (!lease.parking?.awaitsUnpark && !workload.stop),
      signal,
    );
    if (isOffCard(workload) || signal.aborted) return;
    const hint = `\`hotdesk stop ${workload.id}\` frees its GPU by ending it.`;
    if (isSettled()) {
      const rest = formatMib(countedOn(lease, lease.devices[0] ?? ""));
      fail("cannot_park", `${nameOf(workload)} is checkpointed, but still has ${rest} on its GPU.`, hint);
    }
    if (isOver()) {
      const message = workload.end?.message ?? lease.notes?.at(-1) ?? `${nameOf(workload)} has stopped.`;
      fail("cannot_park", message, `See \`hotdesk show ${workload.id}\`.`);
    }
    const obstacle = workload.parked
      ? undefined
      : parkObstacleOf(this.state, ledgerOf(this.state), workload, nowMs());
    if (obstacle) refuse(obstacle, hint);
    fail(
      "cannot_park",
      `${nameOf(workload)} was unparked meanwhile.`,
      "Park it again, if you still want that.",
    );
  }

  /** Resolves once the models are unloaded, and what may be parked is. `null` is the whole machine. */
  async pause(devices: string[] | null, forMs: number, heldBy?: string): Promise<void> {
    await this.send({ type: "pause", devices, forMs, heldBy });
    const unloading = victimsOfPause(this.state, devices).filter(({ stop }) => stop);
    await this.untilGone(() => unloading);
    // A task is parked only once a reading has shown its processes.
    if ([...this.state.holders].some(({ task, lease }) => task && lease.devices.length > 0))
      await this.refresh(0);
    await this.until(() => ![...this.state.holders].some(isInTransfer));
  }

  /** Resolves once all that has to stop is gone and no launch is half done. Rejects if a workload is stuck. */
  async shutDown(drain: boolean, all: boolean): Promise<void> {
    const holders = () => [...this.state.holders];
    await this.send({ type: "shutdown", drain, all });
    await this.until(
      () =>
        this.state.backlog.entries.size === 0 &&
        holders().every(({ state, task }) => state !== "starting" || task?.start === "client"),
    );
    try {
      await this.untilGone(() => holders().filter(({ stop }) => stop));
    } finally {
      await this.unparkAll();
    }
  }

  /** With no daemon nothing could bring a parked task back, so each returns now if its room is free. */
  private async unparkAll(): Promise<void> {
    const mayYetReturn = (holder: Holder) => {
      if (!isWaiter(holder)) return isInTransfer(holder);
      const { code, untilMs = Infinity } = verdictOf(this.state, holder, nowMs());
      const isRetriedSoon = code === "restore_deferred" && untilMs - nowMs() < SHUTDOWN_RETRY_MS;
      return code === "checking" || code === "making_room" || isRetriedSoon;
    };
    const parked = () => [...this.state.holders].filter(isParkedTask);
    await this.until(() => !parked().some(mayYetReturn));
    for (const holder of parked())
      this.parts.journal.warn(`${nameOf(holder)} stays parked, and can return when the daemon starts again.`);
  }

  /** Stores the usage spans up to now. */
  async measure(): Promise<void> {
    await this.settled();
    this.executor.saveSpans();
  }

  close(): void {
    this.executor.close();
  }

  /** The UUIDs of the selected devices, or `null` if there are no selectors. */
  async select(selectors: string[]): Promise<string[] | null> {
    if (selectors.length === 0) return null;
    await this.firstReading();
    const devices = nameableDevices(this.state);
    return selectors.flatMap((selector) => {
      const matching = devices.filter((device) => selects(selector, device));
      if (matching.length === 0) throw new ProblemError(unknownDevice(selector, devices));
      return matching.map(({ uuid }) => uuid);
    });
  }

  /** A workload that is already stuck gets one more teardown before this rejects. */
  private async untilGone(workloads: () => Workload[]): Promise<void> {
    const stuckBefore = [...this.state.holders].filter(({ state }) => state === "stuck");
    const tries = new Map<Workload, number>(
      stuckBefore.map((workload) => [workload, failedTeardownsOf(workload)]),
    );
    const resists = (workload: Workload) => failedTeardownsOf(workload) > (tries.get(workload) ?? 0);
    await this.until(() => workloads().every((workload) => workload.state === "ended" || resists(workload)));
    const stuck = [...this.state.holders].find((holder) => resists(holder) && workloads().includes(holder));
    if (!stuck) return;
    const hint = "Kill its remaining processes by hand. Its lease is released once they are gone.";
    fail("stuck", explain(this.state, stuck, nowMs()).message, hint);
  }
}
