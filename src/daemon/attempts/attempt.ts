/** One launch of a workload, from its grant until it is proven gone. */

import { once } from "node:events";
import { messageOf, type Problem, ProblemError } from "../../common/problem.js";
import type { Event, Exit, Holder, MemoryKill } from "../../core/index.js";
import { type Launch, LaunchDeferred, type Run, type Watch } from "../../drivers/driver.js";
import type { Drivers } from "../../drivers/drivers.js";
import type { Metrics } from "../../metrics/prometheus.js";
import type { LogFile } from "../../store/log-file.js";
import type { Logs } from "../../store/logs.js";
import type { Store } from "../../store/store.js";
import type { PortPicker } from "../../system/port-picker.js";
import { sleep } from "../../system/time.js";
import type { Users } from "../../users/users.js";
import { machineFaultOf, storageProblem } from "../machine/faults.js";
import { type Teardown, tearDown } from "./teardown.js";

/** The exit of a process that is known to be gone is only a turn of the event loop away. */
const EXIT_WAIT_MS = 1000;

export interface AttemptParts {
  drivers: Drivers;
  store: Store;
  logs: Logs;
  users: Users;
  metrics: Metrics;
  ports: PortPicker;
  /** Of one job or session. */
  maxPids(): number | null;
  loop: { send(event: Event): void; noticeActivity(): void; holdOff(fault: Problem): void };
}

/** `Plan` is stored before the launch, so that a later daemon can go on from there. */
export abstract class Attempt<Plan extends Teardown = Teardown> {
  protected run: Run | undefined;
  protected plan: Plan | undefined;
  protected readonly ending = new AbortController();
  private spawning: Promise<unknown> = Promise.resolve();
  private readonly ports: number[] = [];

  readonly token: string;
  readonly log: LogFile;

  constructor(
    readonly holder: Holder,
    protected readonly parts: AttemptParts,
  ) {
    this.token = holder.lease.token;
    this.log = parts.logs.of(holder);
  }

  get processes(): Watch | undefined {
    return this.run;
  }

  get isHidden(): boolean {
    return this.run?.isHidden ?? false;
  }

  /** Takes over what an earlier daemon left. With no stored handle, its command was never let go. */
  recover(): void {
    const row = this.parts.store.attempt(this.token);
    const { ports = [], ...plan } = JSON.parse(row?.plan ?? "{}");
    this.plan = row && plan;
    this.ports.push(...ports);
    for (const port of this.ports) void this.parts.ports.keep(port);
    if (row?.handle) this.run = this.parts.drivers.find(this.token, row.handle, this.log.path);
  }

  async end(killAfterMs: number): Promise<void> {
    const { token, log, parts } = this;
    this.ending.abort();
    await this.spawning;
    const { run, plan: teardown } = this;
    if (!run || !teardown) return parts.loop.send({ type: "gone", token });
    // A model has nothing to save, and an interactive shell has to be hung up on.
    const isTopDown = this.holder.task !== undefined && !teardown.signals.includes("SIGHUP");
    const obstacle = await tearDown(parts, { token, run, teardown, log, isTopDown }, killAfterMs).catch(
      messageOf,
    );
    if (obstacle !== undefined) return parts.loop.send({ type: "survived", token, obstacle });
    run.check();
    const exit = await Promise.race([run.exited, sleep(EXIT_WAIT_MS)]);
    parts.loop.send({ type: "gone", token, ...(typeof exit === "number" && { exitCode: exit }) });
  }

  dispose(): void {
    this.processes?.dispose();
    for (const port of this.ports) this.parts.ports.release(port);
    if (!this.run) this.parts.drivers.process.forget(this.token);
  }

  protected releasePort(port: number): void {
    this.ports.splice(this.ports.indexOf(port), 1);
    this.parts.ports.release(port);
  }

  protected async takePort(): Promise<number> {
    const port = await this.parts.ports.pick();
    this.ports.push(port);
    return port;
  }

  /** A fault of the machine or a silent runtime is not the workload's failure: it goes back to the queue. */
  protected failToStart(error: unknown, message: string): void {
    const { token, parts } = this;
    const fault = machineFaultOf(error);
    if (fault) parts.loop.holdOff(fault);
    if (fault || error instanceof LaunchDeferred)
      parts.loop.send({ type: "exited", token, exitCode: "unstarted" });
    else parts.loop.send({ type: "failed", token, message });
  }

  /** The barrier waits for `work`, so that it never misses a process that is just being started. */
  protected beforeEnd<T>(work: Promise<T>): Promise<T> {
    this.spawning = Promise.allSettled([this.spawning, work]);
    return work;
  }

  protected save(plan: Plan): void {
    this.plan = plan;
    try {
      const { token, ports, run } = this;
      this.parts.store.saveAttempt({
        token,
        plan: JSON.stringify({ ...plan, ports }),
        handle: run?.handle ?? null,
      });
    } catch (error) {
      throw new ProblemError(storageProblem(messageOf(error)));
    }
  }

  /** The command runs only once its handle is on the disk, so nothing ever runs that is not known of. */
  protected async spawn(launch: Omit<Launch, "logFile">, plan: Plan): Promise<Run | undefined> {
    const run = await this.create(launch, plan);
    if (run) await this.letGo(run);
    return run;
  }

  /** The first half of that. Nothing, if it is to end. */
  protected async create(launch: Omit<Launch, "logFile">, plan: Plan): Promise<Run | undefined> {
    if (this.ending.signal.aborted) return undefined;
    const run = this.take(
      await this.parts.drivers.start(this.token, {
        ...launch,
        logFile: this.log.path,
        signal: this.ending.signal,
      }),
    );
    this.save(plan);
    return this.ending.signal.aborted ? undefined : run;
  }

  /** A runtime may be slow over this. The barrier does not wait for it, as the run knows that it is pending. */
  protected async letGo(run: Run): Promise<void> {
    const { signal } = this.ending;
    if (!signal.aborted) await Promise.race([run.release(), once(signal, "abort")]);
  }

  protected take(run: Run): Run {
    this.run = run;
    for (const note of run.notes) this.parts.loop.send({ type: "noted", token: this.token, note });
    return run;
  }

  /** A kill that it went on from and completed is its own business. */
  protected memoryKillOf(exit: Exit): MemoryKill | undefined {
    return exit === null || (typeof exit === "number" && exit !== 0) ? this.run?.memoryKill() : undefined;
  }
}
