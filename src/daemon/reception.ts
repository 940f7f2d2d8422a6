/** Where requests wait, between asking the core for a model and being let in. */
import { formatDuration } from "../core/format.js";
import { type Problem, ProblemError } from "../core/problem.js";
import { timerMs } from "../system/time.js";
import { type Callers, HUNG_UP } from "./callers.js";
import type { Door, Visitor } from "./door.js";
import type { Visit } from "./visit.js";

export class Reception {
  /** By model name: the door of its latest attempt that came to be ready. */
  private readonly doors = new Map<string, Door>();
  queueTimeoutMs = Infinity;

  constructor(private readonly callers: Callers) {}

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
          leave = this.callers.call({ model, onConflict: null }, (answer) =>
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

  private lineTimeout({ recipe }: Door): Problem {
    return {
      code: "queue_timeout",
      message: `Gave up after ${formatDuration(this.queueTimeoutMs)}: ${recipe.spec.name} takes ${recipe.concurrencyLimit} at a time, and others were ahead.`,
      hint: "Try again later, or raise its `concurrencyLimit`.",
      retryAfterMs: 10_000,
    };
  }
}
