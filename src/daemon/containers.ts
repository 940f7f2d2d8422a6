/** Keeps the core told of the container runtimes, and finds what they run that no record speaks of. */
import type { Event } from "../core/events.js";
import { messageOf, ProblemError } from "../core/problem.js";
import { containersOf, RUNTIMES, type RuntimeName } from "../core/runtimes.js";
import { holderOf, type State } from "../core/state.js";
import type { Task } from "../core/workload.js";
import type { ContainerDriver, Listed } from "../drivers/container/driver.js";
import { NO_DETAILS } from "../store/records.js";
import { sleep } from "../system/time.js";
import type { Parts } from "./parts.js";
import { PLAIN_PLAN } from "./task-attempt.js";

const POLL_MS = 1000;
/** One that is not in use is asked only every so many polls, until it has answered once. */
const IDLE_POLLS = 30;
/** How long start-up waits to hear what a runtime has left. */
const SURVEY_WAIT_MS = 3000;

export interface Ledgering {
  state: State;
  send(event: Event): void;
  /** For a session that is found. */
  clocks(): Task["clocks"];
}

export class Containers {
  private readonly inUse = new Set<RuntimeName>();
  private readonly surveyed = new Set<RuntimeName>();
  private readonly told = new Map<RuntimeName, string | undefined>();
  private readonly timer = setInterval(() => this.poll(), POLL_MS).unref();
  private polls = 0;

  constructor(
    private readonly parts: Parts,
    private readonly loop: Ledgering,
  ) {
    for (const driver of this.all) driver.connection.onChange = () => this.report(driver);
  }

  get used(): ContainerDriver[] {
    return this.all.filter(({ name }) => this.inUse.has(name));
  }

  /** From now on its size bounds the budget. Resolves once it has been asked how it is. */
  async use(name: RuntimeName): Promise<ContainerDriver> {
    const driver = this.parts.drivers.containers[name];
    const isNew = !this.inUse.has(name);
    this.inUse.add(name);
    await driver.connection.check();
    if (isNew) this.report(driver);
    return driver;
  }

  /** Refuses work for a runtime that is not there. One that is only silent may yet answer. */
  async require(name: RuntimeName): Promise<void> {
    const { connection } = this.parts.drivers.containers[name];
    if (connection.fault && !connection.isAbsent && this.inUse.has(name)) return;
    await connection.check();
    if (connection.fault && connection.isAbsent) throw new ProblemError(connection.fault);
    this.inUse.add(name);
    this.report(this.parts.drivers.containers[name]);
  }

  /** So that what is left from before is on the ledger before anything is granted. */
  async surveyAll(): Promise<void> {
    const waited = new AbortController();
    await Promise.race([
      Promise.all(this.all.map((driver) => this.survey(driver))),
      sleep(SURVEY_WAIT_MS, waited.signal),
    ]);
    waited.abort();
  }

  close(): void {
    clearInterval(this.timer);
  }

  private get all(): ContainerDriver[] {
    return RUNTIMES.map((name) => this.parts.drivers.containers[name]);
  }

  private report(driver: ContainerDriver): void {
    const { name, connection } = driver;
    const { fault } = connection;
    if (!this.inUse.has(name)) return;
    const earlier = this.told.get(name);
    this.told.set(name, fault?.message);
    if (fault && fault.message !== earlier) this.parts.journal.warn(`${fault.message} ${fault.hint}`);
    if (!fault && earlier) this.parts.journal.write(`${name} answers again.`);
    // While it was silent, a container may have been made, or not removed.
    if (fault) this.surveyed.delete(name);
    this.loop.send({ type: "runtime_read", driver: name, reading: connection.reading });
  }

  /** A runtime that has no work of ours is left in peace, so that one which starts on demand can exit. */
  private poll(): void {
    const { state } = this.loop;
    const busy = new Set([
      ...[...state.holders].map(({ lease }) => lease.container?.driver),
      ...state.lanes.heads().flatMap((waiter) => containersOf(state, waiter).map(({ driver }) => driver)),
    ]);
    this.polls += 1;
    for (const driver of this.all) {
      const { name, connection } = driver;
      const isUsed = this.inUse.has(name);
      if (busy.has(name) || (isUsed && connection.fault)) void this.use(name);
      if (!this.surveyed.has(name) && (isUsed ? !connection.fault : this.polls % IDLE_POLLS === 0))
        void this.survey(driver);
    }
  }

  private async survey(driver: ContainerDriver): Promise<void> {
    const { store, journal } = this.parts;
    this.surveyed.add(driver.name);
    const listed = await driver.list().catch(() => undefined);
    if (!listed) return void this.surveyed.delete(driver.name);
    try {
      // At start-up only the store knows of them, and after a failed write only the core.
      const stored = listed.length > 0 ? store.liveAttempts() : undefined;
      const isKnown = ({ token }: Listed) => stored?.has(token) || holderOf(this.loop.state, token);
      for (const container of listed.filter((one) => !isKnown(one)))
        if (container.isRunning) this.adopt(driver, container);
        else void driver.remove(container);
    } catch (error) {
      this.surveyed.delete(driver.name);
      journal.warn(`Cannot take over what ${driver.name} has left: ${messageOf(error)}.`);
    }
  }

  private adopt(driver: ContainerDriver, listed: Listed): void {
    const { token, tenant, image } = listed;
    this.parts.store.saveAttempt({
      token,
      plan: JSON.stringify(PLAIN_PLAN),
      handle: driver.handleOf(listed),
    });
    const container = { driver: driver.name, image };
    this.loop.send({
      type: "found",
      leftover: { ...tenant, token, container, clocks: this.loop.clocks(), details: NO_DETAILS },
    });
  }
}
