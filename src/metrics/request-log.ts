/** The most recent requests to models, in memory. Nothing of a prompt or an answer is kept. */

export const MAX_LOGGED_REQUESTS = 1000;

export interface TokenCounts {
  input: number;
  output: number;
  /** As the engine has measured it. */
  perSecond?: number | undefined;
}

/** Filled in on a request's way. Times are those of `performance.now()`. */
export class RequestRecord {
  arrivedAtMs = performance.now();
  /** The model that answered, or was to. Empty for a request that is not logged. */
  model = "";
  route = "";
  /** The token's user, if one was given. */
  user: string | undefined;
  /** The model that was asked for, if `fallback` answered in its place. */
  askedFor: string | undefined;
  fallback: string | undefined;
  /** Set at the end. An error within a stream counts with its own status. */
  status = 0;
  /** The code of an error of hotdesk's own. An engine's may quote the prompt. */
  error: string | undefined;
  waitMs = 0;
  loadMs = 0;
  /** Only of a stream. */
  firstChunkAtMs: number | undefined;
  endedAtMs = 0;
  tokens: TokenCounts | undefined;

  /** Reuses this record's own route and counts where it can. `Object.assign` would cost more than that saves. */
  copyFrom(other: RequestRecord): void {
    this.arrivedAtMs = other.arrivedAtMs;
    this.model = other.model;
    if (this.route !== other.route) this.route = other.route;
    this.user = other.user;
    this.askedFor = other.askedFor;
    this.fallback = other.fallback;
    this.status = other.status;
    this.error = other.error;
    this.waitMs = other.waitMs;
    this.loadMs = other.loadMs;
    this.firstChunkAtMs = other.firstChunkAtMs;
    this.endedAtMs = other.endedAtMs;
    // A spread would give each copy a shape of its own in V8, and make these stores slow.
    this.tokens = other.tokens && (this.tokens ?? { input: 0, output: 0, perSecond: undefined });
    if (!this.tokens || !other.tokens) return;
    this.tokens.input = other.tokens.input;
    this.tokens.output = other.tokens.output;
    this.tokens.perSecond = other.tokens.perSecond;
  }

  /** Where the engine does not say, the time to read the prompt is left out only of a stream's figure. */
  get tokensPerSecond(): number | undefined {
    const {
      tokens,
      arrivedAtMs,
      waitMs,
      loadMs,
      endedAtMs,
      firstChunkAtMs = arrivedAtMs + waitMs + loadMs,
    } = this;
    if (!tokens?.output) return undefined;
    return (
      tokens.perSecond ??
      (endedAtMs > firstChunkAtMs ? (1000 * tokens.output) / (endedAtMs - firstChunkAtMs) : undefined)
    );
  }
}

export class RequestLog {
  private readonly ring: RequestRecord[] = [];
  private count = 0;

  /**
   * Overwrites the oldest record. If the log kept each request's own objects, the garbage collector would have to move them
   * all into the old generation, which slows a busy gateway by about 4%.
   */
  add(record: RequestRecord): void {
    const at = this.count++ % MAX_LOGGED_REQUESTS;
    this.ring[at] ??= new RequestRecord();
    this.ring[at].copyFrom(record);
  }

  /** Read the records at once, as later requests overwrite them. */
  get newestFirst(): RequestRecord[] {
    const oldest = this.count % MAX_LOGGED_REQUESTS;
    return [...this.ring.slice(oldest), ...this.ring.slice(0, oldest)].reverse();
  }
}
