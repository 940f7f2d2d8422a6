/** Follows work that an engine does with no request open: a render, or what a client that hung up left. */
import { type Ask, EngineRefusal, type Work } from "../../engines/engine.js";
import { nowMs, sleep } from "../../system/time.js";

const [BUSY_PERIOD_MS, IDLE_PERIOD_MS] = [250, 1000];
/** After a render, its client needs a moment to notice that and fetch the result. */
const FETCH_MS = 2000;
const MAX_RECEIPTS = 1000;

export interface Watched {
  ask: Ask;
  /** While there are some, it is busy in any case. */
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
  /** When it was last seen or suspected to be. */
  private busyAtMs = -Infinity;

  constructor(
    private readonly work: Work,
    private readonly engine: Watched,
  ) {}

  get renders(): boolean {
    return this.isBusy && this.work.submits !== undefined;
  }

  /** One that takes submissions is asked all the time, as they may also reach it on its own port. */
  start(): void {
    if (this.work.submits) void this.watch();
  }

  /** It counts as busy until it has said otherwise. */
  suspect(receipt?: string): void {
    if (receipt !== undefined && this.receipts.size < MAX_RECEIPTS)
      this.onReceipt([...this.receipts.add(receipt)]);
    this.busyAtMs = nowMs();
    this.setBusy(true);
    void this.watch();
  }

  /** With the receipts of an earlier daemon. */
  resume(receipts: string[]): void {
    for (const receipt of receipts) this.receipts.add(receipt);
    this.suspect();
  }

  stop(): void {
    this.stopped.abort();
    this.setBusy(false);
  }

  /** An answer that makes no sense is no sign of work. Nothing, if there is no answer. */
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
      // An answer says nothing of what has come since it was asked for.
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
