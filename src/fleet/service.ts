/** Answers the control API about fleet jobs, whichever host is their origin. */

import type { DetailsJson, HostJson, ReceiptJson, WhyJson, WorkloadJson } from "../api/answers.js";
import type { ChosenJob, FleetApi, LogRange } from "../api/fleet.js";
import type { SubmitRequest } from "../api/requests.js";
import { refuseStandIn, refuseWithoutAfter, refuseWithoutEnvironment, submitEach } from "../api/rerun.js";
import { allowedPriority, requireMayPrioritize } from "../api/rights.js";
import type { RerunTerms } from "../api/schemas/changes.js";
import { adviceFor } from "../api/views/details.js";
import { matches } from "../api/views/listings.js";
import { messageFor, shownTo } from "../api/views/privacy.js";
import { formatList, withoutIndex } from "../common/format.js";
import { groupedBy } from "../common/groups.js";
import { fail } from "../common/problem.js";
import { liveWorkloads, type TermChanges } from "../core/index.js";
import type { Daemon } from "../daemon/daemon.js";
import { withParams } from "../daemon/launch/job-command.js";
import { liveNamed } from "../daemon/lookup.js";
import type { HistoryFilter } from "../store/store.js";
import { groupedInSlices, inSlices, mapPages, pauseIfMany } from "../system/slices.js";
import { type Actor, mayManage, type Owned, owns, requireOwner } from "../users/actor.js";
import type { FleetNetwork } from "./hosts/network.js";
import { isPresent, modelOn } from "./hosts/row.js";
import { describe, type FleetJob, type FleetJobRequest, idsOf, isNamed, isWaiting } from "./job.js";
import { ownerOf } from "./origin/former-owners.js";
import { type JobFinder, originOf } from "./origin/job-finder.js";
import { type FleetSnapshot, jobJson, whyOf } from "./origin/job-view.js";
import type { OriginLoop } from "./origin/loop.js";
import { ChosenFleetJob, stopJobs } from "./origin/stop.js";
import { checkTerms, requireHost, submitJobs } from "./origin/submit.js";
import {
  changesOwnTerms,
  currentRequest,
  requestForHost,
  sharesTerms,
  termsKeyOf,
  withChanges,
} from "./origin/terms.js";
import { LogReader, type LogSource } from "./target/log-reader.js";

export class FleetService implements FleetApi {
  constructor(
    private readonly daemon: Daemon,
    private readonly network: FleetNetwork,
    private readonly origin: OriginLoop,
    private readonly finder: JobFinder,
    private readonly logs: LogSource,
    private readonly ownHostJson: () => HostJson,
  ) {}

  get error(): string | null {
    return this.network.valkey.fault?.message ?? null;
  }

  get leftOut(): string[] {
    return this.network.registry.leftOut;
  }

  hosts(): HostJson[] {
    const others = this.network.registry.others.map((host) => {
      const { json, name, hasLeft } = host.row;
      return { ...json, name, self: false, alive: isPresent(host), shut_down: hasLeft };
    });
    return [this.ownHostJson(), ...others].sort((a, b) => a.name.localeCompare(b.name));
  }

  /** A hint for a name or a number that means nothing on this host. */
  hintFor(text: string): string | undefined {
    const { registry, options } = this.network;
    const names = formatList(registry.others.flatMap(({ row }) => (modelOn(row, text) ? row.name : [])));
    if (names) return `It is a model of ${names}. Send it a request through any gateway, or run this there.`;
    const id = `${options.name}:${text}`;
    if (this.origin.find(id)) return `Did you mean the fleet job ${id}?`;
    return this.error ? `It may be on another host, which cannot be asked now. ${this.error}` : undefined;
  }

  idOf(idOrName: string, { account }: Actor): string | undefined {
    if (this.isNumberOrModel(idOrName)) return undefined;
    if (this.isId(idOrName)) return idOrName;
    if (this.isLocal(idOrName)) return undefined;
    const live = this.origin.live.findLast((job) => isNamed(job, idOrName) && owns(account, job));
    if (live) return live.id;
    const ended = this.origin.records.latest(idOrName, account);
    const local = this.daemon.parts.store.latest(idOrName);
    const isLatest = ended && (!local || local.task?.fleetAttempt || local.createdAt < ended.createdAtMs);
    return isLatest ? ended.id : undefined;
  }

  async submit(request: SubmitRequest, actor: Actor, rerunOf?: FleetJob[]): Promise<ReceiptJson> {
    await this.network.refresh();
    const ids = await submitJobs(this.daemon, this.origin, actor, request as FleetJobRequest, rerunOf);
    return { ids, workload: jobJson(await this.finder.find(`${ids[0]}`), this.snapshot()), within: false };
  }

  async rerun(ids: string[], { after, after_any, changes }: RerunTerms, actor: Actor): Promise<ReceiptJson> {
    const jobs = await mapPages(await this.finder.findAll(ids), (page) =>
      page.map((job) => withChanges(job, changes)),
    );
    for await (const job of inSlices(jobs)) {
      this.requireOwner(actor, job, "run it again");
      if (!this.finder.isOwn(job.id) || !owns(actor.account, job))
        fail(
          "invalid_request",
          `Only ${job.owner} on ${job.origin} has the command of ${describe(job)}.`,
          "Rerun it there.",
        );
      if (job.standsForOthers) refuseStandIn(describe(job));
      if (!after && !after_any && job.after.length > 0) refuseWithoutAfter(describe(job));
    }
    return submitEach(await groupedInSlices(jobs, termsKeyOf), async (group) => {
      const [job] = group;
      const {
        at: _at,
        hold: _hold,
        ...request
      } = currentRequest(job, this.origin.records.terms(job).request);
      if (!request.add_env) refuseWithoutEnvironment(describe(job), job.id);
      const terms = {
        after,
        after_any,
        array_limit:
          job.array && changes.arrayLimit === undefined ? await this.limitOfArray(job) : job.array?.limit,
        priority: allowedPriority(actor, job.priority),
      };
      return this.submit({ ...request, ...terms }, actor, group);
    });
  }

  async live(maxQueued?: number): Promise<{ workloads: WorkloadJson[]; queued: number }> {
    const { jobs, unlisted } = await this.finder.live(maxQueued);
    const attempts = liveWorkloads(this.daemon.state, ({ task }) => task?.fleetAttempt !== undefined);
    const here = new Set(attempts.map(({ task }) => task?.fleetAttempt?.id));
    const workloads = await this.jsonOf(jobs.filter(({ id }) => !here.has(id)));
    const queued = workloads.filter(({ state }) => state === "queued");
    // A job may have ended while the list was made.
    const started = workloads.filter(({ state }) => state !== "queued" && state !== "ended");
    return { workloads: [...started, ...queued], queued: queued.length + unlisted };
  }

  history({ limit, ...filter }: HistoryFilter): Promise<WorkloadJson[]> {
    const fleet = this.snapshot();
    return this.finder.ended(limit, (job) => [jobJson(job, fleet)].find((one) => matches(filter, one)));
  }

  async named(name: string, owner: string): Promise<WorkloadJson[]> {
    return this.jsonOf(await this.finder.named(name, owner));
  }

  async show(id: string, actor: Actor): Promise<DetailsJson> {
    const job = await this.finder.find(id);
    const json = jobJson(job, this.snapshot());
    const showsCommand = mayManage(actor, job) && this.finder.isOwn(id);
    const { command = null, cwd = null } = showsCommand ? this.origin.records.terms(job).request : {};
    const attempts = job.past.map(({ token: _token, ...attempt }) => attempt);
    const files = { output: null, error: null };
    return {
      ...shownTo(actor, json),
      command: command && withParams(command, job.params),
      cwd,
      ...files,
      link: null,
      attempts,
      advice: adviceFor(json),
    };
  }

  async why(id: string, actor: Actor): Promise<Omit<WhyJson, "cause">> {
    const [job, fleet] = [await this.finder.find(id), this.snapshot()];
    const [json, why] = [jobJson(job, fleet), whyOf(job, fleet)];
    return { ...why, message: messageFor(actor, json, json.reason, why.message) };
  }

  async watch(id: string, signal: AbortSignal): Promise<AsyncIterable<WorkloadJson>> {
    return this.changesOf(await this.finder.find(id), signal);
  }

  async log(id: string, range: LogRange, actor: Actor, signal: AbortSignal) {
    const job = await this.finder.find(id);
    this.requireOwner(actor, job, "read its log");
    return new LogReader(this.finder, this.logs, signal).read(job, range);
  }

  async chosen(idsOrNames: string[], isChosenOwner: (owned: Owned) => boolean): Promise<ChosenJob[]> {
    const ours = idsOrNames.filter((one) => !this.isNumberOrModel(one));
    const [ids, names] = [ours.filter((one) => this.isId(one)), ours.filter((one) => !this.isId(one))];
    const isAll = idsOrNames.length === 0;
    // A name that this host's own work has never picks the jobs of another origin.
    const isFleetWide = isAll || names.some((name) => !this.isLocal(name));
    const fleet = this.snapshot();
    const isPicked = (job: FleetJob) =>
      isChosenOwner(ownerOf(job, fleet)) && (isAll || names.some((name) => isNamed(job, name)));
    const live = isFleetWide ? (await this.finder.live()).jobs : this.origin.live;
    const picked = await mapPages(live, (page) => page.filter(isPicked));
    const jobs = ids.length > 0 ? await this.finder.findAll([...ids, ...idsOf(picked)]) : picked;
    return mapPages(jobs, (page) => page.map((job) => new ChosenFleetJob(job)));
  }

  async stop(chosen: ChosenJob[], actor: Actor, signal: AbortSignal): Promise<string[]> {
    const jobs = chosen.map((one) => (one as ChosenFleetJob).job).filter(({ end }) => !end);
    this.requireOwnerOfAll(actor, jobs, "stop it");
    const stopMessage = this.daemon.parts.users.isSystem ? `by ${actor.account.name}` : "on request";
    await stopJobs(this.origin, this.finder, jobs, stopMessage, signal);
    return idsOf(jobs);
  }

  async update(ids: string[], changes: TermChanges, actor: Actor, mayChangeNone: boolean): Promise<string[]> {
    const named = await this.finder.findAll(ids);
    this.requireOwnerOfAll(actor, named, "change it");
    await pauseIfMany(named);
    // The new terms are checked together with the old, so earlier changes have to be made first.
    return this.origin.whenSettled(() => this.updateNow(named, changes, actor, mayChangeNone));
  }

  private async updateNow(
    named: FleetJob[],
    changes: TermChanges,
    actor: Actor,
    mayChangeNone: boolean,
  ): Promise<string[]> {
    const mayChange = ({ id, end, offer }: FleetJob) =>
      !end &&
      this.finder.isOwn(id) &&
      (!offer || !changesOwnTerms(changes) || (isWaiting(offer) && offer.order !== "stop"));
    const jobs = named.filter(mayChange);
    if (jobs.length === 0 && !mayChangeNone)
      this.refuseChange(named.find(({ end }) => !end) ?? (named[0] as FleetJob));
    // The jobs of an array come in a row, and making the key for each would take long.
    const unlike = jobs.filter((job, nth) => !sharesTerms(job, jobs[nth - 1]));
    for (const [job] of groupedBy(unlike, termsKeyOf)) {
      const changed = withChanges(job, changes);
      requireMayPrioritize(actor, changed.priority, job.priority);
      if (changes.arrayLimit !== undefined && !job.array)
        fail("invalid_request", `${describe(job)} is not part of an array.`, "Leave out --array-limit.");
      checkTerms(this.daemon, actor, requestForHost(changed, this.origin.records.terms(job).request));
      if (changes.size) requireHost(changed, this.network.registry);
    }
    await this.origin.update(jobs, changes);
    return idsOf(jobs);
  }

  async requireHere(id: string, actor: Actor): Promise<undefined> {
    if (liveNamed(this.daemon, id).length > 0) return undefined;
    const job = await this.finder.find(id);
    this.requireOwner(actor, job, "change it");
    if (job.end || job.offer || !this.finder.isOwn(id)) this.refuseChange(job);
    return fail(
      "invalid_request",
      `${describe(job)} is on no host yet.`,
      "Run this once it is, on that host.",
    );
  }

  /** An update changes only live jobs, so the limit in force is that of a live one, or else of the last to end. */
  private async limitOfArray({ name, owner, array }: FleetJob): Promise<number | null> {
    const endOf = ({ end }: FleetJob) => end?.atMs ?? Number.MAX_SAFE_INTEGER;
    const members = (await this.finder.named(withoutIndex(name), owner)).filter(
      (job) => job.array?.id === array?.id,
    );
    return members.sort((a, b) => endOf(b) - endOf(a))[0]?.array?.limit ?? null;
  }

  private refuseChange(job: FleetJob): never {
    if (job.end) fail("not_live", job.end.message, `Try \`hotdesk rerun ${job.id}\`.`);
    const where = job.offer && !isWaiting(job.offer) ? `is on ${job.offer.host}` : `waits at ${job.origin}`;
    return fail(
      "invalid_request",
      `${describe(job)} ${where}, and only that host can change it.`,
      "Run this there.",
    );
  }

  private isNumberOrModel(text: string): boolean {
    return /^\d+$/.test(text) || Boolean(this.daemon.findModel(text));
  }

  /** A name may look like an ID. Text counts as an ID if it names a host, or might while Valkey is down. */
  private isId(text: string): boolean {
    const host = originOf(text);
    if (!host) return false;
    if (this.network.registry.host(host) || this.finder.isOwn(text)) return true;
    return this.error !== null && !this.isLocal(text);
  }

  private isLocal(name: string): boolean {
    return liveNamed(this.daemon, name).some(({ task }) => !task?.fleetAttempt);
  }

  private requireOwner(actor: Actor, job: FleetJob, action: string): void {
    requireOwner(actor, { ...job, ...ownerOf(job, this.snapshot()) }, action);
  }

  private requireOwnerOfAll(actor: Actor, jobs: FleetJob[], action: string): void {
    const fleet = this.snapshot();
    // The jobs of a submission have one owner.
    const isFirst = ({ origin, submission }: FleetJob, before?: FleetJob) =>
      origin !== before?.origin || submission !== before.submission;
    const anothers = jobs.find(
      (job, nth) => isFirst(job, jobs[nth - 1]) && !mayManage(actor, ownerOf(job, fleet)),
    );
    if (anothers) this.requireOwner(actor, anothers, action);
  }

  private snapshot(): FleetSnapshot {
    const { options, registry } = this.network;
    return { self: options.name, hosts: registry.hosts, error: this.error, wallMs: Date.now() };
  }

  private jsonOf(jobs: FleetJob[]): Promise<WorkloadJson[]> {
    const fleet = this.snapshot();
    return mapPages(jobs, (page) => page.map((job) => jobJson(job, fleet)));
  }

  private async *changesOf(first: FleetJob, signal: AbortSignal): AsyncGenerator<WorkloadJson> {
    let last: string | undefined;
    for await (const job of this.finder.follow(first, signal)) {
      const fleet = this.snapshot();
      const json = jobJson(job, fleet);
      const signature = [json.state, json.attempt, json.host, json.warning, whyOf(job, fleet).code].join();
      if (signature !== last) yield json;
      last = signature;
    }
  }
}
