/** Adopts or removes this daemon's containers that have no record in the store. */

import { messageOf } from "../../common/problem.js";
import type { Task } from "../../core/index.js";
import type { ListedContainer, Runtime } from "../../drivers/runtime.js";
import { NO_DETAILS } from "../../store/records.js";
import { sleep } from "../../system/time.js";
import { PLAIN_PLAN } from "../attempts/task-plan.js";
import type { Loop } from "../loop/loop.js";
import type { Parts } from "../parts.js";

const POLL_MS = 1000;
/** A runtime that did not answer is asked again after this many polls. */
const PAUSE_POLLS = 15;
/** How long start-up waits for a runtime to list its containers. */
const FIRST_WAIT_MS = 3000;

export class Orphans {
  private readonly pauses = new Map<Runtime, number>();
  private timer: NodeJS.Timeout | undefined;

  /** `clocks` gives an adopted session its deadlines. */
  constructor(
    private readonly parts: Parts,
    private readonly loop: Loop,
    private readonly clocks: () => Task["clocks"],
  ) {}

  /** Resolves once the orphans are adopted, or after `FIRST_WAIT_MS`. */
  async start(): Promise<void> {
    const drivers = Object.values(this.parts.drivers.runtimes);
    const poll = () => Promise.all(drivers.map((driver) => this.poll(driver)));
    const waited = new AbortController();
    await Promise.race([poll(), sleep(FIRST_WAIT_MS, waited.signal)]);
    waited.abort();
    this.timer = setInterval(poll, POLL_MS).unref();
  }

  close(): void {
    clearInterval(this.timer);
  }

  private async poll(driver: Runtime): Promise<void> {
    const pause = this.pauses.get(driver) ?? 0;
    this.pauses.set(driver, Math.max(0, pause - 1));
    if (pause > 0 || !driver.mayHaveStrays) return;
    driver.mayHaveStrays = false;
    this.pauses.set(driver, Infinity);
    const isDone = await this.scan(driver).catch((error) => {
      this.parts.journal.warn(`Cannot take over what ${driver.name} has left: ${messageOf(error)}.`);
    });
    driver.mayHaveStrays ||= !isDone;
    this.pauses.set(driver, isDone === undefined ? PAUSE_POLLS : 0);
  }

  /** Resolves to whether no further scan is needed, or to undefined if the runtime did not answer. */
  private async scan(driver: Runtime): Promise<boolean | undefined> {
    // Attempts may end and begin while the runtime's answer is on its way.
    const before = this.liveTokens();
    const listed = await driver.list().catch(() => undefined);
    if (!listed) return undefined;
    const known = new Set([...before, ...this.liveTokens()]);
    for (const container of listed.filter(({ token }) => !known.has(token)))
      if (container.isRunning) this.adopt(driver, container);
      else await driver.remove(container);
    // An attempt may be released without ever learning of a container that was created for it.
    return listed.every(({ token, isRunning }) => isRunning || !known.has(token));
  }

  /** At start-up only the store knows the attempts, and after a failed write only the core does. */
  private liveTokens(): string[] {
    return [
      ...this.parts.store.liveAttempts().map(({ token }) => token),
      ...[...this.loop.state.holders].map(({ lease }) => lease.token),
    ];
  }

  private adopt(driver: Runtime, { token, handle, lease, image }: ListedContainer): void {
    this.parts.store.saveAttempt({ token, plan: JSON.stringify(PLAIN_PLAN), handle });
    const container = { driver: driver.name, image };
    const orphan = { ...lease, token, container, clocks: this.clocks(), details: NO_DETAILS };
    this.loop.send({ type: "found", orphan });
  }
}
