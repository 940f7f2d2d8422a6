/** Asks the core for a model or a place in the queue, and takes each answer to the one who asked. */

import { type Problem, ProblemError } from "../../common/problem.js";
import type { Effect, Event, EventOf, Holder, Submission } from "../../core/index.js";

type Answer = Extract<Effect, { caller: number }>;
type Call = Omit<Extract<Event, { type: "called" }>, "type" | "caller">;
type Caller = (answer: Answer) => void;

export const HUNG_UP: Problem = { code: "cancelled", message: "The caller hung up.", hint: "Try again." };

export class Callers {
  private readonly waiting = new Map<number, Caller>();
  private nextId = 1;

  constructor(private readonly send: (event: Event) => void) {}

  /** Returns the way to hang up. */
  call(call: Call, caller: Caller): () => void {
    const id = this.register(caller);
    this.send({ type: "called", caller: id, ...call });
    return () => {
      if (this.waiting.delete(id)) this.send({ type: "hung_up", caller: id, model: call.model });
    };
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

  extend(extension: Omit<EventOf<"extend">, "type" | "caller">): Promise<void> {
    return new Promise((resolve, reject) => {
      const caller = this.register((answer) =>
        answer.type === "refuse" ? reject(new ProblemError(answer.problem)) : resolve(),
      );
      this.send({ type: "extend", caller, ...extension });
    });
  }

  /** Each caller is answered once. */
  answer(answer: Answer): void {
    const caller = this.waiting.get(answer.caller);
    this.waiting.delete(answer.caller);
    caller?.(answer);
  }

  private register(caller: Caller): number {
    this.waiting.set(this.nextId, caller);
    return this.nextId++;
  }
}
