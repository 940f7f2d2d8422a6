/** The attempts that are under way: makes them from grants, and finds them again after a restart. */
import type { DaemonConfig } from "../../config/options.js";
import type { Effect, Holder, State } from "../../core/index.js";
import type { Recipe } from "../../engines/recipe.js";
import { NO_DETAILS } from "../../store/records.js";
import { PortPicker } from "../../system/port-picker.js";
import type { Backend } from "../backends/backend.js";
import { engineLimitsOf, grantOf } from "../launch/engine-limits.js";
import { givenTo } from "../launch/environment.js";
import type { Parts } from "../parts.js";
import type { AttemptParts } from "./attempt.js";
import { ModelAttempt } from "./model-attempt.js";
import { TaskAttempt } from "./task-attempt.js";

export class Attempts {
  private readonly byToken = new Map<string, ModelAttempt | TaskAttempt>();
  private readonly attemptParts: AttemptParts;

  constructor(
    private readonly parts: Parts,
    loop: AttemptParts["loop"],
    maxPids: AttemptParts["maxPids"],
  ) {
    this.attemptParts = { ...parts, ports: new PortPicker(), loop, maxPids };
  }

  get all(): (ModelAttempt | TaskAttempt)[] {
    return [...this.byToken.values()];
  }

  get backends(): Backend[] {
    return this.all.flatMap((attempt) => (attempt instanceof ModelAttempt && attempt.backend) || []);
  }

  modelOf(token: string): ModelAttempt | undefined {
    const attempt = this.byToken.get(token);
    return attempt instanceof ModelAttempt ? attempt : undefined;
  }

  backendOf(token: string): Backend | undefined {
    return this.modelOf(token)?.backend;
  }

  taskOf(token: string | undefined): TaskAttempt | undefined {
    const attempt = this.byToken.get(token ?? "");
    return attempt instanceof TaskAttempt ? attempt : undefined;
  }

  launch(state: State, holder: Holder, recipe: Recipe | undefined): void {
    const given = givenTo(state, holder);
    if (holder.task) {
      const cards = state.devices.filter(({ uuid }) => holder.lease.devices.includes(uuid));
      this.addTask(holder).launch(
        given,
        cards.flatMap(({ processes }) => processes?.map(({ pid }) => pid) ?? []),
      );
    } else if (recipe) {
      this.parts.logs
        .ofModel(holder.name)
        .append(`[hotdesk] ${new Date().toISOString()} launching workload ${holder.id}\n`);
      const limits = engineLimitsOf(state, holder, recipe);
      void this.addModel(holder).launch(
        {
          holder,
          recipe,
          given,
          grant: grantOf(state, holder, recipe),
          additions: { ...limits, env: { ...given.defaults, ...limits.env } },
        },
        ({ checkedAt }) => {
          const message = `Waiting for ${holder.name} to answer at ${checkedAt}.`;
          this.parts.journal.publish({ phase: "waiting", workload: holder, message });
        },
      );
    }
  }

  adopt(holder: Holder): void {
    this.addTask(holder).recover();
  }

  recover(holders: Holder[], recipes: ReadonlyMap<string, Recipe>): void {
    for (const holder of holders) {
      if (holder.task) this.adopt(holder);
      else this.addModel(holder).recoverAs(recipes.get(holder.name));
    }
    this.parts.drivers.sweep([...this.byToken.keys()]);
  }

  end(
    { token, cause, final }: Extract<Effect, { type: "end" }>,
    killAfterMs: DaemonConfig["killAfterMs"],
  ): void {
    const attempt = this.byToken.get(token);
    this.backendOf(token)?.cut(cause, final);
    const ownMs = attempt?.holder.task?.killAfterMs ?? this.backendOf(token)?.recipe.killAfterMs;
    if (attempt)
      void attempt.end(ownMs ?? (attempt.holder.kind === "job" ? killAfterMs.ofJob : killAfterMs.ofOther));
    else this.attemptParts.loop.send({ type: "gone", token });
  }

  release(token: string): void {
    const attempt = this.byToken.get(token);
    this.byToken.delete(token);
    attempt?.dispose();
    if (attempt) this.parts.logs.noteFinished(attempt.holder);
  }

  private addModel(holder: Holder): ModelAttempt {
    const attempt = new ModelAttempt(holder, this.attemptParts);
    this.byToken.set(attempt.token, attempt);
    return attempt;
  }

  private addTask(holder: Holder): TaskAttempt {
    const details = this.parts.store.details(holder.task?.submission ?? 0) ?? NO_DETAILS;
    const attempt = new TaskAttempt(holder, details, this.attemptParts);
    this.byToken.set(attempt.token, attempt);
    return attempt;
  }
}
