import { stripVTControlCharacters } from "node:util";
import { describeExit } from "../core/format.js";
import { messageOf } from "../core/problem.js";
import type { Holder } from "../core/workload.js";
import type { Run } from "../drivers/driver.js";
import { PORT, type Recipe } from "../engines/engine.js";
import type { Variables } from "../hardware/vendor.js";
import { portOf } from "../system/ports.js";
import { Attempt } from "./attempt.js";
import { Door } from "./door.js";
import { ownsAddress, takenAddress } from "./prepare.js";
import { awaitReady } from "./readiness.js";
import type { Teardown } from "./teardown.js";

const TAIL_LINES = 15;
const TAIL_BYTES = 2000;

interface ModelPlan extends Teardown {
  /** Where it serves. Format 1 did not store it. */
  url?: string;
}

export class ModelAttempt extends Attempt<ModelPlan> {
  door: Door | undefined;
  private isReady = false;
  private logStart = this.log.end;

  async launch(recipe: Recipe, variables: Variables, onSpawned: (door: Door) => void): Promise<void> {
    try {
      const run = await this.beforeEnd(this.start(recipe, variables));
      if (!run || !this.door) return;
      this.reportExit(run, recipe.spec.name);
      onSpawned(this.door);
      await this.probe(run, this.door);
    } catch (error) {
      this.failToStart(error, `${recipe.spec.name} could not be started: ${messageOf(error)}.`);
    }
  }

  /** Goes on with what an earlier daemon left. The core stops it if `recipe` is no longer what it runs. */
  adopt({ name, lease }: Holder, recipe: Recipe | undefined): void {
    const { token, workshop } = this;
    this.recover();
    this.logStart = 0;
    this.isReady = lease.service !== undefined;
    if (this.run) this.reportExit(this.run, name);
    else workshop.loop.send({ type: "exited", token, exitCode: "unstarted" });
    if (!this.run || !this.plan?.url || !recipe) return;
    const url = new URL(this.plan.url);
    this.keepPort(portOf(url));
    this.door = new Door(token, url, recipe, workshop.loop);
    if (this.isReady) return;
    this.probe(this.run, this.door).catch((error) =>
      this.fail(`${name} could not be adopted: ${messageOf(error)}.`),
    );
  }

  private reportExit(run: Run, name: string): void {
    const { token, workshop } = this;
    void run.exited.then((exitCode) => {
      if (typeof exitCode !== "number") return workshop.loop.send({ type: "exited", token, exitCode });
      const early = ` before it was ready${exitCode === 0 ? ". Its command has to stay in the foreground" : ""}`;
      this.fail(`${name} ${describeExit(exitCode)}${this.isReady ? "" : early}.`, exitCode);
    });
  }

  private async probe(run: Run, door: Door): Promise<void> {
    const readiness = await awaitReady(door, run, this.log, this.ending.signal);
    if (!readiness.ready) return this.fail(`${door.recipe.spec.name} ${readiness.cause}.`);
    this.isReady = true;
    this.workshop.loop.send({ type: "ready", token: this.token, outside: readiness.outside });
  }

  private async start(recipe: Recipe, variables: Variables): Promise<Run | undefined> {
    const { spec, cwd, stopArgv } = recipe;
    const port = spec.address === null ? await this.takePort() : undefined;
    const withPort = (text: string) => text.replaceAll(PORT, `${port}`);
    const url = new URL(withPort(recipe.proxy));
    if (spec.address !== null && (await takenAddress(recipe, url)))
      throw new Error(`something else already listens on ${url.host}`);

    const env = {
      ...Object.fromEntries(Object.entries(recipe.env).map(([key, value]) => [key, withPort(value)])),
      ...variables,
    };
    const run = await this.spawn(
      { argv: recipe.argv.map(withPort), env: { ...process.env, ...env }, cwd },
      {
        url: url.href,
        stop: stopArgv && { argv: stopArgv.map(withPort), env, cwd },
        signals: ["SIGTERM"],
        address: spec.mayRunOutside && ownsAddress(recipe, url) ? url.origin : null,
      },
    );
    if (run) this.door = new Door(this.token, url, recipe, this.workshop.loop);
    return run;
  }

  private fail(cause: string, exitCode?: number): void {
    if (this.ending.signal.aborted) return;
    const lines = stripVTControlCharacters(this.log.tail(this.logStart, TAIL_BYTES)).split(/[\r\n]+/);
    const tail = lines.filter((line) => line.trim() !== "").slice(-TAIL_LINES);
    const output = tail.length > 0 ? ` Its last output:\n${tail.map((line) => `  ${line}`).join("\n")}` : "";
    this.workshop.loop.send({
      type: "failed",
      token: this.token,
      message: cause + output,
      ...(exitCode !== undefined && { exitCode }),
    });
  }
}
