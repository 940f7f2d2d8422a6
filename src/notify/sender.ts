/** Takes one target's events to it: in order, one at a time, and at least once. */
import { isDeepStrictEqual } from "node:util";
import { formatDuration } from "../common/format.js";
import { messageOf } from "../common/problem.js";
import { Channel } from "../delivery/channel.js";
import type { Outbox } from "../store/outbox.js";
import { gapPayload } from "./payload.js";
import type { SendEvent } from "./send.js";
import { type Payload, sign } from "./signature.js";
import type { Target } from "./target.js";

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
  /** Kept here too, so that a full disk does not have one event sent over and over. */
  private confirmed = 0;
  private isClosed = false;
  /** How long the receiver asked us to wait after the last try. */
  private retryAfterMs = 0;
  private waiting: { forNews: boolean; end(): void } | undefined;

  constructor(
    public target: Target,
    private readonly post: SenderParts,
  ) {
    void this.run();
  }

  get unconfirmed(): number {
    return this.post.outbox.count(this.target.key, this.confirmed);
  }

  noticeNews(): void {
    if (this.waiting?.forNews) this.waiting.end();
  }

  /** An edit may have mended the target, so it is tried now. Only an edit of its own overrides its Retry-After or 410. */
  reconfigure(target: Target): void {
    if (!isDeepStrictEqual(target, this.target)) this.retryAfterMs = 0;
    this.target = target;
    if (this.retryAfterMs === 0) this.waiting?.end();
  }

  /** What is not confirmed within `graceMs` stays in the outbox. */
  async close(graceMs: number): Promise<void> {
    this.isClosed = true;
    this.waiting?.end();
    await this.channel.close("hotdesk is shutting down", this.quarantine ? 0 : graceMs);
  }

  private async run(): Promise<void> {
    while (!this.isClosed) {
      try {
        const next = this.next();
        if (!next) await this.wait();
        else if (await this.carry(next.letter)) next.confirm();
        else {
          const backoffMs = Math.min(FIRST_PAUSE_MS * 2 ** (this.failures - 1), MAX_PAUSE_MS);
          await this.wait(Math.max(backoffMs, this.retryAfterMs));
        }
      } catch (error) {
        this.post.journal.warn(`notify ${this.target.name}: ${messageOf(error)}.`);
        await this.wait(MAX_PAUSE_MS);
      }
    }
  }

  private next(): { letter: Payload; confirm(): void } | undefined {
    const { outbox } = this.post;
    const { key } = this.target;
    const { gap, next } = outbox.backlog(key, this.confirmed);
    const first = gap ?? next;
    if (!first) return undefined;
    return {
      letter: "body" in first ? { id: `${first.event}`, body: first.body } : gapPayload(first),
      confirm: () => {
        this.confirmed = first.event;
        if (gap) outbox.confirmGap(key, gap.missed);
        else outbox.confirm(key, first.event);
      },
    };
  }

  /** After a quarantine this is the probe: only an event can show that a target takes events. */
  private async carry(letter: Payload): Promise<boolean> {
    const { target, post } = this;
    const signed = sign(letter, target.secret ?? post.defaultSecret());
    if (this.channel.cause !== undefined) this.channel = this.newChannel();
    const ticket = this.channel.issue();
    const cut = new AbortController();
    ticket.onCut = () => cut.abort();
    ticket.send();
    const failure = await Promise.race([
      post.send(target, signed, cut.signal),
      new Promise<undefined>((resolve) => cut.signal.addEventListener("abort", () => resolve(undefined))),
    ]);
    this.retryAfterMs = isDeepStrictEqual(target, this.target) ? (failure?.retryAfterMs ?? 0) : 0;
    if (!failure && ticket.deliver()) {
      if (this.quarantine) post.journal.write(`notify ${target.name} is back.`);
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
        if (!this.quarantine)
          this.post.journal.warn(
            `notify ${this.target.name} is quarantined, and its events are kept: ${cause}.`,
          );
        this.quarantine ??= { cause, sinceWallMs: Date.now() };
      },
    });
  }

  /** With no time, until there is news. With an infinite one, until an edit or the end. */
  private wait(ms?: number): Promise<void> {
    return new Promise((resolve) => {
      const end = () => {
        clearTimeout(timer);
        this.waiting = undefined;
        resolve();
      };
      const timer = ms === undefined || ms === Infinity ? undefined : setTimeout(end, ms);
      this.waiting = { forNews: ms === undefined, end };
      if (this.isClosed) end();
    });
  }
}
