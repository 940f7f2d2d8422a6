/** Tells the core whether each container runtime in use answers, and how large it is. */

import { ProblemError } from "../../common/problem.js";
import { containersOf, RUNTIMES, type RuntimeName } from "../../core/index.js";
import type { Runtime } from "../../drivers/runtime.js";
import { nowMs } from "../../system/time.js";
import type { Loop } from "../loop/loop.js";
import type { Parts } from "../parts.js";

/** A runtime stays in use this long after it was asked for, to cover a submission on its way. */
const LINGER_MS = 3000;

export class Containers {
  /** When each runtime in use was last wanted. */
  private readonly wantedAtMs = new Map<RuntimeName, number>();
  private readonly lastFaults = new Map<RuntimeName, string | undefined>();

  constructor(
    private readonly parts: Parts,
    private readonly loop: Loop,
  ) {
    for (const name of RUNTIMES) this.driverOf(name).connection.onChange = () => this.report(name);
  }

  get used(): Runtime[] {
    return [...this.wantedAtMs.keys()].map((name) => this.driverOf(name));
  }

  /** Marks a runtime as in use, after checking its health. */
  async use(name: RuntimeName): Promise<Runtime> {
    const driver = this.driverOf(name);
    await driver.connection.check();
    this.want(name);
    return driver;
  }

  /** Refuses work for a runtime that is absent. A runtime that is only silent may yet answer. */
  async require(name: RuntimeName): Promise<void> {
    const { connection } = this.driverOf(name);
    const isKnownSilent = connection.reading.fault && !connection.isAbsent && this.wantedAtMs.has(name);
    if (!isKnownSilent) await connection.check();
    const { fault } = connection.reading;
    if (fault && connection.isAbsent) throw new ProblemError(fault);
    this.want(name);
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
    const earlier = this.lastFaults.get(name);
    this.lastFaults.set(name, fault?.message);
    if (fault && fault.message !== earlier) this.parts.journal.warn(`${fault.message} ${fault.hint}`);
    if (!fault && earlier) this.parts.journal.write(`${name} answers again.`);
    this.loop.send({ type: "runtime_read", driver: name, reading });
  }

  /** A runtime with no work of ours is not polled, so that a socket-activated one can exit. */
  poll(): void {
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
