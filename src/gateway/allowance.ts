import { formatMib } from "../common/format.js";
import { ProblemError } from "../common/problem.js";
import type { ClientOrigin } from "../users/user-limits.js";

interface Amount {
  count: number;
  bytes: number;
}

/** A bound on how many requests, and how many of their bytes, are held in one place. No one user gets more than half. */
export class Allowance {
  private readonly all: Amount = { count: 0, bytes: 0 };
  private readonly byOrigin = new Map<ClientOrigin, Amount>();

  /** `maxBodyBytes` is what one user may have in any case. */
  constructor(
    private readonly what: string,
    private readonly limits: () => Amount & { maxBodyBytes: number },
  ) {}

  take(origin: ClientOrigin | undefined, count: number, bytes: number): void {
    const limits = this.limits();
    this.check("requests", this.all, limits, count, bytes);
    if (origin !== undefined) {
      const half = {
        count: Math.ceil(limits.count / 2),
        bytes: Math.max(limits.bytes / 2, limits.maxBodyBytes),
      };
      this.check(
        "requests of yours",
        this.byOrigin.get(origin) ?? { count: 0, bytes: 0 },
        half,
        count,
        bytes,
      );
    }
    this.add(origin, count, bytes);
  }

  giveBack(origin: ClientOrigin | undefined, count: number, bytes: number): void {
    this.add(origin, -count, -bytes);
  }

  private add(origin: ClientOrigin | undefined, count: number, bytes: number): void {
    this.all.count += count;
    this.all.bytes += bytes;
    if (origin === undefined) return;
    const held = this.byOrigin.get(origin) ?? { count: 0, bytes: 0 };
    const now = { count: held.count + count, bytes: held.bytes + bytes };
    if (now.count + now.bytes > 0) this.byOrigin.set(origin, now);
    else this.byOrigin.delete(origin);
  }

  private check(whose: string, held: Amount, most: Amount, count: number, bytes: number): void {
    if (held.count + count > most.count) this.refuse(`${held.count} ${whose} are ${this.what}`, "maxWaiting");
    if (held.bytes + bytes > most.bytes) {
      this.refuse(
        `The bodies of the ${whose} that are ${this.what} would pass ${formatMib(most.bytes / 2 ** 20)}`,
        "maxWaitingBodies",
      );
    }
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
