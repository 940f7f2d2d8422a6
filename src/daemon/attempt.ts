/** One launch of a model, from picking its port until it is proven gone. */
import { constants } from "node:os";
import { stripVTControlCharacters } from "node:util";
import type { Event } from "../core/events.js";
import { messageOf, type Problem } from "../core/problem.js";
import type { Driver, Run } from "../drivers/driver.js";
import { PORT, type Recipe } from "../engines/engine.js";
import type { Variables } from "../hardware/vendor.js";
import type { LogFile } from "../store/log-file.js";
import type { Store } from "../store/store.js";
import { freePort } from "../system/ports.js";
import { Door } from "./door.js";
import { ownsAddress, takenAddress } from "./prepare.js";
import { awaitReady } from "./readiness.js";
import { type Teardown, tearDown } from "./teardown.js";

const TAIL_LINES = 15;
const TAIL_BYTES = 2000;

export interface Workshop {
  driver: Driver;
  store: Store;
  /** Ports given to attempts that may not have bound them yet. */
  ports: Set<number>;
  loop: { send(event: Event): void; noticeActivity(): void };
}

export class Attempt {
  run: Run | undefined;
  door: Door | undefined;
  private teardown: Teardown = { stop: null, address: null };
  private port: number | undefined;
  private spawning: Promise<unknown> = Promise.resolve();
  private readonly ending = new AbortController();
  private readonly logStart: number;

  constructor(
    readonly token: string,
    readonly name: string,
    readonly log: LogFile,
    private readonly workshop: Workshop,
  ) {
    this.logStart = log.end;
  }

  /** Takes over what an earlier daemon left. With no stored row, it never got as far as a launch. */
  recover(): void {
    const row = this.workshop.store.attempt(this.token);
    if (!row) return;
    this.teardown = JSON.parse(row.teardown);
    this.run = this.workshop.driver.find(this.token, row.handle);
  }

  async launch(recipe: Recipe, variables: Variables, onSpawned: (door: Door) => void): Promise<void> {
    const { token, ending } = this;
    try {
      const spawning = this.spawn(recipe, variables);
      this.spawning = spawning.catch(() => undefined);
      await spawning;
      const { run, door } = this;
      if (!run || !door) return;
      let stage = " before it was ready";
      void run.exited.then((code) => this.fail(`${describeExit(code)}${stage}`, code ?? undefined));
      onSpawned(door);
      const readiness = await awaitReady(door, run, this.log, ending.signal);
      if (!readiness.ready) return this.fail(readiness.cause);
      stage = "";
      this.workshop.loop.send({ type: "ready", token, outside: readiness.outside });
    } catch (error) {
      this.fail(`could not be started: ${messageOf(error)}`);
    }
  }

  async end({ cause, final }: { cause: Problem; final: boolean }, killAfterMs: number): Promise<void> {
    const { token, log, workshop } = this;
    this.ending.abort();
    this.door?.cut(cause, final);
    await this.spawning;
    const { run, teardown } = this;
    const obstacle =
      run && (await tearDown(workshop.driver, { token, run, teardown, log }, killAfterMs).catch(messageOf));
    workshop.loop.send(
      obstacle === undefined ? { type: "gone", token } : { type: "survived", token, obstacle },
    );
  }

  dispose(): void {
    this.run?.dispose();
    if (this.port !== undefined) this.workshop.ports.delete(this.port);
  }

  private async spawn(recipe: Recipe, variables: Variables): Promise<void> {
    const { token, workshop } = this;
    const { driver, store, ports } = workshop;
    if (recipe.spec.address === null) {
      this.port = await freePort((port) => ports.has(port));
      ports.add(this.port);
    }
    const withPort = (text: string) => text.replaceAll(PORT, `${this.port}`);
    const url = new URL(withPort(recipe.proxy));
    if (recipe.spec.address !== null && (await takenAddress(recipe, url))) {
      throw new Error(`something else already listens on ${url.host}`);
    }
    if (this.ending.signal.aborted) return;

    const { cwd, stopArgv } = recipe;
    const env = {
      ...Object.fromEntries(Object.entries(recipe.env).map(([key, value]) => [key, withPort(value)])),
      ...variables,
    };
    const teardown = {
      stop: stopArgv && { argv: stopArgv.map(withPort), env, cwd },
      address: recipe.spec.mayRunOutside && ownsAddress(recipe, url) ? url.origin : null,
    };
    const row = { token, teardown: JSON.stringify(teardown), handle: null };
    store.saveAttempt(row);
    this.teardown = teardown;
    this.run = await driver.start(
      token,
      { argv: recipe.argv.map(withPort), env: { ...process.env, ...env }, cwd },
      this.log.path,
    );
    store.saveAttempt({ ...row, handle: this.run.handle });
    if (!this.ending.signal.aborted) this.door = new Door(token, url, recipe, workshop.loop);
  }

  private fail(cause: string, exitCode?: number): void {
    if (this.ending.signal.aborted) return;
    const lines = stripVTControlCharacters(this.log.tail(this.logStart, TAIL_BYTES)).split(/[\r\n]+/);
    const tail = lines.filter((line) => line.trim() !== "").slice(-TAIL_LINES);
    const output = tail.length > 0 ? ` Its last output:\n${tail.map((line) => `  ${line}`).join("\n")}` : "";
    const message = `${this.name} ${cause}.${output}`;
    this.workshop.loop.send({
      type: "failed",
      token: this.token,
      message,
      ...(exitCode !== undefined && { exitCode }),
    });
  }
}

function describeExit(code: number | null): string {
  const signal = Object.entries(constants.signals).find(([, number]) => number + 128 === code)?.[0];
  return signal ? `was ended by ${signal}` : `exited with code ${code}`;
}
