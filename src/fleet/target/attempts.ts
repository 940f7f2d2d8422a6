/** The attempts that origins offer to this host. Each becomes an ordinary job here, once at most. */
import { submit } from "../../api/requests.js";
import { allowedPriority, authorize, confineContainer } from "../../api/rights.js";
import { read } from "../../api/route.js";
import { requestOf } from "../../api/submission.js";
import { recordJson, signatureOf, whyJson, workloadJson } from "../../api/views/workload.js";
import { fail, type ProblemCode, ProblemError, problemOf } from "../../common/problem.js";
import { liveWorkloads, pausedProblem, pauseOf, type Workload } from "../../core/index.js";
import type { Daemon } from "../../daemon/daemon.js";
import type { LogFile } from "../../store/log-file.js";
import { nowMs } from "../../system/time.js";
import { type AccessScope, type Actor, covers } from "../../users/actor.js";
import type { FleetNetwork } from "../hosts/network.js";
import { TOKEN_LIFE_MS } from "../job.js";
import type { AttemptOrder, AttemptReport, OfferMessage } from "../messages.js";
import type { FleetRecords, OfferOutcome } from "../records.js";

/** The refusals that will not pass by themselves. */
const LASTING: ProblemCode[] = [
  "never_fits",
  "unknown_device",
  "launch_failed",
  "model_not_found",
  "invalid_request",
  "forbidden",
];

const FORGET_PERIOD_MS = 60 * 60_000;

/** An attempt's idempotency key. No user's key can match, as those have a line break only after a uid. */
const keyOf = (token: string): string => `fleet\n${token}`;

const refuseRootsChoice = (action: string): never =>
  fail(
    "forbidden",
    `A job from another host may not ${action} here.`,
    "Leave that out, or set `fleet.allowRoot` there.",
  );

export class TargetAttempts {
  /** For each live attempt, the signature of what its origin was last told. */
  private readonly told = new Map<Workload, string | undefined>();
  /** By token: the work on the last message. Messages about one token are handled one at a time. */
  private readonly busy = new Map<string, Promise<unknown>>();
  private forgotAtMs = -Infinity;

  constructor(
    private readonly daemon: Daemon,
    private readonly network: FleetNetwork,
    private readonly records: FleetRecords,
  ) {}

  /** Takes up the attempts that an earlier daemon left. */
  start(): void {
    for (const workload of liveWorkloads(this.daemon.state))
      if (workload.task?.fleetAttempt) this.told.set(workload, "");
  }

  get count(): number {
    return this.told.size;
  }

  forgetOldTokens(): void {
    if (nowMs() - this.forgotAtMs < FORGET_PERIOD_MS) return;
    this.forgotAtMs = nowMs();
    this.records.forgetTokensBefore(Date.now() - TOKEN_LIFE_MS);
  }

  /** Resolves once the offer's token is stored. */
  async takeOffer(origin: string, offer: OfferMessage): Promise<void> {
    const { token, atMs } = offer;
    await this.inTurn(token, async () => {
      // An offer this old may have run already, and had its token forgotten.
      const isTooOld = Date.now() - atMs > TOKEN_LIFE_MS;
      if (!this.find(token) && !isTooOld) this.records.saveOutcome(token, await this.admit(origin, offer));
    });
    this.report(origin, [token]);
  }

  async takeOrders(origin: string, orders: AttemptOrder[]): Promise<void> {
    const tokens = orders.map(({ token }) => token);
    await Promise.all(orders.map((order) => this.inTurn(order.token, () => this.carryOut(order))));
    this.report(origin, tokens);
  }

  reportChanges(): void {
    const byOrigin = new Map<string, string[]>();
    for (const [workload, told] of this.told) {
      const { origin = "", token = "" } = workload.task?.fleetAttempt ?? {};
      const signature = workload.end ? "ended" : (signatureOf(this.daemon, workload) ?? told);
      if (signature !== told) byOrigin.set(origin, [...(byOrigin.get(origin) ?? []), token]);
      if (workload.end) this.told.delete(workload);
      else this.told.set(workload, signature);
    }
    for (const [origin, tokens] of byOrigin) this.report(origin, tokens);
  }

  logOf(token: string): { log: LogFile; isLive(): boolean } {
    const id = this.find(token)?.workload;
    if (id == null)
      fail(
        "not_found",
        `${this.daemon.config.hostName} has no log of that attempt.`,
        "It may have been pruned.",
      );
    const workload = this.daemon.workload(id);
    return { log: this.daemon.parts.logs.ofTask(id), isLive: () => workload !== undefined && !workload.end };
  }

  /** Users map by name, and have no more rights than on either host. */
  async actorFor(name: string, scope: AccessScope): Promise<Actor> {
    const { users } = this.daemon.parts;
    const { uid } = await users.named(name);
    if (users.isSystem && uid === 0 && !this.network.options.allowRoot)
      fail(
        "forbidden",
        "The fleet may do nothing as root here.",
        "Submit it as another user, or set `fleet.allowRoot` there.",
      );
    const actor = await users.ofPeer(uid);
    return { ...actor, scope: covers(scope, actor.scope) ? actor.scope : scope };
  }

  private inTurn(token: string, work: () => Promise<void>): Promise<void> {
    const done = (this.busy.get(token) ?? Promise.resolve()).then(work);
    const settled: Promise<unknown> = done
      .catch(() => undefined)
      .then(() => this.busy.get(token) === settled && this.busy.delete(token));
    this.busy.set(token, settled);
    return done;
  }

  /** A job is stored with its key, and its token only afterwards. The token outlasts the history. */
  private find(token: string): OfferOutcome | undefined {
    const outcome = this.records.outcome(token);
    const [workload] = outcome ? [] : (this.daemon.parts.store.submitted(keyOf(token))?.ids ?? []);
    return workload === undefined ? outcome : { workload };
  }

  private async admit(origin: string, offer: OfferMessage): Promise<OfferOutcome> {
    const { token, id, owner, scope, request, array, priority } = offer;
    const { daemon } = this;
    try {
      if (pauseOf(daemon.state)) throw new ProblemError(pausedProblem(daemon.state, [], nowMs()));
      const actor = await this.actorFor(owner, scope);
      const job = requestOf(daemon, actor, read(submit, request));
      job.array = array && { indices: [array.index], limit: null, params: job.array?.params };
      if (array) job.task.arrayId = array.id;
      job.task.fleetAttempt = { id, origin, token };
      job.details.key = keyOf(token);
      // Root in a container is root on this host, for whoever may choose its mounts.
      const mayBeRoot = this.network.options.allowRoot || actor.account.uid === 0;
      if (!mayBeRoot) confineContainer(job.details, refuseRootsChoice);
      const { ids, first } = await daemon.submissions.submit({
        ...(await authorize(daemon, actor, job)),
        // An admin of the origin, who need not be an admin here, may have raised the priority since.
        priority: allowedPriority(actor, priority),
      });
      if (first) this.told.set(first, signatureOf(daemon, first));
      return { workload: ids[0] ?? null };
    } catch (error) {
      const { code, message, hint } = problemOf(error);
      const advice = code === "launch_failed" ? "" : ` ${hint}`;
      return { workload: null, refusal: { message: message + advice, isLasting: LASTING.includes(code) } };
    }
  }

  private async carryOut({ token, order, stopMessage }: AttemptOrder): Promise<void> {
    if (order === "tell") return;
    const outcome = this.find(token);
    // The offer may yet arrive, and must not run then.
    if (!outcome) return this.records.saveOutcome(token, { workload: null, isWithdrawn: true });
    const workload = this.daemon.workload(outcome.workload ?? 0);
    if (!workload || workload.end || (order === "withdraw" && workload.attempts > 0)) return;
    if (order === "withdraw") this.records.saveOutcome(token, { ...outcome, isWithdrawn: true });
    // Nothing is awaited since the job was seen waiting, and the next turn takes the stop before it grants anything.
    const message = stopMessage ?? "to be moved to another host";
    await this.daemon.send({ type: "stop", ids: [workload.id], drain: false, message });
  }

  private report(origin: string, tokens: string[]): void {
    const reports = tokens.flatMap((token) => this.reportOn(token) ?? []);
    if (reports.length > 0) void this.network.send(origin, { type: "reports", reports });
  }

  /** An end is reported only from the disk, as the origin acts on it for good. */
  private reportOn(token: string): AttemptReport | undefined {
    const { daemon } = this;
    const head = { token, atMs: this.network.stamp() };
    const outcome = this.find(token);
    if (!outcome) return { ...head, is: "unknown" };
    if (outcome.refusal) return { ...head, is: "refused", ...outcome.refusal };
    if (outcome.workload === null) return { ...head, is: "withdrawn" };
    const live = daemon.workload(outcome.workload);
    if (live?.end) return undefined;
    const record = live ? daemon.recordOf(live) : daemon.parts.store.workload(outcome.workload);
    if (!record) return { ...head, is: "unknown" };
    if (outcome.isWithdrawn && record.state === "ended" && record.attempts === 0)
      return { ...head, is: "withdrawn" };
    const { code, hint } = whyJson(daemon, { recipe: undefined, live: live ? [live] : [], record });
    const workload = live ? workloadJson(daemon, live) : recordJson(daemon, record);
    return { ...head, is: "seen", code, hint, workload, parkedMs: record.lease?.parkedMs };
  }
}
