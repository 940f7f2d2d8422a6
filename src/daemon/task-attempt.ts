/** A job, a session or a reservation while it holds its lease. */
import { statSync } from "node:fs";
import type { Signs } from "../core/hardware.js";
import { fail, messageOf } from "../core/problem.js";
import type { Holder } from "../core/workload.js";
import type { Watch } from "../drivers/driver.js";
import type { Notebook } from "../engines/jupyter.js";
import type { LogFile } from "../store/log-file.js";
import type { Details } from "../store/records.js";
import { portOf } from "../system/ports.js";
import { uidOf } from "../system/proc.js";
import { withChanges } from "../system/wrapper.js";
import type { Account } from "../users/account.js";
import { Attempt, type AttemptParts } from "./attempt.js";
import { containerFor, type Given, limitsOf } from "./environment.js";
import { SignReader } from "./signs.js";
import { planOf, type TaskPlan } from "./task-plan.js";

export class TaskAttempt extends Attempt<TaskPlan> {
  /** Resolves once it is known how it is to be started; to nothing if it will not be. */
  planned: Promise<TaskPlan | undefined> = Promise.resolve(undefined);
  private watch: Watch | undefined;
  private attaching: { pid: number; done: Promise<void> } | undefined;
  private readonly signs = new SignReader();
  private isFollowed = false;

  constructor(
    readonly holder: Holder,
    private readonly details: Details,
    log: LogFile,
    parts: AttemptParts,
  ) {
    super(holder.lease.token, log, parts);
  }

  override get processes(): Watch | undefined {
    return this.run ?? this.watch;
  }

  /** Whether a process on this device is taken for the reservation's, as its owner's new ones are. */
  claims(device: string, pid: number): boolean {
    const { kind, lease } = this.holder;
    const isNew =
      kind === "reservation" && lease?.devices.includes(device) && this.plan?.present.includes(pid) === false;
    return isNew && uidOf(pid) === (this.details.uid ?? process.getuid?.());
  }

  launch(given: Given, present: number[]): void {
    const launching = this.beforeEnd(this.start(given, present));
    this.planned = launching.catch((error) => {
      this.failToStart(error, `${this.holder.name} could not be started: ${messageOf(error)}.`);
      return undefined;
    });
  }

  override recover(): void {
    super.recover();
    this.planned = Promise.resolve(this.plan);
    if (this.plan && this.holder.task?.start === "none")
      this.watch = this.parts.drivers.process.watch(this.token, this.details.process, this.details.uid);
    if (this.processes) this.follow(this.processes);
    else this.parts.loop.send({ type: "exited", token: this.token, exitCode: "unstarted" });
  }

  get notebook(): Notebook | null {
    return this.plan?.notebook ?? null;
  }

  /** The container that a client is to take the streams of. */
  get container(): { socket: string; id: string } | undefined {
    const { container } = this.details;
    return container && this.run && this.parts.drivers.runtimes[container.driver].streamsOf(this.run);
  }

  /** Takes the client's wrapper, or starts its container. Asked again, as after a lost answer, it says the same. */
  async attach(pid: number): Promise<void> {
    const { details, holder, token, parts } = this;
    const plan = await this.planned;
    const isOwn = details.container
      ? pid === details.process?.pid
      : !this.run || this.run.pids().includes(pid);
    if (!plan || !(this.attaching ? this.attaching.pid === pid : isOwn) || this.ending.signal.aborted)
      fail("not_live", "That attempt is over, or has its process.", "Wait for the next.");
    const take = async () => {
      const limits = limitsOf(holder, details.stated);
      const run =
        this.run ?? this.take(await parts.drivers.process.attach(token, pid, limits, await this.findUser()));
      if (this.isFollowed) return;
      try {
        this.save(plan);
        await this.letGo(run);
      } catch (error) {
        this.failToStart(error, `${holder.name} could not be started: ${messageOf(error)}.`);
        fail("not_live", "That attempt could not be started.", "Wait for the next.");
      }
      this.follow(run);
    };
    this.attaching ??= { pid, done: this.beforeEnd(take()) };
    await this.attaching.done;
    if (this.ending.signal.aborted) fail("not_live", "That attempt is over.", "Wait for the next.");
  }

  readSigns(): Promise<Signs> {
    return this.signs.read(this.processes, this.run !== undefined, this.notebook);
  }

  private async start({ variables, cards }: Given, present: number[]): Promise<TaskPlan> {
    const { details, holder } = this;
    const { cwd, umask, process: client, tty = false } = details;
    const start = holder.task?.start;
    const user = start === "none" ? undefined : await this.findUser();
    const plan = await planOf(holder, details, {
      ...{ variables, present },
      isElsewhere: Boolean(details.container || user),
      host: this.parts.drivers.hostToBind(details.container),
      takePort: () => this.takePort(),
    });
    const container =
      details.container &&
      containerFor(holder, details.container, {
        cards,
        isConfined: details.isConfined ?? false,
        port: plan.notebook && portOf(new URL(plan.notebook.origin)),
        client: start === "client" && client ? { process: client, tty } : null,
      });
    const env = withChanges(details.env, plan.env);
    const launch = {
      argv: plan.argv,
      env,
      cwd,
      umask,
      user,
      container,
      limits: limitsOf(holder, details.stated),
    };
    if (start === "daemon") {
      // `spawn` would blame the shell. Another user's folder is for their own shell to find.
      if (!container && !user && !statSync(cwd, { throwIfNoEntry: false })?.isDirectory())
        throw new Error(`its folder ${cwd} is gone`);
      if (holder.attempts > 1) this.log.append(`[hotdesk] attempt ${holder.attempts}\n`);
      const run = await this.spawn(launch, plan);
      if (run) this.follow(run);
    } else if (container) await this.create(launch, plan);
    else {
      if (user) this.parts.drivers.process.makeExitFile(this.token, user);
      this.save(plan);
    }
    if (start === "none") {
      this.watch = this.parts.drivers.process.watch(this.token, client, details.uid);
      this.follow(this.watch);
    }
    return plan;
  }

  private findUser(): Promise<Account | undefined> {
    return this.parts.users.toRunAs({ owner: this.holder.owner ?? "", uid: this.details.uid });
  }

  private follow(processes: Watch): void {
    const { token, parts } = this;
    this.isFollowed = true;
    parts.loop.send({ type: "started", token });
    void processes.exited.then((exitCode) =>
      parts.loop.send({ type: "exited", token, exitCode, memoryKill: this.memoryKillOf(exitCode) }),
    );
  }
}
