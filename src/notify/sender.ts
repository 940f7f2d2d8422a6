/** Sends one target its events: in order, one at a time, and at least once. */
import { isDeepStrictEqual } from "node:util";
import { formatDuration } from "../common/format.js";
import { messageOf } from "../common/problem.js";
import { Channel } from "../delivery/channel.js";
import type { Outbox } from "../store/outbox.js";
import { payloadOf } from "./payload.js";
import type { SendEvent } from "./send.js";
import { type Payload, sign } from "./signature.js";
import type { NotifyTarget } from "./target.js";

/** Failures in a row that quarantine a channel. */
const MAX_FAILURES = 3;
const FIRST_PAUSE_MS = 250;
const MAX_PAUSE_MS = 15_000;

export interface SenderParts {
  outbox: Outbox;
  send: SendEvent;
  defaultSecret(): string;
  journal: { write(message: string): void; warn(message: string): void };
}

export class EventSender {
  /** From a channel's quarantine until a new one has delivered. */
  quarantine: { cause: string; sinceWallMs: number } | undefined;
  private channel = this.newChannel();
  private failures = 0;
  /** The last confirmed event, kept here too so that a full disk does not have it sent over and over. */
  private confirmed = 0;
  private isClosed = false;
  /** How long the receiver asked us to wait after the last try. */
  private retryAfterMs = 0;
  private waiting: { forEvent: boolean; end(): void } | undefined;

  constructor(
    public target: NotifyTarget,
    private readonly parts: SenderParts,
  ) {
    void this.run();
  }

  get unconfirmed(): number {
    return this.parts.outbox.count(this.target.key, this.confirmed);
  }

  wake(): void {
    if (this.waiting?.forEvent) this.waiting.end();
  }

  /** Retries now, as an edit may have mended the target. Only its own edit overrides a Retry-After or 410. */
  reconfigure(target: NotifyTarget): void {
    if (!isDeepStrictEqual(target, this.target)) this.retryAfterMs = 0;
    this.target = target;
    if (this.retryAfterMs === 0) this.waiting?.end();
  }

  /** An event that is not confirmed within `graceMs` stays in the outbox. */
  async close(graceMs: number): Promise<void> {
    this.isClosed = true;
    this.waiting?.end();
    await this.channel.close("hotdesk is shutting down", this.quarantine ? 0 : graceMs);
  }

  private async run(): Promise<void> {
    while (!this.isClosed) {
      try {
        const { gap, next } = this.parts.outbox.backlog(this.target.key, this.confirmed);
        const first = gap ?? next;
        if (!first) await this.wait();
        else if (await this.deliver(payloadOf(first))) {
          this.confirmed = first.event;
          if (gap) this.parts.outbox.confirmGap(this.target.key, gap.missed);
          else this.parts.outbox.confirm(this.target.key, first.event);
        } else {
          const backoffMs = Math.min(FIRST_PAUSE_MS * 2 ** (this.failures - 1), MAX_PAUSE_MS);
          await this.wait(Math.max(backoffMs, this.retryAfterMs));
        }
      } catch (error) {
        this.parts.journal.warn(`notify ${this.target.name}: ${messageOf(error)}.`);
        await this.wait(MAX_PAUSE_MS);
      }
    }
  }

  /** After a quarantine the next event is the probe: only an event can show that a target takes events. */
  private async deliver(payload: Payload): Promise<boolean> {
    const { target, parts } = this;
    const signed = sign(payload, target.secret ?? parts.defaultSecret());
    if (this.channel.cause !== undefined) this.channel = this.newChannel();
    const ticket = this.channel.issue();
    const cut = new AbortController();
    ticket.onCut = () => cut.abort();
    ticket.send();
    const failure = await Promise.race([
      parts.send(target, signed, cut.signal),
      new Promise<undefined>((resolve) => cut.signal.addEventListener("abort", () => resolve(undefined))),
    ]);
    this.retryAfterMs = isDeepStrictEqual(target, this.target) ? (failure?.retryAfterMs ?? 0) : 0;
    if (!failure && ticket.deliver()) {
      if (this.quarantine) parts.journal.write(`notify ${target.name} is back.`);
      this.quarantine = undefined;
      this.failures = 0;
      return true;
    }
    this.failures += 1;
    if (failure)
      ticket.fail(failure.cause, { permanent: failure.permanent || this.failures >= MAX_FAILURES });
    return false;
  }

  private newChannel(): Channel<string> {
    return new Channel({
      deadlineMs: () => this.target.timeoutMs,
      missed: () => `it took longer than its timeout of ${formatDuration(this.target.timeoutMs)}`,
      onQuarantine: (cause) => {
        if (this.quarantine) return;
        this.parts.journal.warn(
          `notify ${this.target.name} is quarantined, and its events are kept: ${cause}.`,
        );
        this.quarantine = { cause, sinceWallMs: Date.now() };
      },
    });
  }

  /** With no `ms`, waits for a new event. With `Infinity`, waits for an edit or `close`. */
  private wait(ms?: number): Promise<void> {
    return new Promise((resolve) => {
      const end = () => {
        clearTimeout(timer);
        this.waiting = undefined;
        resolve();
      };
      const timer = ms === undefined || ms === Infinity ? undefined : setTimeout(end, ms);
      this.waiting = { forEvent: ms === undefined, end };
      if (this.isClosed) end();
    });
  }
}
