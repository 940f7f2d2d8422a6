import { formatMib } from "../core/format.js";
import { ProblemError } from "../core/problem.js";

/** A bound on how many requests, and how many of their bytes, are held in one place. */
export class Allowance {
  private count = 0;
  private bytes = 0;

  constructor(
    private readonly what: string,
    private readonly limits: () => { count: number; bytes: number },
  ) {}

  take(count: number, bytes: number): void {
    const limits = this.limits();
    if (this.count + count > limits.count)
      this.refuse(`${this.count} requests are ${this.what}`, "maxWaiting");
    if (this.bytes + bytes > limits.bytes) {
      this.refuse(
        `The bodies of the requests that are ${this.what} would pass ${formatMib(limits.bytes / 2 ** 20)}`,
        "maxWaitingBodies",
      );
    }
    this.count += count;
    this.bytes += bytes;
  }

  giveBack(count: number, bytes: number): void {
    this.count -= count;
    this.bytes -= bytes;
  }

  private refuse(cause: string, key: string): never {
    const hint = `Try again shortly, or raise \`gateway.${key}\`.`;
    throw new ProblemError({
      code: "queue_full",
      message: `The queue is full. ${cause}.`,
      hint,
      retryAfterMs: 5000,
    });
  }
}
