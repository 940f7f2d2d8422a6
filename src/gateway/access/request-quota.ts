import { formatMib, plural } from "../../common/format.js";
import { ProblemError } from "../../common/problem.js";
import type { ClientOrigin } from "../../users/user-limits.js";

interface Amount {
  count: number;
  bytes: number;
}

const NONE: Amount = { count: 0, bytes: 0 };

/** Bounds the requests, and their bytes, that are held at one stage. No user gets more than half. */
export class RequestQuota {
  private readonly total = { ...NONE };
  private readonly byOrigin = new Map<ClientOrigin, Amount>();

  /** A user may always hold `maxBodyBytes`, even if that is more than half. */
  constructor(
    private readonly stage: string,
    private readonly limits: () => Amount & { maxBodyBytes: number },
  ) {}

  take(origin: ClientOrigin | undefined, count: number, bytes: number): void {
    const limits = this.limits();
    this.check("", this.total, limits, count, bytes);
    if (origin !== undefined) {
      const halfBytes = Math.max(limits.bytes / 2, limits.maxBodyBytes);
      const half = { count: Math.ceil(limits.count / 2), bytes: halfBytes };
      this.check(" of yours", this.byOrigin.get(origin) ?? NONE, half, count, bytes);
    }
    this.add(origin, count, bytes);
  }

  release(origin: ClientOrigin | undefined, count: number, bytes: number): void {
    this.add(origin, -count, -bytes);
  }

  private add(origin: ClientOrigin | undefined, count: number, bytes: number): void {
    this.total.count += count;
    this.total.bytes += bytes;
    if (origin === undefined) return;
    const held = this.byOrigin.get(origin) ?? NONE;
    const now = { count: held.count + count, bytes: held.bytes + bytes };
    if (now.count + now.bytes > 0) this.byOrigin.set(origin, now);
    else this.byOrigin.delete(origin);
  }

  private check(whose: string, held: Amount, most: Amount, count: number, bytes: number): void {
    if (held.count + count > most.count) {
      const verb = held.count === 1 ? "is" : "are";
      refuse(`${plural(held.count, "request")}${whose} ${verb} ${this.stage}`, "maxWaiting");
    }
    if (held.bytes + bytes <= most.bytes) return;
    const limit = formatMib(most.bytes / 2 ** 20);
    refuse(
      `The bodies of the requests${whose} that are ${this.stage} would exceed ${limit}`,
      "maxWaitingBodies",
    );
  }
}

function refuse(cause: string, key: string): never {
  const message = `The queue is full. ${cause}.`;
  const hint = `Try again shortly, or raise \`gateway.${key}\`.`;
  throw new ProblemError({ code: "queue_full", message, hint, retryAfterMs: 5000 });
}
