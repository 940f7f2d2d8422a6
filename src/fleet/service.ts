/** What people ask about fleet jobs, on whichever host they ask. */

import type { DetailsJson, HostJson, ReceiptJson, WhyJson, WorkloadJson } from "../api/answers.js";
import { adviceFor } from "../api/details-view.js";
import type { FleetApi, LogRange } from "../api/fleet.js";
import { matches } from "../api/listings.js";
import { messageFor, shownTo } from "../api/privacy.js";
import type { SubmitRequest } from "../api/requests.js";
import { refuseStandIn, refuseWithoutAfter, refuseWithoutEnvironment } from "../api/rerun.js";
import { allowedPriority, requireMayPrioritize } from "../api/rights.js";
import { formatList } from "../common/format.js";
import { fail, ProblemError } from "../common/problem.js";
import { SHUTTING_DOWN } from "../core/index.js";
import type { Daemon } from "../daemon/daemon.js";
import { liveNamed } from "../daemon/subjects.js";
import { requireSameCommand } from "../daemon/submissions/submissions.js";
import { isCalled } from "../gateway/catalog.js";
import type { HistoryFilter } from "../store/store.js";
import { type Actor, mayManage, type Owned, owns, requireOwner } from "../users/actor.js";
import { isPresent } from "./hosts/row.js";
import { describe, type FleetJob, type FleetJobRequest, isNamed } from "./job.js";
import type { Member } from "./member.js";
import { ownerOf } from "./origin/former-owners.js";
import { type JobFinder, originOf } from "./origin/job-finder.js";
import { type FleetSnapshot, jobJson, whyOf } from "./origin/job-view.js";
import { Stopping } from "./origin/stop.js";
import { checkFit, type Intake, intakeOf } from "./origin/submit.js";
import { LogReader } from "./target/log-reader.js";

export class FleetService implements FleetApi {
  constructor(
    private readonly daemon: Daemon,
    private readonly member: Member,
    private readonly directory: JobFinder,
  ) {}

  get error(): string | null {
    return this.member.valkey.fault?.message ?? null;
  }

  get leftOut(): string[] {
    return this.member.registry.strangers;
  }

  hosts(): HostJson[] {
    const { member } = this;
    const others = member.registry.hosts
      .filter(({ row }) => row.name !== member.options.name)
      .map((host) => ({
        ...host.row.json,
        name: host.row.name,
        self: false,
        alive: isPresent(host),
        shut_down: host.row.hasLeft,
      }));
    return [member.view().json, ...others].sort((a, b) => a.name.localeCompare(b.name));
  }

  /** For a name or a number that means nothing on this host. */
  hintFor(text: string): string | undefined {
    const { registry, options, origin } = this.member;
    const having = registry.hosts.filter(({ row }) => row.models.some((model) => isCalled(model, text)));
    const names = formatList(having.flatMap(({ row }) => (row.name === options.name ? [] : row.name)));
    if (names) return `It is a model of ${names}. Send it a request through any gateway, or run this there.`;
    if (origin.find(`${options.name}:${text}`)) return `Did you mean the fleet job ${options.name}:${text}?`;
    return this.error ? `It may be on another host, which cannot be asked now. ${this.error}` : undefined;
  }

  idOf(idOrName: string, { account }: Actor): string | undefined {
    const { daemon, member } = this;
    if (/^\d+$/.test(idOrName) || daemon.findModel(idOrName)) return undefined;
    if (this.isId(idOrName)) return idOrName;
    if (this.isLocal(idOrName)) return undefined;
    const named = member.origin.live.filter((job) => isNamed(job, idOrName) && owns(account, job));
    if (named.length > 0) return named.at(-1)?.id;
    const [ended, local] = [
      this.member.records.latest(idOrName, account),
      daemon.parts.store.latest(idOrName),
    ];
    return ended && (!local || local.task?.fleetAttempt || local.createdAt < ended.createdAtMs)
      ? ended.id
      : undefined;
  }

  async submit(request: SubmitRequest, actor: Actor): Promise<ReceiptJson> {
    await this.member.refresh();
    return this.accept(intakeOf(this.daemon, this.member.records, actor, request as FleetJobRequest));
  }

  async rerun(id: string, after: string[] | undefined, actor: Actor): Promise<ReceiptJson> {
    const job = await this.directory.find(id);
    this.requireOwner(actor, job, "run it again");
    if (!this.directory.isOwn(id) || !owns(actor.account, job))
      fail(
        "invalid_request",
        `Only ${job.owner} on ${job.origin} has the command of ${describe(job)}.`,
        "Rerun it there.",
      );
    if (job.standsForOthers) refuseStandIn(describe(job));
    if (!after && job.after.length > 0) refuseWithoutAfter(describe(job));
    const { at: _at, ...request } = this.member.records.terms(job).request;
    if (!request.add_env) refuseWithoutEnvironment(describe(job), id);
    await this.member.refresh();
    const priority = allowedPriority(actor, job.priority);
    return this.accept(
      intakeOf(this.daemon, this.member.records, actor, { ...request, after, priority }, job.array),
    );
  }

  async live(maxQueued?: number): Promise<{ workloads: WorkloadJson[]; queued: number }> {
    const { jobs, unlisted } = await this.directory.live(maxQueued);
    const { waiters, holders } = this.daemon.state;
    const here = new Set([...waiters.values(), ...holders].map(({ task }) => task?.fleetAttempt?.id));
    const surroundings = this.surroundings();
    const workloads = jobs.flatMap((job) => (here.has(job.id) ? [] : jobJson(job, surroundings)));
    const queued = workloads.filter(({ state }) => state === "queued");
    return {
      workloads: [...workloads.filter(({ state }) => state !== "queued"), ...queued],
      queued: queued.length + unlisted,
    };
  }

  history({ limit, ...filter }: HistoryFilter): Promise<WorkloadJson[]> {
    const surroundings = this.surroundings();
    return this.directory.ended(limit, (job) =>
      [jobJson(job, surroundings)].find((one) => matches(filter, one)),
    );
  }

  async named(name: string, owner: string): Promise<WorkloadJson[]> {
    const jobs = await this.directory.named(name, owner);
    const surroundings = this.surroundings();
    return jobs.map((job) => jobJson(job, surroundings));
  }

  async show(id: string, actor: Actor): Promise<DetailsJson> {
    const job = await this.directory.find(id);
    const json = jobJson(job, this.surroundings());
    const isOpen = mayManage(actor, job) && this.directory.isOwn(id);
    const { command = null, cwd = null } = isOpen ? this.member.records.terms(job).request : {};
    const attempts = job.past.map(({ token: _token, ...attempt }) => attempt);
    return { ...shownTo(actor, json), command, cwd, link: null, attempts, advice: adviceFor(json) };
  }

  async why(id: string, actor: Actor): Promise<WhyJson> {
    const [job, surroundings] = [await this.directory.find(id), this.surroundings()];
    const [json, why] = [jobJson(job, surroundings), whyOf(job, surroundings)];
    return { ...why, message: messageFor(actor, json, json.reason, why.message) };
  }

  async watch(id: string, signal: AbortSignal): Promise<AsyncIterable<WorkloadJson>> {
    return this.changesOf(await this.directory.find(id), signal);
  }

  async log(id: string, range: LogRange, actor: Actor, signal: AbortSignal) {
    const job = await this.directory.find(id);
    this.requireOwner(actor, job, "read its log");
    return new LogReader(this.directory, this.member.peers, signal).read(job, range);
  }

  async chosen(idsOrNames: string[], isChosenOwner: (owned: Owned) => boolean): Promise<WorkloadJson[]> {
    const { daemon, directory } = this;
    const ours = idsOrNames.filter((one) => !/^\d+$/.test(one) && !daemon.findModel(one));
    const [ids, names] = [ours.filter((one) => this.isId(one)), ours.filter((one) => !this.isId(one))];
    const isAll = idsOrNames.length === 0;
    // A name that this host's own work has means nothing of another origin's.
    const isWide = isAll || names.some((name) => !this.isLocal(name));
    const surroundings = this.surroundings();
    const picked = (isWide ? (await directory.live()).jobs : this.member.origin.live).filter(
      (job) =>
        isChosenOwner(ownerOf(job, surroundings)) && (isAll || names.some((name) => isNamed(job, name))),
    );
    return [...(await directory.findAll(ids)), ...picked].map((job) => jobJson(job, surroundings));
  }

  async stop(ids: string[], actor: Actor, signal: AbortSignal): Promise<string[]> {
    const jobs = (await this.directory.findAll(ids)).filter(({ end }) => !end);
    for (const job of jobs) this.requireOwner(actor, job, "stop it");
    const stopMessage = this.daemon.parts.users.isSystem ? `by ${actor.account.name}` : "on request";
    await new Stopping(this.member, this.directory, stopMessage).run(jobs, signal);
    return jobs.map(({ id }) => id);
  }

  async amend(id: string, priority: number | undefined, actor: Actor): Promise<WorkloadJson | undefined> {
    if (liveNamed(this.daemon, id).length > 0) return undefined;
    const { origin } = this.member;
    const job = await this.directory.find(id);
    this.requireOwner(actor, job, "change it");
    if (job.end) fail("not_live", job.end.message, `Try \`hotdesk rerun ${id}\`.`);
    if (job.offer || !this.directory.isOwn(id)) {
      const host = job.offer?.host ?? job.origin;
      fail(
        "invalid_request",
        `${describe(job)} ${job.offer ? "is on" : "waits at"} ${host}, and only that host can change its terms.`,
        "Run this there.",
      );
    }
    if (priority === undefined)
      fail("invalid_request", `${describe(job)} is on no host yet.`, "Extend it once it is, on that host.");
    requireMayPrioritize(actor, priority, job.priority);
    origin.reprioritize(job, priority);
    return jobJson(job, this.surroundings());
  }

  /** A name may look like an ID. It is taken for one if it has a host's name in it, or might. */
  private isId(text: string): boolean {
    const origin = originOf(text);
    if (!origin) return false;
    return Boolean(
      this.member.registry.host(origin) || this.directory.isOwn(text) || (this.error && !this.isLocal(text)),
    );
  }

  private isLocal(name: string): boolean {
    return liveNamed(this.daemon, name).some(({ task }) => !task?.fleetAttempt);
  }

  private requireOwner(actor: Actor, job: FleetJob, deed: string): void {
    requireOwner(actor, { ...job, ...ownerOf(job, this.surroundings()) }, deed);
  }

  private surroundings(): FleetSnapshot {
    const { options, registry } = this.member;
    return { self: options.name, hosts: registry.hosts, error: this.error, wallMs: Date.now() };
  }

  private async accept({ jobs, terms, key, after }: Intake): Promise<ReceiptJson> {
    const { daemon, member } = this;
    const records = this.member.records;
    const earlier = key === null ? [] : records.submitted(key);
    const accepted = earlier.length > 0 ? earlier : jobs;
    const first = accepted[0] as FleetJob;
    if (earlier.length === 0) {
      if (daemon.state.shuttingDown) throw new ProblemError(SHUTTING_DOWN);
      checkFit(first, member.registry);
      for (const id of after) member.origin.hasCompleted(id);
      member.origin.add(jobs, terms, key, after);
      // So that the ID means something on every host by the time that it is printed.
      await member.mirror.flush();
    } else requireSameCommand(terms.request.command, records.terms(first).request.command, first.id);
    return {
      ids: accepted.map(({ id }) => id),
      workload: jobJson(first, this.surroundings()),
      within: false,
    };
  }

  private async *changesOf(first: FleetJob, signal: AbortSignal): AsyncGenerator<WorkloadJson> {
    let last: string | undefined;
    for await (const job of this.directory.follow(first, signal)) {
      const surroundings = this.surroundings();
      const json = jobJson(job, surroundings);
      const signature = [
        json.state,
        json.attempt,
        json.host,
        json.warning,
        whyOf(job, surroundings).code,
      ].join();
      if (signature !== last) yield json;
      last = signature;
    }
  }
}
