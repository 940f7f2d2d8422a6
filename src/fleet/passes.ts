/** How a host shows another that a request is from the fleet. A pass is good for one request to one daemon. */
import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { fail } from "../core/problem.js";
import { PASS } from "../gateway/passage.js";
import type { Row } from "./row.js";
import type { Seal } from "./seal.js";

/** Of those that have not expired. */
const MAX_REMEMBERED = 1_000_000;

interface Pass {
  id: string;
  expiresAtMs: number;
  /** The admin whose request it is, if it is one's. */
  admin: string | null;
}

export class Passes {
  /** When each expires, in about that order. */
  private readonly used = new Map<string, number>();

  constructor(
    private readonly seal: Seal,
    private readonly boot: string,
    private readonly lifeMs: number,
  ) {}

  issue(to: Row, method: string, url: string, admin: string | null): string {
    const pass: Pass = { id: randomUUID(), expiresAtMs: Date.now() + this.lifeMs, admin };
    return this.seal.close(["pass", to.boot, method, url], pass);
  }

  redeem({ method = "", url = "", headers }: IncomingMessage): Pass {
    const pass = this.seal.open<Pass>(["pass", this.boot, method, url], headers[PASS]);
    const wallMs = Date.now();
    for (const [id, expiresAtMs] of this.used) {
      if (expiresAtMs > wallMs) break;
      this.used.delete(id);
    }
    if (!pass || pass.expiresAtMs <= wallMs || this.used.has(pass.id))
      fail(
        "unauthorized",
        "That is no valid pass from a host of this fleet.",
        "Have `hotdesk doctor` compare the clocks of the hosts.",
      );
    if (this.used.size >= MAX_REMEMBERED)
      fail(
        "queue_full",
        "Other hosts send more requests than can be kept track of.",
        "Lower `fleet.expiry`.",
      );
    this.used.set(pass.id, pass.expiresAtMs);
    return pass;
  }
}
