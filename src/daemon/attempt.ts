/** One launch of a workload, from its grant until it is proven gone. */
import type { Event } from "../core/events.js";
import { messageOf, type Problem, ProblemError, problemOf } from "../core/problem.js";
import type { Command, Driver, Run, Watch } from "../drivers/driver.js";
import type { LogFile } from "../store/log-file.js";
import type { Store } from "../store/store.js";
import { freePort } from "../system/ports.js";
import { sleep } from "../system/time.js";
import { type Teardown, tearDown } from "./teardown.js";
import { storageProblem } from "./writer.js";

/** The exit of a process that is known to be gone is only a turn of the event loop away. */
const EXIT_WAIT_MS = 1000;

export interface Workshop {
  driver: Driver;
  store: Store;
  /** Ports given to attempts that may not have bound them yet. */
  ports: Set<number>;
  loop: { send(event: Event): void; noticeActivity(): void; holdOff(fault: Problem): void };
}

/** `Plan` is stored before the launch, so that a later daemon can go on from there. */
export abstract class Attempt<Plan extends Teardown = Teardown> {
  protected run: Run | undefined;
  protected plan: Plan | undefined;
  protected readonly ending = new AbortController();
  private spawning: Promise<unknown> = Promise.resolve();
  private readonly ports: number[] = [];

  constructor(
    readonly token: string,
    readonly log: LogFile,
    protected readonly workshop: Workshop,
  ) {}

  get processes(): Watch | undefined {
    return this.run;
  }

  /** Takes over what an earlier daemon left. With no stored handle, its command was never let go. */
  recover(): void {
    const row = this.workshop.store.attempt(this.token);
    this.plan = row && JSON.parse(row.plan);
    if (row?.handle) this.run = this.workshop.driver.find(this.token, row.handle);
  }

  async end(killAfterMs: number): Promise<void> {
    const { token, log, workshop } = this;
    this.ending.abort();
    await this.spawning;
    const { run, plan: teardown } = this;
    if (!run || !teardown) return workshop.loop.send({ type: "gone", token });
    const obstacle = await tearDown(workshop.driver, { token, run, teardown, log }, killAfterMs).catch(
      messageOf,
    );
    if (obstacle !== undefined) return workshop.loop.send({ type: "survived", token, obstacle });
    run.check();
    const exit = await Promise.race([run.exited, sleep(EXIT_WAIT_MS)]);
    workshop.loop.send({ type: "gone", token, ...(typeof exit === "number" && { exitCode: exit }) });
  }

  dispose(): void {
    this.processes?.dispose();
    for (const port of this.ports) this.workshop.ports.delete(port);
  }

  protected async takePort(): Promise<number> {
    const port = await freePort((candidate) => this.workshop.ports.has(candidate));
    this.keepPort(port);
    return port;
  }

  protected keepPort(port: number): void {
    this.workshop.ports.add(port);
    this.ports.push(port);
  }

  /** A failed write is not the workload's failure: it goes back to the queue. */
  protected failToStart(error: unknown, message: string): void {
    const { token, workshop } = this;
    const isFull = /^(ENOSPC|EDQUOT|EROFS)$/.test(`${(error as NodeJS.ErrnoException).code}`);
    const problem = isFull ? storageProblem(messageOf(error)) : problemOf(error);
    if (problem.code === "storage_failed") {
      workshop.loop.holdOff(problem);
      workshop.loop.send({ type: "exited", token, exitCode: "unstarted" });
    } else workshop.loop.send({ type: "failed", token, message });
  }

  /** The barrier waits for `work`, so that it never misses a process that is just being started. */
  protected beforeEnd<T>(work: Promise<T>): Promise<T> {
    this.spawning = Promise.allSettled([this.spawning, work]);
    return work;
  }

  protected save(plan: Plan): void {
    this.plan = plan;
    try {
      const handle = this.run?.handle ?? null;
      this.workshop.store.saveAttempt({ token: this.token, plan: JSON.stringify(plan), handle });
    } catch (error) {
      throw new ProblemError(storageProblem(messageOf(error)));
    }
  }

  /** The command runs only once its pid is on the disk, so nothing ever runs that is not known of. */
  protected async spawn(command: Command, plan: Plan): Promise<Run | undefined> {
    if (this.ending.signal.aborted) return undefined;
    const run = await this.workshop.driver.start(this.token, command, this.log.path);
    this.run = run;
    this.save(plan);
    if (this.ending.signal.aborted) return undefined;
    run.release();
    return run;
  }
}
