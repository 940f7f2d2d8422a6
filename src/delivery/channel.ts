/** Deliveries that end exactly once, and the channel that ends them all when it cannot be trusted. */

type TicketState = "queued" | "in_flight" | "delivered" | "failed" | "cancelled";

/**
 * Whom a ticket in flight waits for. Time counts towards the deadline while some ticket waits for the
 * `peer` and none for its `reader`: a peer that is kept from writing to one may be unable to serve others.
 */
export type Awaited = "peer" | "reader" | "nobody";

interface ChannelOptions<Cause> {
  /** How long the peer may make no progress on any ticket. */
  deadlineMs(): number;
  /** The cause to give when the deadline is missed. */
  missed(): Cause;
  /** Called before any ticket hears of the quarantine. */
  onQuarantine?(cause: Cause): void;
}

/** `setTimeout` fires at once when given more. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export class Ticket<Cause> {
  state: TicketState = "queued";
  /** While false, the peer has seen nothing of the delivery, so another channel may carry it. */
  wasSent = false;
  cause: Cause | undefined;
  /** `awaited` and `slot`, the index among the open tickets, are set only by the channel. */
  awaited: Awaited | undefined;
  slot = -1;
  /** Tells the ticket's holder that the channel has settled it. */
  onCut: ((cause: Cause) => void) | undefined;

  constructor(private readonly channel: Channel<Cause>) {}

  get isOpen(): boolean {
    return this.state === "queued" || this.state === "in_flight";
  }

  /** Returns whether the delivery may be sent, which is true once at most. */
  send(awaited: Awaited = "peer"): boolean {
    if (this.state !== "queued") return false;
    this.state = "in_flight";
    this.wasSent = true;
    this.awaits(awaited);
    return true;
  }

  awaits(awaited: Awaited): void {
    if (this.state === "in_flight") this.channel.track(this, awaited);
  }

  progress(): void {
    if (this.state === "in_flight") this.channel.restartDeadline();
  }

  /** Stops waiting for the peer, whose answer, such as an error, says nothing of the other tickets. */
  excuse(): void {
    if (this.state !== "in_flight") return;
    this.awaits("nobody");
    if (!this.channel.awaitsPeer) this.channel.restartDeadline();
  }

  /** `deliver`, `fail` and `cancel` return whether they settled the ticket. A late result changes nothing. */
  deliver(): boolean {
    return this.state === "in_flight" && this.settle("delivered");
  }

  fail(cause: Cause, { permanent = false } = {}): boolean {
    const settled = this.settle("failed", cause);
    if (settled && permanent) this.channel.quarantine(cause);
    return settled;
  }

  cancel(cause?: Cause): boolean {
    return this.settle("cancelled", cause);
  }

  private settle(state: TicketState, cause?: Cause): boolean {
    if (!this.isOpen) return false;
    this.state = state;
    this.cause = cause;
    this.channel.forget(this);
    return true;
  }
}

export class Channel<Cause> {
  /** Why the channel takes no more tickets. The first cause is kept. */
  cause: Cause | undefined;
  /** Not a Map, whose discarded tables keep every request alive for longer, which costs a tenth of the gateway's speed. */
  private readonly open: Ticket<Cause>[] = [];
  private readonly awaiting: Record<Awaited, number> = { peer: 0, reader: 0, nobody: 0 };
  /** Time waited since the last progress, which adds up over tickets whose holders gave up. */
  private waitedMs = 0;
  /** Set while time counts. The timer is left to run out when counting stops, as that mostly resumes at once. */
  private sinceMs: number | undefined;
  private timer: NodeJS.Timeout | undefined;
  private onEmpty: (() => void)[] = [];

  constructor(private readonly options: ChannelOptions<Cause>) {}

  get awaitsPeer(): boolean {
    return this.awaiting.peer > 0;
  }

  /** A ticket that is refused has failed already, with the channel's cause. */
  issue(): Ticket<Cause> {
    const ticket = new Ticket(this);
    if (this.cause === undefined) ticket.slot = this.open.push(ticket) - 1;
    else ticket.fail(this.cause);
    return ticket;
  }

  quarantine(cause: Cause): void {
    if (this.cause !== undefined) return;
    this.cause = cause;
    this.options.onQuarantine?.(cause);
    this.cutAll((ticket) => ticket.fail(cause), cause);
  }

  /** Refuses new tickets, and cancels those that are still open after `graceMs`. */
  async close(cause: Cause, graceMs = 0): Promise<void> {
    this.cause ??= cause;
    if (graceMs > 0 && this.open.length > 0) {
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        timer = setTimeout(resolve, graceMs);
        this.onEmpty.push(resolve);
      });
      clearTimeout(timer);
    }
    this.cutAll((ticket) => ticket.cancel(cause), cause);
  }

  /** To be called when `deadlineMs` has changed. */
  checkDeadline(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    if (this.sinceMs === undefined) return;
    // If this process was the one that stalled, the peer's answer is waiting: setImmediate lets it be read first.
    const expire = () =>
      setImmediate(() => (this.leftMs > 0 ? this.checkDeadline() : this.quarantine(this.options.missed())));
    this.timer = setTimeout(expire, Math.max(0, Math.min(this.leftMs, MAX_TIMER_MS)));
  }

  /** `track`, `forget` and `restartDeadline` are only for `Ticket`. */
  track(ticket: Ticket<Cause>, awaited: Awaited | undefined): void {
    const { awaiting, sinceMs } = this;
    if (ticket.awaited) awaiting[ticket.awaited] -= 1;
    if (awaited) awaiting[awaited] += 1;
    ticket.awaited = awaited;
    if ((this.awaitsPeer && awaiting.reader === 0) === (sinceMs !== undefined)) return;
    if (sinceMs !== undefined) this.waitedMs += performance.now() - sinceMs;
    this.sinceMs = sinceMs === undefined ? performance.now() : undefined;
    if (!this.timer) this.checkDeadline();
  }

  forget(ticket: Ticket<Cause>): void {
    const { open } = this;
    if (ticket.state === "delivered" && ticket.awaited === "peer") this.restartDeadline();
    this.track(ticket, undefined);
    const last = ticket.slot < 0 ? undefined : open.pop();
    if (last && last !== ticket) {
      last.slot = ticket.slot;
      open[last.slot] = last;
    }
    if (open.length === 0 && this.onEmpty.length > 0) for (const resolve of this.onEmpty.splice(0)) resolve();
  }

  restartDeadline(): void {
    this.waitedMs = 0;
    if (this.sinceMs !== undefined) this.sinceMs = performance.now();
  }

  private get leftMs(): number {
    const { sinceMs } = this;
    return sinceMs === undefined
      ? Infinity
      : this.options.deadlineMs() - this.waitedMs - (performance.now() - sinceMs);
  }

  private cutAll(settle: (ticket: Ticket<Cause>) => boolean, cause: Cause): void {
    clearTimeout(this.timer);
    for (const ticket of [...this.open].filter(settle)) ticket.onCut?.(cause);
  }
}
