/** Sends one target its events: in order, one at a time, and at least once. */
import { isDeepStrictEqual } from "node:util";
import { formatDuration } from "../common/format.js";
import { messageOf } from "../common/problem.js";
import { Channel } from "../delivery/channel.js";
import type { Outbox } from "../store/outbox.js";
import { contentOf } from "./formats.js";
import { payloadOf } from "./payload.js";
import type { SendEvent } from "./send.js";
import { type Payload, sign } from "./signature.js";
import type { NotifyTarget } from "./target.js";
import type { Failure } from "./webhook.js";

/** Failures in a row that quarantine a channel. */
const MAX_FAILURES = 3;
const FIRST_PAUSE_MS = 250;
const MAX_PAUSE_MS = 15_000;
/** Bounds a sample to a target that has no `timeout`, as a person waits for its result. */
const MAX_SAMPLE_MS = 60_000;

/** The statuses with which a chat service refuses one message, and would take the next. */
const BAD_MESSAGE = [400, 413, 422];
/** By status, how long a chat service is left alone if it names no time. They block a host that keeps asking. */
const CHAT_PAUSE_MS: Record<number, number> = { 401: 900_000, 403: 900_000, 404: 900_000, 429: 30_000 };

const tookTooLong = (ms: number): string => `it took longer than its timeout of ${formatDuration(ms)}`;

export interface SenderParts {
  outbox: Outbox;
  send: SendEvent;
  defaultSecret(): string;
  journal: { write(message: string): void; warn(message: string): void };
}

export class EventSender {
  /** From a channel's quarantine until a new one has delivered. */
  quarantine: { cause: string; sinceWallMs: number } | undefined;
  /** Why the last event was dropped, until one is delivered. */
  refusal: string | undefined;
  private sample: { result: Promise<Failure | undefined>; cut: AbortController } | undefined;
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

  /** One try, outside the queue. Callers share a try that is under way, so that they cannot pile up processes. */
  async sendSample(payload: Payload): Promise<Failure | undefined> {
    if (this.sample) return this.sample.result;
    const cut = new AbortController();
    const limitMs = Math.min(this.target.timeoutMs, MAX_SAMPLE_MS);
    this.sample = { result: this.tryOnce(payload, cut.signal), cut };
    const timer = setTimeout(() => cut.abort(tookTooLong(limitMs)), limitMs);
    const failure = await this.sample.result.finally(() => {
      clearTimeout(timer);
      this.sample = undefined;
    });
    if (failure) return failure;
    // The target works, so its kept events need not wait any longer.
    this.refusal = undefined;
    this.waiting?.end();
    return undefined;
  }

  /** An event that is not confirmed within `graceMs` stays in the outbox. */
  async close(graceMs: number): Promise<void> {
    this.isClosed = true;
    this.sample?.cut.abort("it was removed, or hotdesk is shutting down");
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

  /** Settles as soon as `signal` aborts, with its reason as the cause. */
  private async tryOnce({ id, body }: Payload, signal: AbortSignal): Promise<Failure | undefined> {
    const { target, parts } = this;
    const content = contentOf(target.format, body);
    const signed = sign({ id, body: content.body }, target.secret ?? parts.defaultSecret());
    return Promise.race([
      new Promise<Failure>((resolve) =>
        signal.addEventListener("abort", () => resolve({ cause: `${signal.reason}`, permanent: false })),
      ),
      parts.send(target, { ...signed, ...content }, signal),
    ]);
  }

  /**
   * Resolves to whether the event is done with. After a quarantine the next event is the probe: only an event can
   * show that a target takes events.
   */
  private async deliver(payload: Payload): Promise<boolean> {
    const { target, parts } = this;
    if (this.channel.cause !== undefined) this.channel = this.newChannel();
    const ticket = this.channel.issue();
    const cut = new AbortController();
    ticket.onCut = () => cut.abort();
    ticket.send();
    const failure = await this.tryOnce(payload, cut.signal).catch((error) => {
      ticket.cancel();
      throw error;
    });
    // A program may be mended to take an event, so only what is meant for people is ever dropped.
    const chatStatus = target.format === "json" ? 0 : (failure?.status ?? 0);
    const chatPauseMs = CHAT_PAUSE_MS[chatStatus] ?? 0;
    const isEdited = !isDeepStrictEqual(target, this.target);
    this.retryAfterMs = isEdited ? 0 : failure?.retryAfterMs || chatPauseMs;
    const isRefused = !isEdited && BAD_MESSAGE.includes(chatStatus);
    if ((!failure || isRefused) && ticket.deliver()) {
      if (this.quarantine) parts.journal.write(`notify ${target.name} is back.`);
      if (failure && !this.refusal)
        parts.journal.warn(`notify ${target.name} refused a message, which is dropped: ${failure.cause}.`);
      this.refusal = failure?.cause;
      this.quarantine = undefined;
      this.failures = 0;
      return true;
    }
    this.failures += 1;
    // A long pause before the second try would hide the fault from `status` for as long.
    const isLasting = this.failures >= MAX_FAILURES || (chatPauseMs > 0 && chatStatus !== 429);
    if (failure) ticket.fail(failure.cause, { permanent: failure.permanent || isLasting });
    return false;
  }

  private newChannel(): Channel<string> {
    return new Channel({
      deadlineMs: () => this.target.timeoutMs,
      missed: () => tookTooLong(this.target.timeoutMs),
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
