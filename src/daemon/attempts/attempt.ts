/** One launch of a workload, from its grant until it is proven gone. */

import { once } from "node:events";
import { messageOf, ProblemError } from "../../common/problem.js";
import type { CheckpointCall, Exit, Holder, MemoryKill } from "../../core/index.js";
import { type Launch, LaunchDeferred, type Run, type Watch } from "../../drivers/driver.js";
import type { LogFile } from "../../store/log-file.js";
import type { PortPicker } from "../../system/port-picker.js";
import { sleep } from "../../system/time.js";
import { tryGet } from "../../system/try.js";
import type { User } from "../../system/user.js";
import type { Loop } from "../loop/loop.js";
import { machineFaultOf, storageProblem } from "../machine/faults.js";
import type { Parts } from "../parts.js";
import { Parking } from "./parking.js";
import { type Teardown, tearDown } from "./teardown.js";

/** The exit of a process that is known to be gone is only a turn of the event loop away. */
const EXIT_WAIT_MS = 1000;

const OUTPUT_CUT_OFF =
  "Its last output may be missing from its output file and its log: the file took no more, or another program kept the output open.";

export interface AttemptParts extends Parts {
  ports: PortPicker;
  /** The process limit of one job or session. */
  maxPids(): number | null;
  loop: Loop;
}

/** `Plan` is stored before the launch, so that a later daemon can go on from there. */
export abstract class Attempt<Plan extends Teardown = Teardown> {
  protected run: Run | undefined;
  protected plan: Plan | undefined;
  protected readonly ending = new AbortController();
  private spawning: Promise<unknown> = Promise.resolve();
  private readonly ports: number[] = [];
  private ownParking: Parking | undefined;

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

  get handle(): string | null {
    return this.run?.handle ?? null;
  }

  get isHidden(): boolean {
    return this.run?.isHidden ?? false;
  }

  /** Takes over an earlier daemon's attempt. With no stored handle, the command never started. */
  recover(): void {
    const row = this.parts.store.attempt(this.token);
    const { ports = [], ...plan } = JSON.parse(row?.plan ?? "{}");
    this.plan = row && plan;
    this.ports.push(...ports);
    for (const port of this.ports) void this.parts.ports.keep(port);
    if (row?.handle) this.run = this.parts.drivers.find(this.token, row.handle, this.log.path);
  }

  async callDriver(call: CheckpointCall, timeoutMs: number): Promise<void> {
    const result = (await this.parking?.call(call, timeoutMs)) ?? { state: "running", failure: "it is gone" };
    this.parts.loop.send({ type: "checkpoint_result", token: this.token, result });
  }

  /** For a daemon that is shutting down. */
  detach(): void {
    this.ownParking?.detach();
  }

  async end(killAfterMs: number): Promise<void> {
    const { token, log, parts } = this;
    // Without a reason, `abort` would make an error with a stack trace.
    this.ending.abort("ending");
    await this.spawning;
    const { run, plan: teardown } = this;
    if (!run || !teardown) return parts.loop.send({ type: "gone", token });
    const wasParked = this.holder.lease.parking && tryGet(() => this.parking?.killTargets());
    // A model has nothing to save, a parked job cannot save, and an interactive shell has to be hung up on.
    const isTopDown = this.holder.task !== undefined && !teardown.signals.includes("SIGHUP") && !wasParked;
    const target = { token, run, teardown, log, isTopDown };
    const obstacle = await tearDown(parts, target, killAfterMs).catch(messageOf);
    if (obstacle !== undefined) return parts.loop.send({ type: "survived", token, obstacle });
    if (run.isOutputCutOff) parts.loop.send({ type: "noted", token, note: OUTPUT_CUT_OFF });
    run.check();
    const exit = await Promise.race([run.exited, sleep(EXIT_WAIT_MS)]);
    parts.loop.send({ type: "gone", token, ...(typeof exit === "number" && { exitCode: exit }) });
  }

  dispose(): void {
    this.processes?.dispose();
    for (const port of this.ports) this.parts.ports.release(port);
    if (!this.run) this.parts.drivers.process.forget(this.token);
  }

  /** The user that the attempt runs as, unless that is the daemon's own. */
  protected abstract findUser(): Promise<User | undefined>;

  private get parking(): Parking | undefined {
    if (this.run) this.ownParking ??= new Parking(this.holder, this.run, () => this.findUser());
    return this.ownParking;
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

  /** A fault of the machine or a silent runtime requeues the workload, and is not counted as its failure. */
  protected failToStart(error: unknown, message: string): void {
    const { token, parts } = this;
    const fault = machineFaultOf(error);
    if (fault) parts.loop.holdOff(fault);
    if (fault || error instanceof LaunchDeferred)
      parts.loop.send({ type: "exited", token, exitCode: "unstarted" });
    else parts.loop.send({ type: "failed", token, message });
  }

  /** Makes `end` wait for `work`, so that teardown never misses a process that is just being started. */
  protected beforeEnd<T>(work: Promise<T>): Promise<T> {
    this.spawning = Promise.allSettled([this.spawning, work]);
    return work;
  }

  protected save(plan: Plan): void {
    this.plan = plan;
    try {
      const { token, ports, handle } = this;
      this.parts.store.saveAttempt({ token, plan: JSON.stringify({ ...plan, ports }), handle });
    } catch (error) {
      throw new ProblemError(storageProblem(messageOf(error)));
    }
  }

  /** The command runs only once its handle is on the disk, so a later daemon can always find it. */
  protected async spawn(launch: Omit<Launch, "logFile">, plan: Plan): Promise<Run | undefined> {
    const run = await this.create(launch, plan);
    if (run) await this.startCommand(run);
    return run;
  }

  /** Creates and stores the run without starting its command. Undefined if the attempt is ending. */
  protected async create(launch: Omit<Launch, "logFile">, plan: Plan): Promise<Run | undefined> {
    const { signal } = this.ending;
    if (signal.aborted) return undefined;
    const run = await this.parts.drivers.start(this.token, { ...launch, logFile: this.log.path, signal });
    this.setRun(run);
    this.save(plan);
    return signal.aborted ? undefined : run;
  }

  /** A runtime may be slow to start. `end` need not wait, as the run knows that its start is pending. */
  protected async startCommand(run: Run): Promise<void> {
    const { signal } = this.ending;
    if (!signal.aborted) await Promise.race([run.release(), once(signal, "abort")]);
  }

  protected setRun(run: Run): Run {
    this.run = run;
    for (const note of run.notes) this.parts.loop.send({ type: "noted", token: this.token, note });
    return run;
  }

  /** An OOM kill is reported only if the command then failed. */
  protected memoryKillOf(exit: Exit): MemoryKill | undefined {
    return exit === null || (typeof exit === "number" && exit !== 0) ? this.run?.memoryKill() : undefined;
  }
}
