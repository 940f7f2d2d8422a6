import { stripVTControlCharacters } from "node:util";
import { describeExit } from "../core/format.js";
import { messageOf } from "../core/problem.js";
import type { Run } from "../drivers/driver.js";
import { PORT, type Recipe } from "../engines/engine.js";
import type { Variables } from "../hardware/vendor.js";
import { Attempt } from "./attempt.js";
import { Door } from "./door.js";
import { ownsAddress, takenAddress } from "./prepare.js";
import { awaitReady } from "./readiness.js";

const TAIL_LINES = 15;
const TAIL_BYTES = 2000;

export class ModelAttempt extends Attempt {
  door: Door | undefined;
  private readonly logStart = this.log.end;

  async launch(recipe: Recipe, variables: Variables, onSpawned: (door: Door) => void): Promise<void> {
    const fail = (cause: string, exitCode?: number) => this.fail(`${recipe.spec.name} ${cause}.`, exitCode);
    try {
      const run = await this.beforeEnd(this.start(recipe, variables));
      const { door } = this;
      if (!run || !door) return;
      let isReady = false;
      void run.exited.then((exit) => {
        const code = typeof exit === "number" ? exit : undefined;
        const early = ` before it was ready${code === 0 ? ". Its command has to stay in the foreground" : ""}`;
        fail(describeExit(code ?? null) + (isReady ? "" : early), code);
      });
      onSpawned(door);
      const readiness = await awaitReady(door, run, this.log, this.ending.signal);
      if (!readiness.ready) return fail(readiness.cause);
      isReady = true;
      this.workshop.loop.send({ type: "ready", token: this.token, outside: readiness.outside });
    } catch (error) {
      fail(`could not be started: ${messageOf(error)}`);
    }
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
