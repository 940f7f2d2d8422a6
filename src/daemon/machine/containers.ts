/** Keeps the core told of the container runtimes that are in use: whether they answer, and their size. */

import { ProblemError } from "../../common/problem.js";
import { containersOf, type Event, RUNTIMES, type RuntimeName, type State } from "../../core/index.js";
import type { Runtime } from "../../drivers/runtime.js";
import { nowMs } from "../../system/time.js";
import type { Parts } from "../parts.js";

const POLL_MS = 1000;
/** One stays in use for this long after it was asked for, while that submission is on its way. */
const LINGER_MS = 3000;

export class Containers {
  /** When each one that is in use was last wanted. */
  private readonly wantedAtMs = new Map<RuntimeName, number>();
  private readonly told = new Map<RuntimeName, string | undefined>();
  private readonly timer = setInterval(() => this.poll(), POLL_MS).unref();

  constructor(
    private readonly parts: Parts,
    private readonly loop: { state: State; send(event: Event): void },
  ) {
    for (const name of RUNTIMES) this.driverOf(name).connection.onChange = () => this.report(name);
  }

  get used(): Runtime[] {
    return [...this.wantedAtMs.keys()].map((name) => this.driverOf(name));
  }

  /** Resolves once it has been asked how it is. */
  async use(name: RuntimeName): Promise<Runtime> {
    const driver = this.driverOf(name);
    await driver.connection.check();
    this.want(name);
    return driver;
  }

  /** Refuses work for a runtime that is not there. One that is only silent may yet answer. */
  async require(name: RuntimeName): Promise<void> {
    const { connection } = this.driverOf(name);
    const isKnownSilent = connection.reading.fault && !connection.isAbsent && this.wantedAtMs.has(name);
    if (!isKnownSilent) await connection.check();
    const { fault } = connection.reading;
    if (fault && connection.isAbsent) throw new ProblemError(fault);
    this.want(name);
  }

  close(): void {
    clearInterval(this.timer);
  }

  private driverOf(name: RuntimeName): Runtime {
    return this.parts.drivers.runtimes[name];
  }

  private want(name: RuntimeName): void {
    const isNew = !this.wantedAtMs.has(name);
    this.wantedAtMs.set(name, nowMs());
    if (isNew) this.report(name);
  }

  private report(name: RuntimeName): void {
    if (!this.wantedAtMs.has(name)) return;
    const { reading } = this.driverOf(name).connection;
    const { fault } = reading;
    const earlier = this.told.get(name);
    this.told.set(name, fault?.message);
    if (fault && fault.message !== earlier) this.parts.journal.warn(`${fault.message} ${fault.hint}`);
    if (!fault && earlier) this.parts.journal.write(`${name} answers again.`);
    this.loop.send({ type: "runtime_read", driver: name, reading });
  }

  /** A runtime that has no work of ours is left in peace, so that one which starts on demand can exit. */
  private poll(): void {
    const { state } = this.loop;
    const busy = new Set([
      ...[...state.holders].map(({ lease }) => lease.container?.driver),
      ...state.lanes.heads().flatMap((waiter) => containersOf(state, waiter).map(({ driver }) => driver)),
    ]);
    const configured = new Set([...state.models.values()].map(({ spec }) => spec.container?.driver));
    for (const name of RUNTIMES) {
      if (busy.has(name) || (configured.has(name) && this.driverOf(name).connection.reading.fault))
        void this.use(name);
      else if (!configured.has(name) && nowMs() - (this.wantedAtMs.get(name) ?? Infinity) > LINGER_MS) {
        this.wantedAtMs.delete(name);
        this.loop.send({ type: "runtime_read", driver: name, reading: null });
      }
    }
  }
}
