/** Carries out the core's effects, and reports back what came of them as events. */
import { randomBytes } from "node:crypto";
import type { Changes, Effect, Event } from "../core/events.js";
import type { GaugeName } from "../core/gauges.js";
import { messageOf, problemOf } from "../core/problem.js";
import { newState, type Settings } from "../core/state.js";
import type { Holder, Workload } from "../core/workload.js";
import type { Driver, Run } from "../drivers/driver.js";
import type { Recipe } from "../engines/engine.js";
import { weightsOf } from "../engines/weights.js";
import type { Logs } from "../store/logs.js";
import { holderFrom, recordOf } from "../store/records.js";
import type { Store } from "../store/store.js";
import { wallOffsetMs } from "../system/time.js";
import { Attempt, type Workshop } from "./attempt.js";
import { leaseVariables } from "./environment.js";
import type { Journal } from "./journal.js";
import { Loop, type World } from "./loop.js";
import { missingPart, takenAddress } from "./prepare.js";
import { Reception } from "./reception.js";
import { Sensors } from "./sensors.js";

const ROTATION_PERIOD_MS = 2000;
const REREAD_MS = 1000;

export interface DaemonConfig {
  settings: Settings;
  killAfterMs: number;
  probeTimeoutMs: number;
  recipes: Recipe[];
}

export interface Parts {
  store: Store;
  logs: Logs;
  journal: Journal;
  driver: Driver;
  /** The user that the daemon runs as. */
  owner: string;
}

export class Runtime implements World {
  readonly loop: Loop;
  readonly reception = new Reception((event) => this.loop.send(event));
  recipes = new Map<string, Recipe>();
  private killAfterMs = 0;
  private readonly attempts = new Map<string, Attempt>();
  private readonly sensors = new Sensors(() => this.runs());
  private readonly workshop: Workshop;
  private readonly rotation = setInterval(() => this.rotateLogs(), ROTATION_PERIOD_MS);

  constructor(
    private readonly parts: Parts,
    config: DaemonConfig,
  ) {
    const { store, driver } = parts;
    const stored = { nextId: store.lastId() + 1, sizes: store.sizes(), pauses: store.pauses() };
    this.loop = new Loop(
      newState({ settings: config.settings, tokenPrefix: randomBytes(6).toString("hex"), ...stored }),
      this,
    );
    this.workshop = { driver, store, ports: new Set(), loop: this.loop };
    this.configure(config);
    this.recover();
  }

  configure({ settings, killAfterMs, probeTimeoutMs, recipes }: DaemonConfig): void {
    this.recipes = new Map(recipes.map((recipe) => [recipe.spec.name, recipe]));
    this.killAfterMs = killAfterMs;
    this.sensors.tools.timeoutMs = probeTimeoutMs;
    this.reception.queueTimeoutMs = settings.queueTimeoutMs;
    for (const { name, door } of this.attempts.values()) {
      const recipe = this.recipes.get(name);
      if (!door || recipe?.spec.fingerprint !== door.recipe.spec.fingerprint) continue;
      door.recipe = recipe;
      door.serveLine();
    }
    this.loop.send({ type: "configured", settings, models: recipes.map(({ spec }) => spec) });
  }

  takeActivity(): Event[] {
    return [...this.attempts.values()].flatMap(({ door }) => door?.takeActivity() ?? []);
  }

  commit({ workloads, sizes, pauses }: Changes): void {
    const offsetMs = wallOffsetMs();
    this.parts.store.commit({
      workloads: [...workloads].map((workload) => recordOf(workload, this.parts.owner, offsetMs)),
      sizes,
      pauses: pauses?.map((pause) => ({ ...pause, untilMs: pause.untilMs + offsetMs })),
    });
  }

  warn(message: string): void {
    this.parts.journal.warn(message);
  }

  carryOut(effect: Effect): void {
    const { loop, reception } = this;
    const attempt = "token" in effect ? this.attempts.get(effect.token) : undefined;
    switch (effect.type) {
      case "read":
        void this.read(effect.gauge);
        break;
      case "prepare":
        void this.prepare(effect.workload);
        break;
      case "launch":
        this.launch(effect.holder);
        break;
      case "open":
      case "close":
        if (!attempt?.door) break;
        attempt.door.isOpen = effect.type === "open";
        reception.doors.set(attempt.name, attempt.door);
        break;
      case "end":
        if (attempt) void attempt.end(effect, this.killAfterMs);
        else loop.send({ type: "gone", token: effect.token });
        break;
      case "released":
        attempt?.dispose();
        if (attempt) reception.doors.delete(attempt.name);
        this.attempts.delete(effect.token);
        break;
      case "admit":
        reception.answer(effect.caller)?.admit(effect.holder);
        break;
      case "refuse":
        reception.answer(effect.caller)?.refuse(effect.problem);
        break;
      case "progress":
        this.parts.journal.publish(effect.progress);
        break;
      default:
        effect satisfies never;
    }
  }

  close(): void {
    clearInterval(this.rotation);
    this.loop.close();
    this.sensors.tools.close();
  }

  /** What an earlier daemon left running goes on the ledger, and through the barrier, before all else. */
  private recover(): void {
    const { store } = this.parts;
    for (const record of store.unfinished()) {
      const holder = holderFrom(record);
      if (holder) {
        this.newAttempt(holder).recover();
        this.loop.send({ type: "left_over", holder });
        continue;
      }
      const end = {
        state: "ended",
        reason: "lost",
        message: "The daemon died while it waited.",
        endedAt: Date.now(),
      } as const;
      store.commit({ workloads: [{ ...record, ...end }], sizes: new Map(), pauses: undefined });
    }
  }

  /** A tool's failure is a reading like any other. Our own (no descriptors left) is tried again. */
  private async read(gauge: GaugeName): Promise<void> {
    const { loop, sensors } = this;
    try {
      if (gauge === "host") loop.send({ type: "host_read", reading: sensors.readHost() });
      else loop.send({ type: "gpus_read", reading: await sensors.readGpus(loop.state.devices) });
    } catch (error) {
      this.warn(`Cannot read the hardware: ${messageOf(error)}.`);
      setTimeout(() => this.read(gauge), REREAD_MS).unref();
    }
  }

  private async prepare({ id, name }: Workload): Promise<void> {
    const recipe = this.recipes.get(name);
    if (!recipe) return;
    const { address } = recipe.spec;
    // A port that one of our own attempts has is the planner's to free.
    const isOurs = () =>
      [...this.loop.state.holders].some(
        (h) => h.name === name || h.exclusions.includes(`address ${address}`),
      );
    try {
      const taken = address !== null && !isOurs() && (await takenAddress(recipe, new URL(recipe.proxy)));
      const problem = missingPart(recipe) ?? (taken && !isOurs() ? taken : undefined);
      this.loop.send(
        problem
          ? { type: "unlaunchable", id, problem }
          : { type: "prepared", id, weights: weightsOf(recipe) },
      );
    } catch (error) {
      this.loop.send({ type: "unlaunchable", id, problem: problemOf(error) });
    }
  }

  private launch(holder: Holder): void {
    const recipe = this.recipes.get(holder.name);
    if (!recipe) return;
    this.parts.logs
      .ofModel(holder.name)
      .append(`[hotdesk] ${new Date().toISOString()} launching workload ${holder.id}\n`);
    void this.newAttempt(holder).launch(recipe, leaseVariables(this.loop.state, holder), ({ url }) => {
      const message = `Waiting for ${holder.name} to answer at ${url.host}${recipe.checkEndpoint ?? ""}.`;
      this.parts.journal.publish({ phase: "waiting", workload: holder, message });
    });
  }

  private newAttempt({ name, lease }: Holder): Attempt {
    const attempt = new Attempt(lease.token, name, this.parts.logs.ofModel(name), this.workshop);
    this.attempts.set(lease.token, attempt);
    return attempt;
  }

  private runs(): [string, Run][] {
    return [...this.attempts].flatMap(([token, { run }]) => (run ? [[token, run] as [string, Run]] : []));
  }

  private rotateLogs(): void {
    for (const log of [
      this.parts.logs.daemon,
      ...[...this.attempts.values()].map((attempt) => attempt.log),
    ]) {
      try {
        log.rotateIfLarge();
      } catch (error) {
        this.warn(`Cannot rotate ${log.path}: ${messageOf(error)}.`);
      }
    }
  }
}
