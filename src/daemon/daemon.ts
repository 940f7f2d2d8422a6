/** What the ways in (the gateway, the control API) can ask of the daemon. */

import { explain } from "../core/explain.js";
import { GAUGES } from "../core/gauges.js";
import { isOnAnyOf } from "../core/pause.js";
import { fail, ProblemError } from "../core/problem.js";
import { selects, unknownDevice } from "../core/selectors.js";
import { managedDevices, type State } from "../core/state.js";
import type { Workload } from "../core/workload.js";
import type { Recipe } from "../engines/engine.js";
import { recordOf, type WorkloadRecord } from "../store/records.js";
import { didYouMean } from "../system/nearest.js";
import { nowMs, wallOffsetMs } from "../system/time.js";
import type { Reception } from "./reception.js";
import { type DaemonConfig, type Parts, Runtime } from "./runtime.js";

/** A person who asks for the status gets a reading this fresh, if it comes this quickly. */
const REFRESH_MS = 1000;

/** What an ID or a model's name stands for. */
export interface Subject {
  recipe: Recipe | undefined;
  /** The waiter comes first. A model has two while a successor waits for its old attempt to go. */
  live: Workload[];
  /** Of the first live one, or else the latest. A model that was never loaded has none. */
  record: WorkloadRecord | undefined;
}

export class Daemon {
  private readonly runtime: Runtime;
  private byName = new Map<string, Recipe>();

  constructor(
    readonly parts: Parts,
    config: DaemonConfig,
  ) {
    this.runtime = new Runtime(parts, config);
    this.index(config.recipes);
  }

  /** To be read only. Every change goes through the loop. */
  get state(): State {
    return this.runtime.loop.state;
  }

  get reception(): Reception {
    return this.runtime.reception;
  }

  get recipes(): Recipe[] {
    return [...this.runtime.recipes.values()];
  }

  configure(config: DaemonConfig): void {
    this.runtime.configure(config);
    this.index(config.recipes);
  }

  findModel(nameOrAlias: string): Recipe | undefined {
    return this.byName.get(nameOrAlias);
  }

  model(nameOrAlias: string): Recipe {
    const recipe = this.findModel(nameOrAlias);
    if (recipe) return recipe;
    const message = `There is no model "${nameOrAlias.slice(0, 200)}".${didYouMean(nameOrAlias, this.byName.keys())}`;
    const hint =
      this.byName.size > 0
        ? "List them with `hotdesk models`, or at /v1/models."
        : "Add one to the config, or serve with --models-dir.";
    return fail("model_not_found", message, hint);
  }

  recordOf(workload: Workload): WorkloadRecord {
    return recordOf(workload, this.parts.owner, wallOffsetMs());
  }

  subject(idOrName: string): Subject {
    const { store } = this.parts;
    const all = [...this.state.waiters, ...this.state.holders];
    if (/^\d{1,15}$/.test(idOrName) && !this.findModel(idOrName)) {
      const live = all.filter(({ id }) => id === Number(idOrName));
      const record = live[0] ? this.recordOf(live[0]) : store.workload(Number(idOrName));
      if (!record)
        fail(
          "workload_not_found",
          `There is no workload ${idOrName}.`,
          "See what is live with `hotdesk status`.",
        );
      return { recipe: undefined, live, record };
    }
    // A model that was taken out of the config still goes by its name while it drains.
    const recipe = all.some(({ name }) => name === idOrName)
      ? this.findModel(idOrName)
      : this.model(idOrName);
    const name = recipe?.spec.name ?? idOrName;
    const live = all.filter((workload) => workload.kind === "model" && workload.name === name);
    return { recipe, live, record: live[0] ? this.recordOf(live[0]) : store.latest("model", name) };
  }

  /** Brings the state up to date with the doors. */
  settled(): Promise<void> {
    return this.runtime.loop.until(() => true);
  }

  firstReading(): Promise<void> {
    return this.runtime.loop.until(() => this.state.gauges.gpu.finished > 0);
  }

  /** Brings it up to date with the hardware too, unless that is slow to answer. */
  refresh(): Promise<void> {
    const { loop } = this.runtime;
    const { gauges } = this.state;
    const hangs = gauges.gpu.started > gauges.gpu.finished && nowMs() - gauges.gpu.startedAtMs > REFRESH_MS;
    loop.send({ type: "refresh", maxAgeMs: REFRESH_MS });
    return loop.until(
      () => hangs || GAUGES.every((name) => gauges[name].finished >= gauges[name].needed),
      REFRESH_MS,
    );
  }

  async stop(workloads: Workload[], drain: boolean): Promise<void> {
    const gone = this.untilGone(() => workloads);
    this.runtime.loop.send({ type: "stop", ids: workloads.map(({ id }) => id), drain });
    await gone;
  }

  /** Resolves once the models are unloaded. No selectors is the whole machine. */
  async pause(selectors: string[], forMs: number): Promise<void> {
    const devices = await this.select(selectors);
    this.runtime.loop.send({ type: "pause", devices, forMs });
    await this.settled();
    const unloading = [...this.state.holders].filter((holder) => holder.stop && isOnAnyOf(holder, devices));
    await this.untilGone(() => unloading);
  }

  async resume(selectors: string[]): Promise<void> {
    this.runtime.loop.send({ type: "resume", devices: await this.select(selectors) });
    await this.settled();
  }

  /** Resolves once every model is gone, and rejects if one is stuck. */
  shutDown(drain: boolean): Promise<void> {
    this.runtime.loop.send({ type: "shutdown", drain });
    return this.untilGone(() => [...this.state.holders]);
  }

  close(): void {
    this.runtime.close();
  }

  private index(recipes: Recipe[]): void {
    this.byName = new Map(
      recipes.flatMap((recipe) => [recipe.spec.name, ...recipe.aliases].map((name) => [name, recipe])),
    );
  }

  private async select(selectors: string[]): Promise<string[] | null> {
    if (selectors.length === 0) return null;
    await this.firstReading();
    const devices = managedDevices(this.state);
    return selectors.flatMap((selector) => {
      const matching = devices.filter((device) => selects(selector, device));
      if (matching.length === 0) throw new ProblemError(unknownDevice(selector, devices));
      return matching.map(({ uuid }) => uuid);
    });
  }

  /** One that is stuck already gets one more try before we give up on it. */
  private async untilGone(workloads: () => Workload[]): Promise<void> {
    const tries = new Map(workloads().map((workload) => [workload, workload.stop?.tries ?? 0]));
    const resists = (workload: Workload) =>
      workload.state === "stuck" && (workload.stop?.tries ?? 0) > (tries.get(workload) ?? 0);
    await this.runtime.loop.until(() =>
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
