/** Counts a ready model's requests, so that neither the planner nor the disk sees them one by one. */
import { Pool } from "undici";
import { formatDuration, shellWord } from "../../common/format.js";
import type { Problem } from "../../common/problem.js";
import type { Event } from "../../core/index.js";
import { Channel, type Ticket } from "../../delivery/channel.js";
import { KEY_HEADERS } from "../../engines/lock.js";
import type { Recipe } from "../../engines/recipe.js";
import { nowMs } from "../../system/time.js";
import { type Locked, socketConnector } from "../launch/engine-address.js";
import type { Look } from "../launch/prepare.js";
import { engineClientOf } from "./engine-client.js";
import { EngineWork } from "./engine-work.js";

/** Shorter than any engine keeps an idle connection, so that none is closed under a request. */
const KEEP_ALIVE_MS = 1000;

/** An engine that breaks off a request may be dying, and would take the next one with it. */
const DOUBT_MS = 250;
const ASK_TIMEOUT_MS = 5000;

/** Someone who has been let in, and waits for one of `concurrencyLimit` places. */
export interface WaitingRequest {
  enter(proxied: BackendRequest): void;
  /** The attempt ended first. Nothing was sent, so a later attempt can take it. */
  turnBack(): void;
  refuse(problem: Problem): void;
}

export class Backend {
  readonly pool: Pool;
  /** That hotdesk gave its engine. */
  readonly key: string | undefined;
  readonly socket: string | undefined;
  readonly work: EngineWork | undefined;
  isAsleep = false;
  private readonly channel = new Channel<Problem>({
    deadlineMs: () => this.recipe.stallTimeoutMs,
    missed: () => {
      const limit = formatDuration(this.recipe.stallTimeoutMs);
      return this.problem(
        `was quarantined, as it made no progress on any request for ${limit} (stallTimeout).`,
      );
    },
    onQuarantine: ({ message }) => {
      this.loop.send({ type: "quarantined", token: this.token, message });
      this.clear();
    },
  });
  /** How many of its visits are work. */
  private working = 0;
  private readonly line = new Set<WaitingRequest>();
  private isCleared = false;
  private admits = false;
  private lastActiveAtMs = 0;
  private served = false;
  private changed = false;
  private doubt: NodeJS.Timeout | undefined;

  constructor(
    private readonly token: string,
    readonly url: URL,
    public recipe: Recipe,
    private readonly loop: { send(event: Event): void; noticeActivity(): void },
    { key, socket }: Locked,
    asEngine: Look,
  ) {
    this.key = key;
    this.socket = socket;
    const timeouts = {
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
    };
    this.pool = new Pool(url.origin, {
      ...timeouts,
      ...(socket && { connect: socketConnector(socket, asEngine) }),
    });
    this.work =
      recipe.engine?.work &&
      new EngineWork(recipe.engine.work, {
        ask: engineClientOf(this, ASK_TIMEOUT_MS),
        hasRequests: () => this.working > 0,
        patienceMs: () => this.recipe.stallTimeoutMs,
        onChange: () => this.noteChange(true),
      });
  }

  /** What hotdesk asks to learn whether it is ready, in words. */
  get checkedAt(): string {
    const path = this.recipe.checkEndpoint ?? "";
    return this.socket ? `its socket${path && `'s ${path}`}` : this.url.host + path;
  }

  get isOpen(): boolean {
    return this.admits && !this.isOver;
  }

  set isOpen(open: boolean) {
    this.admits = open;
    if (open) this.work?.start();
  }

  /** It is quarantined or cut, and never opens again. */
  get isOver(): boolean {
    return this.channel.cause !== undefined;
  }

  /** While it drains, a client can still ask after its work. */
  get answersPolls(): boolean {
    return !this.isOver && !(this.isAsleep && this.recipe.engine?.sleep?.reserved);
  }

  get hasRoom(): boolean {
    return this.line.size === 0 && this.canSend;
  }

  private get canSend(): boolean {
    return this.doubt === undefined && this.working < this.recipe.concurrencyLimit;
  }

  /** A client's headers, as a flat list, with the engine's key in place of the client's. */
  withKey(headers: string[]): string[] {
    if (this.key === undefined) return headers;
    const others = headers.filter((_, at) => !KEY_HEADERS.has(`${headers[at - (at % 2)]}`));
    return [...others, "authorization", `Bearer ${this.key}`];
  }

  /** For an edit that leaves the launch as it is. */
  reconfigure(recipe: Recipe): void {
    this.recipe = recipe;
    this.channel.checkDeadline();
    this.serveLine();
  }

  /** A poll is `working: false`: it neither keeps the model loaded nor takes a place. */
  enter(working: boolean): BackendRequest {
    const proxied = new BackendRequest(this, this.channel.issue());
    proxied.setWorking(working);
    return proxied;
  }

  /** `mayGoOn`: the engine may not have noticed that it is over. */
  leave(proxied: BackendRequest, served: boolean, mayGoOn = false): void {
    if (mayGoOn && proxied.isWorking) this.work?.suspect();
    this.served ||= served && proxied.isWorking;
    this.setWorking(proxied, false);
  }

  joinLine(waiting: WaitingRequest): void {
    this.line.add(waiting);
    this.changed = true;
    this.serveLine();
  }

  leaveLine(waiting: WaitingRequest): void {
    if (this.line.delete(waiting)) this.changed = true;
  }

  private serveLine(): void {
    for (const waiting of this.line) {
      if (!this.canSend) return;
      this.line.delete(waiting);
      waiting.enter(this.enter(true));
    }
  }

  setWorking(proxied: BackendRequest, working: boolean): void {
    if (proxied.isWorking === working || this.isCleared) return;
    proxied.isWorking = working;
    this.working += working ? 1 : -1;
    if (!working && this.line.size > 0) this.serveLine();
    this.noteChange(this.working === (working ? 1 : 0));
  }

  hesitate(): void {
    this.doubt ??= setTimeout(() => {
      this.doubt = undefined;
      this.serveLine();
    }, DOUBT_MS);
  }

  problem(what: string): Problem {
    const { name } = this.recipe.spec;
    return {
      code: "engine_error",
      message: `${name} ${what}`,
      hint: `See its output with \`hotdesk logs ${shellWord(name)}\`.`,
    };
  }

  /** What has happened here since the core was last told. */
  takeActivity(): Event | undefined {
    if (!this.changed) return undefined;
    const { token, lastActiveAtMs, served } = this;
    this.changed = this.served = false;
    const inFlight = Math.max(this.working + this.line.size, Number(this.work?.isBusy ?? 0));
    return {
      type: "activity",
      token,
      inFlight,
      lastActiveAtMs,
      served,
      renders: this.work?.renders ?? false,
    };
  }

  cut(cause: Problem, final: boolean): void {
    this.isOpen = false;
    if (final) for (const waiting of [...this.line]) waiting.refuse({ ...cause, code: "cancelled" });
    this.clear();
    void this.channel.close(cause);
    this.pool.destroy().catch(() => undefined);
  }

  private noteChange(mayMatter: boolean): void {
    this.lastActiveAtMs = nowMs();
    this.changed = true;
    if (mayMatter) this.loop.noticeActivity();
  }

  private clear(): void {
    this.work?.stop();
    const unsent = [...this.line];
    this.line.clear();
    this.working = 0;
    this.isCleared = true;
    this.changed = true;
    for (const waiting of unsent) waiting.turnBack();
  }
}

/** One request at a backend: its ticket, and the ways in which it can end. */
export class BackendRequest {
  /** The backend's to set. */
  isWorking = false;

  constructor(
    readonly backend: Backend,
    readonly ticket: Ticket<Problem>,
  ) {}

  /** For a socket, which is work only while messages pass. */
  setWorking(working: boolean): void {
    if (this.ticket.isOpen) this.backend.setWorking(this, working);
  }

  startsWork(path: string): boolean {
    return this.backend.recipe.engine?.work?.submits?.test(path.replace(/\?.*/, "")) ?? false;
  }

  /** `receipt` is the answer, if it has started work that goes on. */
  answered(status: number, receipt?: string): void {
    if (!this.ticket.deliver()) return;
    if (receipt !== undefined) this.backend.work?.suspect(receipt);
    this.backend.leave(this, status < 500);
  }

  /** Its client has gone. */
  dropped(): void {
    if (!this.ticket.cancel()) return;
    this.backend.leave(this, false, this.ticket.wasSent);
  }

  /** The attempt is over and has seen nothing of it, so a fresh one can have it. */
  get mayGoElsewhere(): boolean {
    return !this.ticket.wasSent && this.backend.isOver;
  }

  /**
   * Its connection failed. Only one that is refused says that the engine is past help. Returns the
   * cause, unless it had ended already.
   */
  broke(error: NodeJS.ErrnoException, what: string): Problem | undefined {
    const { backend, ticket } = this;
    const permanent = !ticket.wasSent && error.code === "ECONNREFUSED";
    const cause = backend.problem(permanent ? "was quarantined, as it refuses connections." : what);
    if (!ticket.fail(cause, { permanent })) return undefined;
    backend.hesitate();
    backend.leave(this, false);
    return cause;
  }
}
