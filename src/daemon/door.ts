/** Counts a ready model's requests, so that neither the planner nor the disk sees them one by one. */
import { Pool } from "undici";
import type { Event } from "../core/events.js";
import type { Problem } from "../core/problem.js";
import type { Recipe } from "../engines/engine.js";
import { nowMs } from "../system/time.js";

/** Shorter than any engine keeps an idle connection, so that none is closed under a request. */
const KEEP_ALIVE_MS = 1000;

/** An engine that breaks off a request may be dying, and would take the next one with it. */
const DOUBT_MS = 250;

/** `broken`: the engine's connection failed. `unreachable`: there was none to be had. */
type Outcome = "served" | "dropped" | "broken" | "unreachable";

/** Someone who has been let in, and waits for one of `concurrencyLimit` places. */
export interface Visitor {
  enter(ticket: Ticket): void;
  /** The attempt ended first. Nothing was sent, so a later attempt can take it. */
  turnBack(): void;
  refuse(problem: Problem): void;
}

/** One delivery to a model. It is settled exactly once: by its holder, or by the barrier. */
export class Ticket {
  /** Why the barrier ended it. */
  cause: Problem | undefined;
  onCut: (cause: Problem) => void = () => undefined;

  constructor(readonly door: Door) {}

  /** For a socket, which is work only while messages pass. */
  setWorking(working: boolean): void {
    this.door.setWorking(this, working);
  }

  settle(outcome: Outcome): void {
    this.door.settle(this, outcome);
  }
}

export class Door {
  isOpen = false;
  readonly pool: Pool;
  private readonly tickets = new Set<Ticket>();
  private readonly working = new Set<Ticket>();
  private readonly line = new Set<Visitor>();
  private lastActiveAtMs = 0;
  private served = false;
  private changed = false;
  private doubt: NodeJS.Timeout | undefined;

  constructor(
    private readonly token: string,
    readonly url: URL,
    public recipe: Recipe,
    private readonly loop: { send(event: Event): void; noticeActivity(): void },
  ) {
    const timeouts = {
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
    };
    this.pool = new Pool(url.origin, timeouts);
  }

  get hasRoom(): boolean {
    return this.line.size === 0 && this.canSend;
  }

  private get canSend(): boolean {
    return this.doubt === undefined && this.working.size < this.recipe.concurrencyLimit;
  }

  /** A poll is `working: false`: it neither keeps the model loaded nor takes a place. */
  issue(working: boolean): Ticket {
    const ticket = new Ticket(this);
    this.tickets.add(ticket);
    this.setWorking(ticket, working);
    return ticket;
  }

  joinLine(visitor: Visitor): void {
    this.line.add(visitor);
    this.changed = true;
    this.serveLine();
  }

  leaveLine(visitor: Visitor): void {
    if (this.line.delete(visitor)) this.changed = true;
  }

  serveLine(): void {
    for (const visitor of this.line) {
      if (!this.canSend) return;
      this.line.delete(visitor);
      visitor.enter(this.issue(true));
    }
  }

  setWorking(ticket: Ticket, working: boolean): void {
    if (!this.tickets.has(ticket) || this.working.has(ticket) === working) return;
    if (working) this.working.add(ticket);
    else this.working.delete(ticket);
    this.lastActiveAtMs = nowMs();
    this.changed = true;
    if (!working) this.serveLine();
    if (this.working.size === (working ? 1 : 0)) this.loop.noticeActivity();
  }

  settle(ticket: Ticket, outcome: Outcome): void {
    if (!this.tickets.has(ticket)) return;
    if (outcome === "unreachable") {
      this.isOpen = false;
      this.loop.send({ type: "unreachable", token: this.token });
      this.turnLineBack();
    }
    if (outcome === "broken") {
      this.doubt ??= setTimeout(() => {
        this.doubt = undefined;
        this.serveLine();
      }, DOUBT_MS);
    }
    this.served ||= outcome === "served" && this.working.has(ticket);
    this.setWorking(ticket, false);
    this.tickets.delete(ticket);
  }

  /** What has happened here since the core was last told. */
  takeActivity(): Event | undefined {
    if (!this.changed) return undefined;
    const { token, lastActiveAtMs, served } = this;
    this.changed = this.served = false;
    return { type: "activity", token, inFlight: this.working.size + this.line.size, lastActiveAtMs, served };
  }

  cut(cause: Problem, final: boolean): void {
    this.isOpen = false;
    if (final) for (const visitor of [...this.line]) visitor.refuse({ ...cause, code: "cancelled" });
    this.turnLineBack();
    const open = [...this.tickets];
    this.tickets.clear();
    this.working.clear();
    this.changed = true;
    for (const ticket of open) {
      ticket.cause = cause;
      ticket.onCut(cause);
    }
    this.pool.destroy().catch(() => undefined);
  }

  private turnLineBack(): void {
    const waiting = [...this.line];
    this.line.clear();
    for (const visitor of waiting) visitor.turnBack();
  }
}
