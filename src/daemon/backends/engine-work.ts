/** Follows work that an engine does with no request open: a render, or what a client that hung up left. */
import { type Ask, EngineRefusal, type Work } from "../../engines/engine.js";
import { nowMs, sleep } from "../../system/time.js";

const [BUSY_PERIOD_MS, IDLE_PERIOD_MS] = [250, 1000];
/** After a render, its client needs a moment to notice that and fetch the result. */
const FETCH_MS = 2000;
const MAX_RECEIPTS = 1000;

interface WatchedEngine {
  ask: Ask;
  /** Whether requests are in flight, which makes the engine busy in any case. */
  hasRequests(): boolean;
  /** How long an engine that gives no answer is still taken to render. */
  patienceMs(): number;
  onChange(): void;
}

export class EngineWork {
  isBusy = false;
  onReceipt: (receipts: string[]) => void = () => undefined;
  private readonly receipts = new Set<string>();
  private readonly stopped = new AbortController();
  private isWatching = false;
  /** When the engine was last seen or assumed to be busy. */
  private busyAtMs = -Infinity;

  constructor(
    private readonly work: Work,
    private readonly engine: WatchedEngine,
  ) {}

  get renders(): boolean {
    return this.isBusy && this.work.submits !== undefined;
  }

  /** An engine that takes submissions is always polled, as they may also reach it on its own port. */
  start(): void {
    if (this.work.submits) void this.watch();
  }

  /** Counts the engine as busy until it says otherwise. */
  assumeBusy(receipt?: string): void {
    if (receipt !== undefined && this.receipts.size < MAX_RECEIPTS)
      this.onReceipt([...this.receipts.add(receipt)]);
    this.busyAtMs = nowMs();
    this.setBusy(true);
    void this.watch();
  }

  /** Follows the renders that an earlier daemon stored. */
  resume(receipts: string[]): void {
    for (const receipt of receipts) this.receipts.add(receipt);
    this.assumeBusy();
  }

  stop(): void {
    this.stopped.abort();
    this.setBusy(false);
  }

  /** Asks whether the engine is busy. A garbled answer counts as idle, and no answer gives undefined. */
  check(): Promise<boolean | undefined> {
    return this.work.isBusy(this.engine.ask, this.receipts).catch((error) => {
      // A server error must not pass for the end of a render.
      const hasAnswered =
        error instanceof EngineRefusal ? error.status < 500 || !this.work.submits : !("code" in error);
      return hasAnswered ? false : undefined;
    });
  }

  private async watch(): Promise<void> {
    const { work, engine, stopped } = this;
    if (this.isWatching) return;
    this.isWatching = true;
    while (!stopped.signal.aborted) {
      const askedAtMs = nowMs();
      const answer = !work.submits && engine.hasRequests() ? true : await this.check();
      if (answer) this.busyAtMs = nowMs();
      const graceMs = !work.submits ? 0 : answer === undefined ? engine.patienceMs() : FETCH_MS;
      // An answer says nothing of work that arrived after the question.
      const goesOn = answer || (this.isBusy && askedAtMs < this.busyAtMs + graceMs);
      this.setBusy(goesOn && !stopped.signal.aborted);
      if (!this.isBusy && !work.submits) break;
      await sleep(this.isBusy ? BUSY_PERIOD_MS : IDLE_PERIOD_MS, stopped.signal);
    }
    this.isWatching = false;
  }

  private setBusy(isBusy: boolean): void {
    if (this.isBusy === isBusy) return;
    this.isBusy = isBusy;
    this.engine.onChange();
  }
}
