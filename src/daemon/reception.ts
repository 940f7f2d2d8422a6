/** Where requests and loads wait, between asking the core for a model and being let in. */
import type { Event } from "../core/events.js";
import { formatDuration } from "../core/format.js";
import { type Problem, ProblemError } from "../core/problem.js";
import type { Holder, OnConflict } from "../core/workload.js";
import { timerMs } from "../system/time.js";
import type { Door, Ticket, Visitor } from "./door.js";

interface Caller {
  admit(holder: Holder): void;
  refuse(problem: Problem): void;
}

const HUNG_UP: Problem = { code: "cancelled", message: "The caller hung up.", hint: "Try again." };

export class Reception {
  /** By model name: the door of its latest attempt that came to be ready. */
  readonly doors = new Map<string, Door>();
  queueTimeoutMs = Infinity;
  private readonly callers = new Map<number, Caller>();
  private nextCaller = 1;

  constructor(private readonly send: (event: Event) => void) {}

  openDoor(model: string): Door | undefined {
    const door = this.doors.get(model);
    return door?.isOpen ? door : undefined;
  }

  /** Waits for the model to be loaded, and for a place under its `concurrencyLimit`. */
  request(model: string, signal: AbortSignal): Promise<Ticket> {
    return new Promise((resolve, reject) => {
      let leave: () => void = () => undefined;
      const refuse = (problem: Problem) => {
        leave();
        reject(new ProblemError(problem));
      };
      const visitor: Visitor = {
        enter(ticket) {
          leave();
          resolve(ticket);
        },
        refuse,
        turnBack() {
          leave();
          approach();
        },
      };
      const approach = () => {
        const door = this.openDoor(model);
        if (!door) {
          leave = this.call(model, null, { admit: approach, refuse });
          return;
        }
        const timer = setTimeout(() => refuse(this.lineTimeout(door)), timerMs(this.queueTimeoutMs));
        leave = () => {
          clearTimeout(timer);
          door.leaveLine(visitor);
        };
        door.joinLine(visitor);
      };
      signal.addEventListener("abort", () => refuse(HUNG_UP), { once: true });
      approach();
    });
  }

  load(model: string, onConflict: OnConflict, signal: AbortSignal): Promise<Holder> {
    return new Promise((resolve, reject) => {
      const refuse = (problem: Problem) => reject(new ProblemError(problem));
      const hangUp = this.call(model, onConflict, { admit: resolve, refuse });
      signal.addEventListener("abort", () => {
        hangUp();
        refuse(HUNG_UP);
      });
    });
  }

  /** The caller that the core has answered. Each is answered once. */
  answer(id: number): Caller | undefined {
    const caller = this.callers.get(id);
    this.callers.delete(id);
    return caller;
  }

  private call(model: string, onConflict: OnConflict | null, caller: Caller): () => void {
    const id = this.nextCaller++;
    this.callers.set(id, caller);
    this.send({ type: "called", caller: id, model, onConflict });
    return () => {
      if (this.callers.delete(id)) this.send({ type: "hung_up", caller: id, model });
    };
  }

  private lineTimeout({ recipe }: Door): Problem {
    return {
      code: "queue_timeout",
      message: `Gave up after ${formatDuration(this.queueTimeoutMs)}: ${recipe.spec.name} takes ${recipe.concurrencyLimit} at a time, and others were ahead.`,
      hint: "Try again later, or raise its `concurrencyLimit`.",
      retryAfterMs: 10_000,
    };
  }
}
