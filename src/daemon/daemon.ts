/** What the ways in (the gateway, the control API) can ask of the daemon. */

import { fail, type Problem, ProblemError } from "../common/problem.js";
import type { DaemonConfig } from "../config/options.js";
import {
  admissionOf,
  applicantOf,
  type Event,
  explain,
  failedTeardownsOf,
  type Holder,
  isUp,
  ledgerOf,
  nameableDevices,
  type State,
  selects,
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
import type { Callers } from "./loop/callers.js";
import { Executor } from "./loop/executor.js";
import type { Parts } from "./parts.js";
import { type Subject, subjectOf } from "./subjects.js";
import type { NestedRuns } from "./submissions/nested-runs.js";
import { Submissions } from "./submissions/submissions.js";

/** A person who asks for the status gets a reading this fresh, if it comes this quickly. */
const REFRESH_MS = 1000;
/** Long enough for a GPU tool that is slow, and takes a second for each of its calls. */
const CHECK_TIMEOUT_MS = 8000;

export class Daemon {
  readonly submissions: Submissions;
  /** Why the config as it now is on disk is not in force. */
  configError: string | null = null;
  /** Set in a fleet: what to say of a name that means nothing here. */
  hintFor: ((name: string) => string | undefined) | undefined;
  private readonly executor: Executor;
  private byName = new Map<string, Recipe>();

  constructor(
    readonly parts: Parts,
    config: DaemonConfig,
  ) {
    this.executor = new Executor(parts, config);
    this.submissions = new Submissions(parts, this.executor);
    this.index(config.recipes);
  }

  get config(): DaemonConfig {
    return this.executor.config;
  }

  /** To be read only. Every change goes through the loop. */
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

  get recipes(): Recipe[] {
    return [...this.executor.recipes.values()];
  }

  /** Until then it only looks: a daemon that cannot start must not have launched or stopped anything. */
  async start(): Promise<void> {
    this.parts.store.start();
    await this.executor.orphans.start();
    this.executor.loop.start();
  }

  configure(config: DaemonConfig): void {
    this.executor.configure(config);
    this.index(config.recipes);
  }

  findModel(nameOrAlias: string): Recipe | undefined {
    return this.byName.get(nameOrAlias);
  }

  model(nameOrAlias: string): Recipe {
    return this.findModel(nameOrAlias) ?? this.refuseModel(nameOrAlias);
  }

  refuseModel(nameOrAlias: string): never {
    const message = `There is no model "${nameOrAlias.slice(0, 200)}".${didYouMean(nameOrAlias, this.byName.keys())}`;
    const elsewhere = this.hintFor?.(nameOrAlias);
    if (elsewhere)
      fail("model_not_found", `There is no model "${nameOrAlias.slice(0, 200)}" here.`, elsewhere);
    const hint =
      this.byName.size > 0
        ? "List them with `hotdesk models`, or at /v1/models."
        : "Add one to the config, or serve with --models-dir.";
    return fail(
      "model_not_found",
      message,
      this.configError ? `The edited config is not in force: see \`hotdesk status\`.` : hint,
    );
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

  /** Of several with one name, those of the `asking` user come first. */
  subject(idOrName: string, asking?: Account): Subject {
    return subjectOf(this, idOrName, asking);
  }

  /** What a job, a session or a reservation has been granted. Nothing, if it holds no lease. */
  attemptOf({ lease }: Workload): TaskAttempt | undefined {
    return this.executor.attempts.taskOf(lease?.token);
  }

  /** Where a model's attempt serves. */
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

  /** Brings the state up to date with the backends. */
  settled(): Promise<void> {
    return this.executor.loop.until(() => true);
  }

  firstReading(): Promise<void> {
    return this.executor.loop.until(() => this.state.sensors.gpu.finished > 0);
  }

  /** Brings it up to date with the hardware too, unless that is slow to answer. */
  refresh(maxAgeMs = REFRESH_MS): Promise<void> {
    const { loop } = this.executor;
    const { gpu, host } = this.state.sensors;
    const hangs = gpu.started > gpu.finished && nowMs() - gpu.startedAtMs > REFRESH_MS;
    const wantedAtMs = nowMs() - maxAgeMs;
    const isFresh = () => [gpu, host].every(({ finishedAtMs }) => finishedAtMs >= wantedAtMs);
    loop.send({ type: "refresh", maxAgeMs });
    return loop.until(
      () => hangs || isFresh(),
      AbortSignal.timeout(maxAgeMs === 0 ? this.config.probeTimeoutMs : REFRESH_MS),
    );
  }

  /** Resolves once the planner has more to say of it than that the hardware is being read, unless that hangs. */
  async checked(workload: Workload): Promise<void> {
    const isChecking = () => {
      const waiter = this.state.waiters.get(workload.id);
      return waiter !== undefined && verdictOf(this.state, waiter, nowMs()).code === "checking";
    };
    if (isChecking()) await this.until(() => !isChecking(), AbortSignal.timeout(CHECK_TIMEOUT_MS));
  }

  /** `models` are those that were named, whether or not they have a workload. */
  async stop(
    workloads: Workload[],
    drain: boolean,
    message = "on request",
    models: string[] = [],
  ): Promise<void> {
    const gone = this.untilGone(() => workloads);
    this.executor.loop.send({ type: "stop", ids: workloads.map(({ id }) => id), models, drain, message });
    await gone;
  }

  /** Why a model that is not loaded would be refused, if it would, whatever else ran. */
  async launchRefusal(recipe: Recipe): Promise<Problem | undefined> {
    const model = this.state.models.get(recipe.spec.name);
    if (!model || isUp(model.holder)) return undefined;
    const [refusal] = admissionOf(this.state, ledgerOf(this.state), applicantOf(model), nowMs()).problems;
    return refusal ?? (await obstacleTo(recipe, this.state, this.parts.users.asService));
  }

  /** Resolves once the models are unloaded. `null` is the whole machine. */
  async pause(devices: string[] | null, forMs: number): Promise<void> {
    await this.send({ type: "pause", devices, forMs });
    const unloading = victimsOfPause(this.state, devices).filter(({ stop }) => stop);
    await this.untilGone(() => unloading);
  }

  /** Resolves once all that has to stop is gone and no launch is half done. Rejects if one is stuck. */
  async shutDown(drain: boolean, all: boolean): Promise<void> {
    const holders = () => [...this.state.holders];
    await this.send({ type: "shutdown", drain, all });
    await this.until(() =>
      holders().every(({ state, task }) => state !== "starting" || task?.start === "client"),
    );
    await this.untilGone(() => holders().filter(({ stop }) => stop));
  }

  /** Brings the spans on the disk up to now. */
  async measure(): Promise<void> {
    await this.settled();
    this.executor.saveSpans();
  }

  close(): void {
    this.executor.close();
  }

  private index(recipes: Recipe[]): void {
    this.byName = new Map(
      recipes.flatMap((recipe) => [recipe.spec.name, ...recipe.aliases].map((name) => [name, recipe])),
    );
  }

  /** The UUIDs of these devices; for none, `null`. */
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

  /** One that is stuck already gets one more try before we give up on it. */
  private async untilGone(workloads: () => Workload[]): Promise<void> {
    const tries = new Map(workloads().map((workload) => [workload, failedTeardownsOf(workload)]));
    const resists = (workload: Workload) => failedTeardownsOf(workload) > (tries.get(workload) ?? 0);
    await this.executor.loop.until(() =>
      workloads().every((workload) => workload.state === "ended" || resists(workload)),
    );
    const stuck = workloads().find(resists);
    if (stuck)
      fail(
        "stuck",
        explain(this.state, stuck, nowMs()).message,
        "End what is left by hand. Its lease is released once it is gone.",
      );
  }
}
