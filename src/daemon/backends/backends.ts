/** Where requests wait, between asking the core for a model and being let in. */

import { formatDuration } from "../../common/format.js";
import { type Problem, ProblemError } from "../../common/problem.js";
import { timerMs } from "../../system/time.js";
import { type Callers, HUNG_UP } from "../loop/callers.js";
import type { Backend, BackendRequest, WaitingRequest } from "./backend.js";

export class Backends {
  /** By model name: the backend of its latest attempt that came to be ready. */
  private readonly backends = new Map<string, Backend>();
  queueTimeoutMs = Infinity;

  constructor(private readonly callers: Callers) {}

  noteBackend(backend: Backend, isOpen: boolean): void {
    backend.isOpen = isOpen;
    this.backends.set(backend.recipe.spec.name, backend);
  }

  forgetBackend(backend: Backend): void {
    const { name } = backend.recipe.spec;
    if (this.backends.get(name) === backend) this.backends.delete(name);
  }

  openBackend(model: string): Backend | undefined {
    const backend = this.backends.get(model);
    return backend?.isOpen ? backend : undefined;
  }

  pollableBackend(model: string): Backend | undefined {
    const backend = this.backends.get(model);
    return backend?.answersPolls ? backend : undefined;
  }

  /** Waits for the model to be loaded, and for a place under its `concurrencyLimit`. */
  request(model: string, signal: AbortSignal): Promise<BackendRequest> {
    return new Promise((resolve, reject) => {
      let leave: () => void = () => undefined;
      const refuse = (problem: Problem) => {
        leave();
        reject(new ProblemError(problem));
      };
      const waiting: WaitingRequest = {
        enter(proxied) {
          leave();
          resolve(proxied);
        },
        refuse,
        turnBack() {
          leave();
          approach();
        },
      };
      const approach = () => {
        const backend = this.openBackend(model);
        if (!backend) {
          leave = this.callers.call({ model, onConflict: null }, (answer) =>
            answer.type === "refuse" ? refuse(answer.problem) : approach(),
          );
          return;
        }
        const timer = setTimeout(() => refuse(this.lineTimeout(backend)), timerMs(this.queueTimeoutMs));
        leave = () => {
          clearTimeout(timer);
          backend.leaveLine(waiting);
        };
        backend.joinLine(waiting);
      };
      signal.addEventListener("abort", () => refuse(HUNG_UP), { once: true });
      approach();
    });
  }

  private lineTimeout({ recipe }: Backend): Problem {
    return {
      code: "queue_timeout",
      message: `Gave up after ${formatDuration(this.queueTimeoutMs)}: ${recipe.spec.name} takes ${recipe.concurrencyLimit} at a time, and others were ahead.`,
      hint: "Try again later, or raise its `concurrencyLimit`.",
      retryAfterMs: 10_000,
    };
  }
}
