import type { Problem } from "../core/problem.js";
import type { Ticket } from "../delivery/channel.js";
import type { Door } from "./door.js";

/** One request at a door: its ticket, and the ways in which it can end. */
export class Visit {
  /** The door's to set. */
  isWorking = false;

  constructor(
    readonly door: Door,
    readonly ticket: Ticket<Problem>,
  ) {}

  /** For a socket, which is work only while messages pass. */
  setWorking(working: boolean): void {
    if (this.ticket.isOpen) this.door.setWorking(this, working);
  }

  startsWork(path: string): boolean {
    return this.door.recipe.engine?.work?.submits?.test(path.replace(/\?.*/, "")) ?? false;
  }

  /** `receipt` is the answer, if it has started work that goes on. */
  answered(status: number, receipt?: string): void {
    if (!this.ticket.deliver()) return;
    if (receipt !== undefined) this.door.work?.suspect(receipt);
    this.door.leave(this, status < 500);
  }

  /** Its client has gone. */
  dropped(): void {
    if (!this.ticket.cancel()) return;
    this.door.leave(this, false, this.ticket.wasSent);
  }

  /** The attempt is over and has seen nothing of it, so a fresh one can have it. */
  get mayGoElsewhere(): boolean {
    return !this.ticket.wasSent && this.door.isOver;
  }

  /**
   * Its connection failed. Only one that is refused says that the engine is past help. Returns the
   * cause, unless it had ended already.
   */
  broke(error: NodeJS.ErrnoException, what: string): Problem | undefined {
    const { door, ticket } = this;
    const permanent = !ticket.wasSent && error.code === "ECONNREFUSED";
    const cause = door.problem(permanent ? "was quarantined, as it refuses connections." : what);
    if (!ticket.fail(cause, { permanent })) return undefined;
    door.hesitate();
    door.leave(this, false);
    return cause;
  }
}
