/** Where requests and loads wait, between asking the core for a model and being let in. */
import type { Effect, Event, Submission } from "../core/events.js";
import { formatDuration } from "../core/format.js";
import { type Problem, ProblemError } from "../core/problem.js";
import type { Holder } from "../core/workload.js";
import { timerMs } from "../system/time.js";
import type { Door, Visitor } from "./door.js";
import type { Visit } from "./visit.js";

type Answer = Extract<Effect, { caller: number }>;
type Call = Omit<Extract<Event, { type: "called" }>, "type" | "caller">;
type Caller = (answer: Answer) => void;

const HUNG_UP: Problem = { code: "cancelled", message: "The caller hung up.", hint: "Try again." };

export class Reception {
  /** By model name: the door of its latest attempt that came to be ready. */
  private readonly doors = new Map<string, Door>();
  queueTimeoutMs = Infinity;
  private readonly callers = new Map<number, Caller>();
  private nextCaller = 1;

  constructor(private readonly send: (event: Event) => void) {}

  noteDoor(door: Door, isOpen: boolean): void {
    door.isOpen = isOpen;
    this.doors.set(door.recipe.spec.name, door);
  }

  forgetDoor(door: Door): void {
    const { name } = door.recipe.spec;
    if (this.doors.get(name) === door) this.doors.delete(name);
  }

  openDoor(model: string): Door | undefined {
    const door = this.doors.get(model);
    return door?.isOpen ? door : undefined;
  }

  pollableDoor(model: string): Door | undefined {
    const door = this.doors.get(model);
    return door?.answersPolls ? door : undefined;
  }

  /** Waits for the model to be loaded, and for a place under its `concurrencyLimit`. */
  request(model: string, signal: AbortSignal): Promise<Visit> {
    return new Promise((resolve, reject) => {
      let leave: () => void = () => undefined;
      const refuse = (problem: Problem) => {
        leave();
        reject(new ProblemError(problem));
      };
      const visitor: Visitor = {
        enter(visit) {
          leave();
          resolve(visit);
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
          leave = this.call({ model, onConflict: null }, (answer) =>
            answer.type === "refuse" ? refuse(answer.problem) : approach(),
          );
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

  load(call: Call, signal: AbortSignal): Promise<Holder> {
    return new Promise((resolve, reject) => {
      const hangUp = this.call(call, (answer) => {
        if (answer.type === "admit") resolve(answer.holder);
        else if (answer.type === "refuse") reject(new ProblemError(answer.problem));
      });
      signal.addEventListener("abort", () => {
        hangUp();
        reject(new ProblemError(HUNG_UP));
      });
    });
  }

  submit(submission: Submission): Promise<Extract<Answer, { type: "accept" }>> {
    return new Promise((resolve, reject) => {
      const caller = this.register((answer) => {
        if (answer.type === "accept") resolve(answer);
        else if (answer.type === "refuse") reject(new ProblemError(answer.problem));
      });
      this.send({ type: "submitted", caller, submission });
    });
  }

  /** Each caller is answered once. */
  answer(answer: Answer): void {
    const caller = this.callers.get(answer.caller);
    this.callers.delete(answer.caller);
    caller?.(answer);
  }

  private register(caller: Caller): number {
    this.callers.set(this.nextCaller, caller);
    return this.nextCaller++;
  }

  private call(call: Call, caller: Caller): () => void {
    const id = this.register(caller);
    this.send({ type: "called", caller: id, ...call });
    return () => {
      if (this.callers.delete(id)) this.send({ type: "hung_up", caller: id, model: call.model });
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
