/** The live attempts: creates them from grants, and recovers them after a restart. */
import type { DaemonConfig } from "../../config/options.js";
import { type Effect, type Holder, isEnding, type State } from "../../core/index.js";
import type { Recipe } from "../../engines/recipe.js";
import type { Backend } from "../backends/backend.js";
import { engineLimitsOf } from "../launch/engine-limits.js";
import { leaseEnvironmentOf } from "../launch/environment.js";
import type { AttemptParts } from "./attempt.js";
import { ModelAttempt } from "./model-attempt.js";
import { TaskAttempt } from "./task-attempt.js";

export class Attempts {
  private readonly byToken = new Map<string, ModelAttempt | TaskAttempt>();

  constructor(private readonly parts: AttemptParts) {}

  get all(): (ModelAttempt | TaskAttempt)[] {
    return [...this.byToken.values()];
  }

  get tasks(): TaskAttempt[] {
    return this.all.filter((attempt) => attempt instanceof TaskAttempt);
  }

  get backends(): Backend[] {
    return this.all.flatMap((attempt) => (attempt instanceof ModelAttempt && attempt.backend) || []);
  }

  modelOf(token: string): ModelAttempt | undefined {
    const attempt = this.byToken.get(token);
    return attempt instanceof ModelAttempt ? attempt : undefined;
  }

  of(token: string): ModelAttempt | TaskAttempt | undefined {
    return this.byToken.get(token);
  }

  backendOf(token: string): Backend | undefined {
    return this.modelOf(token)?.backend;
  }

  /** The context that was chosen for the model's attempt, if it has one of this command that is not on its way out. */
  contextOf(model: string, fingerprint: string): number | undefined {
    for (const attempt of this.byToken.values()) {
      const { name, lease } = attempt.holder;
      if (
        attempt instanceof ModelAttempt &&
        name === model &&
        lease.fingerprint === fingerprint &&
        !isEnding(attempt.holder)
      )
        return attempt.chosenContext;
    }
    return undefined;
  }

  taskOf(token: string | undefined): TaskAttempt | undefined {
    const attempt = this.byToken.get(token ?? "");
    return attempt instanceof TaskAttempt ? attempt : undefined;
  }

  launch(state: State, holder: Holder, recipe: Recipe | undefined): void {
    const leaseEnv = leaseEnvironmentOf(state, holder);
    if (holder.task) {
      const cards = state.devices.filter(({ uuid }) => holder.lease.devices.includes(uuid));
      const present = cards.flatMap(({ processes }) => processes?.map(({ pid }) => pid) ?? []);
      this.add(new TaskAttempt(holder, this.parts)).launch(leaseEnv, present);
    } else if (recipe) {
      const line = `[hotdesk] ${new Date().toISOString()} launching workload ${holder.id}\n`;
      this.parts.logs.ofModel(holder.name).append(line);
      const limits = engineLimitsOf(state, holder, recipe);
      void this.add(new ModelAttempt(holder, this.parts)).launch(recipe, leaseEnv, limits);
    }
  }

  adopt(holder: Holder): void {
    this.add(new TaskAttempt(holder, this.parts)).recover();
  }

  recover(holders: Holder[], recipeOf: (name: string) => Recipe | undefined): void {
    for (const holder of holders) {
      if (holder.task) this.adopt(holder);
      else this.add(new ModelAttempt(holder, this.parts)).recoverAs(recipeOf(holder.name));
    }
    this.parts.drivers.sweep(this.all);
  }

  end({ token, cause, final }: Extract<Effect, { type: "end" }>, { killAfterMs }: DaemonConfig): void {
    const attempt = this.byToken.get(token);
    this.backendOf(token)?.close(cause, final);
    const ownMs = attempt?.holder.task?.killAfterMs ?? this.backendOf(token)?.recipe.killAfterMs;
    if (attempt)
      void attempt.end(ownMs ?? (attempt.holder.kind === "job" ? killAfterMs.ofJob : killAfterMs.ofOther));
    else this.parts.loop.send({ type: "gone", token });
  }

  release(token: string): void {
    const attempt = this.byToken.get(token);
    this.byToken.delete(token);
    attempt?.dispose();
    if (attempt) this.parts.logs.noteFinished(attempt.holder);
  }

  private add<T extends ModelAttempt | TaskAttempt>(attempt: T): T {
    this.byToken.set(attempt.token, attempt);
    return attempt;
  }
}
