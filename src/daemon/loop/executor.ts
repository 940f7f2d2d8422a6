/** Carries out the core's effects, and reports back what came of them as events. */

import { randomBytes } from "node:crypto";
import { messageOf, type Problem, problemOf } from "../../common/problem.js";
import { type DaemonConfig, sessionClocksOf } from "../../config/options.js";
import {
  type Changes,
  containersOf,
  describeXid,
  type Effect,
  type Event,
  type GpuReading,
  type Holder,
  hasReached,
  isHolder,
  liveWorkload,
  modelsLaunchedWith,
  newState,
  ownGrants,
  type SensorName,
  type Workload,
} from "../../core/index.js";
import { Meter } from "../../metrics/meter.js";
import { hostArrayRecords } from "../../notify/array-records.js";
import { attemptRecordOf, recordOf } from "../../store/records.js";
import type { Batch } from "../../store/store.js";
import { PortPicker } from "../../system/port-picker.js";
import { nowMs, wallOffsetMs } from "../../system/time.js";
import { Attempts } from "../attempts/attempts.js";
import { Backends } from "../backends/backends.js";
import { obstacleTo } from "../launch/prepare.js";
import { Recipes } from "../launch/recipes.js";
import { Containers } from "../machine/containers.js";
import { Downloads } from "../machine/downloads.js";
import { machineFaultOf } from "../machine/faults.js";
import { GRANTS_HEARTBEAT_MS, GrantFiles } from "../machine/grant-files.js";
import { Housekeeping } from "../machine/housekeeping.js";
import { ModelDownloads } from "../machine/model-downloads.js";
import { Orphans } from "../machine/orphans.js";
import { Pulls } from "../machine/pulls.js";
import { maxPidsOf, Quotas } from "../machine/quotas.js";
import { Sensors } from "../machine/sensors.js";
import { UserNames } from "../machine/user-names.js";
import type { Parts } from "../parts.js";
import { Clients } from "../submissions/clients.js";
import { NestedRuns } from "../submissions/nested-runs.js";
import { Callers } from "./callers.js";
import { Loop } from "./loop.js";
import type { World } from "./writer.js";

const REREAD_MS = 1000;
const ADJUST_MS = 5000;
const RECONNECT_GRACE_MS = 5000;

export class Executor implements World {
  readonly loop: Loop;
  readonly callers = new Callers((event) => this.loop.send(event));
  readonly backends = new Backends(this.callers);
  readonly attempts: Attempts;
  readonly sensors: Sensors;
  readonly containers: Containers;
  readonly orphans: Orphans;
  readonly downloads: Downloads;
  private readonly pulls: Pulls;
  private readonly quotas: Quotas;
  readonly clients: Clients;
  readonly recipes: Recipes;
  private readonly modelDownloads: ModelDownloads;
  private readonly housekeeping: Housekeeping;
  private readonly grantFiles: GrantFiles;
  readonly nestedRuns: NestedRuns;
  private readonly userNames = new UserNames();
  private readonly meter = new Meter((user) => this.userNames.nameOf(user));
  /** This turn has let a waiting request through to its model. */
  private hasAdmitted = false;
  private readonly timers: NodeJS.Timeout[];

  constructor(
    private readonly parts: Parts,
    public config: DaemonConfig,
  ) {
    const { store } = parts;
    const state = newState({
      settings: config.settings,
      tokenPrefix: randomBytes(6).toString("hex"),
      nextId: Math.max(store.lastId(), parts.logs.lastId) + 1,
      sizes: store.sizes(),
      pauses: store.pauses(nowMs() + RECONNECT_GRACE_MS),
    });
    this.loop = new Loop(state, this, { before: () => this.beforeTurn(), after: () => this.afterTurn() });
    this.clients = new Clients(this.loop);
    this.grantFiles = new GrantFiles(store.home, (message) => this.warn(message));
    const ports = new PortPicker();
    this.attempts = new Attempts({ ...parts, loop: this.loop, ports, maxPids: () => maxPidsOf(this.config) });
    this.sensors = new Sensors(this.attempts, store);
    this.housekeeping = new Housekeeping(parts, this.loop, this.attempts);
    this.nestedRuns = new NestedRuns(this.loop, this.attempts);
    this.containers = new Containers(parts, this.loop);
    this.orphans = new Orphans(parts, this.loop, () => sessionClocksOf(this.config));
    this.downloads = new Downloads(parts, state);
    this.modelDownloads = new ModelDownloads(this.downloads, this.loop, parts);
    this.recipes = new Recipes(this.loop, this.attempts, parts.users);
    this.pulls = new Pulls(this.containers, this.loop);
    this.quotas = new Quotas(parts, this.containers, this.attempts);
    this.takeConfig(config);
    this.recover();
    this.prepareLaunches();
    this.timers = [
      setInterval(() => this.clients.check(), 500),
      setInterval(() => this.nestedRuns.check(), 500),
      setInterval(() => this.containers.poll(), 1000),
      setInterval(() => this.housekeeping.tidy(this.config), 2000),
      setInterval(() => this.adjustContexts(), ADJUST_MS),
      setInterval(() => this.publishGrants(), GRANTS_HEARTBEAT_MS),
      setInterval(() => this.sensors.rereadLimits(), 60_000),
      setInterval(() => this.loop.until(() => true).then(() => this.saveSpans()), 60_000),
    ];
    if (parts.users.isSystem) this.timers.push(setInterval(() => this.quotas.orderKills(), 500));
  }

  configure(config: DaemonConfig): void {
    this.takeConfig(config);
    this.prepareLaunches();
  }

  private prepareLaunches(): void {
    const { drivers, users } = this.parts;
    this.recipes.readAll();
    const hasProcessModel = this.config.recipes.some(({ container }) => !container);
    drivers.process.standbys.keepForModels(hasProcessModel ? { user: users.service } : undefined);
  }

  private takeConfig(config: DaemonConfig): void {
    const { settings, probeTimeoutMs, recipes } = config;
    this.config = config;
    this.sensors.tools.timeoutMs = probeTimeoutMs;
    this.backends.queueTimeoutMs = settings.queueTimeoutMs;
    this.loop.send({ type: "configured", settings, models: this.recipes.configure(recipes) });
    for (const { container } of recipes) if (container) void this.containers.use(container.driver);
  }

  /** A live workload, or one whose end is not yet stored. */
  workload(id: number): Workload | undefined {
    return liveWorkload(this.loop.state, id) ?? this.loop.writer.unsavedWorkload(id);
  }

  takeActivity(): Event[] {
    return this.attempts.backends.flatMap((backend) => backend.takeActivity() ?? []);
  }

  shortage(): string | undefined {
    return this.parts.store.shortage();
  }

  commit({ workloads, sizes, pauses, submissions, backlog, attempts, notices }: Changes): void {
    const { store, users, notifier } = this.parts;
    // Releases the shared lock before the write to the disk, so that other daemons do not wait for that.
    this.publishGrants();
    // A fleet job's origin reports that it was queued and that it ended.
    const own = notices.filter(
      ({ type, workload }) => !(workload.task?.fleetAttempt && /^(queued|ended)$/.test(type)),
    );
    const events = notifier.eventsOf(own, users.owner, this.config.hostName, hostArrayRecords(store.queries));
    const offsetMs = wallOffsetMs();
    store.commit({
      workloads: [...workloads].map((workload) => recordOf(workload, users.owner, offsetMs)),
      submissions: submissions as Batch["submissions"],
      backlog,
      attempts: attempts
        .filter(({ unstarted }) => !unstarted)
        .map((attempt) => attemptRecordOf(attempt, offsetMs)),
      released: attempts.map(({ lease }) => lease.token),
      sizes,
      pauses,
      events,
    });
    if (events.length > 0) notifier.wakeSenders();
  }

  warn(message: string): void {
    this.parts.journal.warn(message);
  }

  carryOut(effect: Effect): void {
    const { backends, attempts } = this;
    const backend = "token" in effect ? attempts.backendOf(effect.token) : undefined;
    switch (effect.type) {
      case "read":
        // A reading takes a millisecond or two, which a request that has waited for its model should not wait for too.
        if (this.hasAdmitted) setImmediate(() => this.read(effect.sensor));
        else void this.read(effect.sensor);
        break;
      case "prepare":
        void this.prepare(effect.workload);
        break;
      case "adopt":
        attempts.adopt(effect.holder);
        break;
      case "launch":
        this.launch(effect.holder);
        break;
      case "signal":
        attempts.taskOf(effect.token)?.signal(effect.signal as NodeJS.Signals, effect.to);
        break;
      case "suspend":
        void attempts.modelOf(effect.token)?.sleep();
        break;
      case "resume":
        void attempts.modelOf(effect.holder.lease.token)?.wake(effect.holder.name);
        break;
      case "checkpoint_call":
        void attempts.of(effect.holder.lease.token)?.callDriver(effect.call, this.config.checkpointTimeoutMs);
        break;
      case "open":
      case "close":
        if (backend) backends.setOpen(backend, effect.type === "open");
        break;
      case "end":
        attempts.end(effect, this.config);
        break;
      case "released":
        if (backend) backends.remove(backend);
        this.housekeeping.tryTo(() => attempts.release(effect.token));
        break;
      case "admit":
        this.hasAdmitted = true;
        this.callers.answer(effect);
        break;
      case "accept":
      case "extended":
      case "updated":
      case "refuse":
        this.callers.answer(effect);
        break;
      case "progress": {
        const { phase, workload, message } = effect.progress;
        if (phase === "warning")
          this.housekeeping.tryTo(() => this.parts.logs.of(workload).append(`[hotdesk] ${message}\n`));
        this.parts.metrics.noteProgress(effect.progress);
        this.parts.journal.publish(effect.progress);
        break;
      }
      default:
        effect satisfies never;
    }
  }

  /** An idle daemon is not woken for this. */
  adjustContexts(): void {
    const { loop, recipes, attempts } = this;
    const isInUse = loop.state.waiters.size > 0 || attempts.backends.length > 0;
    if (isInUse && recipes.all.some(({ autoContext }) => autoContext === "fit"))
      void loop.until(() => true).then(() => recipes.adjustContexts());
  }

  saveSpans(): void {
    this.housekeeping.tryTo(() => this.meter.flush((spans) => this.parts.store.spans.save(spans)));
  }

  close(): void {
    for (const timer of this.timers) clearInterval(timer);
    this.saveSpans();
    this.loop.close();
    this.orphans.close();
    this.downloads.close();
    for (const attempt of this.attempts.all) attempt.detach();
    this.sensors.tools.close();
    this.parts.journal.flush();
  }

  private launch(holder: Holder): void {
    const { loop } = this;
    try {
      this.quotas.follow(loop.state);
      this.parts.metrics.noteGrant(loop.state, holder);
      this.attempts.launch(loop.state, holder, this.recipes.get(holder.name));
    } catch (error) {
      const fault = machineFaultOf(error);
      if (!fault) throw error;
      loop.holdOff(fault);
      loop.send({ type: "exited", token: holder.lease.token, exitCode: "unstarted" });
    }
  }

  private beforeTurn(): boolean {
    const { state, writer } = this.loop;
    // The first reading, which finds the cards, may lead to a grant in the same turn.
    if (state.sensors.gpu.finished > 0 && state.devices.length === 0 && state.faults.length === 0)
      return true;
    if (!this.grantFiles.lock()) return false;
    const grants = this.grantFiles.readOthers();
    if (grants && grants.length + state.otherGrants.length > 0) writer.send({ type: "other_grants", grants });
    return true;
  }

  private afterTurn(): void {
    const { state } = this.loop;
    this.hasAdmitted = false;
    this.publishGrants();
    this.meter.note(state, this.parts.users.owner, nowMs(), wallOffsetMs());
    for (const attempt of this.attempts.tasks) attempt.showWarning();
  }

  private publishGrants(): void {
    this.grantFiles.publish(ownGrants(this.loop.state));
  }

  /** Puts an earlier daemon's work on the ledger, ahead of any other event. */
  private recover(): void {
    const { store } = this.parts;
    const workloads = store.unfinished();
    this.loop.send({ type: "recovered", workloads, backlog: store.backlog() });
    this.attempts.recover(workloads.filter(isHolder), (name) => this.recipes.get(name));
    // A turn takes the backends' activity first, which here would be before the core knows their leases.
    for (const event of this.takeActivity()) this.loop.send(event);
    for (const workload of workloads) {
      const client =
        workload.task && workload.task.start !== "daemon" && store.details(workload.task.submission)?.process;
      if (client) this.clients.add(workload, client);
    }
  }

  /** A tool's failure is part of a reading. The daemon's own, such as too few descriptors, is retried. */
  private async read(sensor: SensorName): Promise<void> {
    const { loop, sensors } = this;
    try {
      this.quotas.follow(loop.state);
      if (sensor === "host") loop.send({ type: "host_read", reading: sensors.readHost() });
      else if (sensor === "gpu") loop.send({ type: "gpus_read", reading: await this.readGpus() });
      else loop.send({ type: "sessions_read", sessions: await sensors.readSessionActivity() });
    } catch (error) {
      this.warn(`Cannot read the hardware: ${messageOf(error)}.`);
      const fault = machineFaultOf(error);
      if (fault) loop.holdOff(fault);
      setTimeout(() => this.read(sensor), REREAD_MS).unref();
    }
  }

  private async readGpus(): Promise<GpuReading> {
    const reading = await this.sensors.readGpus(this.loop.state);
    const errors = reading.xidErrors?.map(({ uuid, xid }) => `${describeXid(xid)} on ${uuid}`);
    for (const error of new Set(errors)) this.warn(`NVIDIA's driver has reported ${error}.`);
    return reading;
  }

  /** Resolves to why the workload cannot be launched, if it cannot. */
  private async makeReady(workload: Workload): Promise<Problem | undefined> {
    const { loop, recipes } = this;
    for (const { spec } of modelsLaunchedWith(loop.state, workload)) {
      const recipe = recipes.get(spec.name);
      const failure = recipe?.hub && (await this.modelDownloads.ensure(recipe));
      if (failure) return failure;
      // The planner waits for the same readings.
      const mark = workload.queue?.mark;
      if (recipe?.autoContext === "fit" && mark)
        await Promise.all([recipes.fitting, loop.until(() => hasReached(loop.state.sensors, mark))]);
      recipes.refresh(spec.name);
    }
    const recipe = workload.task ? undefined : recipes.get(workload.name);
    let problem = recipe && (await obstacleTo(recipe, loop.state, this.parts.users.asService));
    for (const container of containersOf(loop.state, workload))
      problem ??= await this.pulls.ensure(container, workload);
    return problem;
  }

  private async prepare(workload: Workload): Promise<void> {
    const { id, task } = workload;
    try {
      const problem = await this.makeReady(workload);
      this.loop.send(problem ? { type: "unlaunchable", id, problem } : { type: "prepared", id });
    } catch (error) {
      const fault = machineFaultOf(error);
      if (fault) this.loop.holdOff(fault);
      if (!fault || !task) this.loop.send({ type: "unlaunchable", id, problem: problemOf(error) });
      else if (workload.queue) setTimeout(() => this.prepare(workload), REREAD_MS).unref();
    }
  }
}
