/** A job, a session or a reservation while it holds its lease. */

import { statSync } from "node:fs";
import { fail, messageOf } from "../../common/problem.js";
import type { NestedRun, SessionActivity, SignalTarget } from "../../core/index.js";
import type { Limits, Watch } from "../../drivers/driver.js";
import type { Notebook } from "../../engines/jupyter.js";
import { NO_DETAILS } from "../../store/records.js";
import { portOf } from "../../system/ports.js";
import { HAS_PROC, uidOf } from "../../system/proc.js";
import { EXEC_VARIABLE, isOfExec, NESTED_VARIABLE, withChanges } from "../../system/wrapper.js";
import type { Account } from "../../users/account.js";
import {
  GATEWAY_KEY_VARIABLE,
  leaseDefaults,
  leaseWideIn,
  recordedIn,
  rendezvousPorts,
  threadLimit,
  usersOwn,
  withDefaults,
} from "../launch/default-variables.js";
import { containerFor, type LeaseEnvironment, limitsOf } from "../launch/environment.js";
import { outputFilesOf } from "../launch/job-command.js";
import { machineFaultOf } from "../machine/faults.js";
import { Attempt } from "./attempt.js";
import { ScriptCopy } from "./script-copy.js";
import { SessionActivityReader } from "./session-activity.js";
import { SessionWarnings } from "./session-warnings.js";
import { asChanges, planOf, type TaskPlan } from "./task-plan.js";

export class TaskAttempt extends Attempt<TaskPlan> {
  /** Resolves to how the task is to be started, or to undefined if the launch failed. */
  planned: Promise<TaskPlan | undefined> = Promise.resolve(undefined);
  private watch: Watch | undefined;
  private attaching: { pid: number; done: Promise<void> } | undefined;
  private readonly activity = new SessionActivityReader();
  private readonly warnings = new SessionWarnings(this.parts.drivers.folder, this.token);
  private readonly script = new ScriptCopy(this.parts.drivers.folder, this.token);
  /** The rendezvous port of each nested run, by its key. */
  private readonly nestedPorts = new Map<string, number>();
  private isFollowed = false;
  private readonly details = this.parts.store.details(this.holder.task?.submission ?? 0) ?? NO_DETAILS;

  override get processes(): Watch | undefined {
    return this.run ?? this.watch;
  }

  /** Whether a process belongs to this reservation: the owner's, and new on the card since the grant. */
  ownsProcess(device: string, pid: number): boolean {
    const { kind, lease } = this.holder;
    const isNew =
      kind === "reservation" && lease?.devices.includes(device) && this.plan?.present.includes(pid) === false;
    return isNew && uidOf(pid) === (this.holder.task?.uid ?? process.getuid?.());
  }

  launch(leaseEnv: LeaseEnvironment, present: number[]): void {
    this.planned = this.beforeEnd(this.start(leaseEnv, present)).catch((error) => {
      this.failToStart(error, `${this.holder.name} could not be started: ${messageOf(error)}.`);
      return undefined;
    });
  }

  override recover(): void {
    super.recover();
    this.planned = Promise.resolve(this.plan);
    const key = this.plan?.env[GATEWAY_KEY_VARIABLE];
    if (key) this.lendKey(key);
    if (this.plan && this.holder.task?.start === "none")
      this.watch = this.parts.drivers.process.watch(this.token, this.details.process, this.holder.task?.uid);
    if (this.processes) this.follow(this.processes);
    else this.parts.loop.send({ type: "exited", token: this.token, exitCode: "unstarted" });
  }

  get limits(): Limits {
    const limits = limitsOf(this.holder, { ...this.details.stated, ...this.holder.task?.restated });
    const { users, maxPids } = this.parts;
    return { ...limits, pids: maxPids(), isKilledFirst: users.isSystem && limits.memoryMib === null };
  }

  get notebook(): Notebook | null {
    return this.plan?.notebook ?? null;
  }

  /** The container whose streams a client attaches to. */
  get container(): { socket: string; id: string } | undefined {
    const { container } = this.details;
    return container && this.run && this.parts.drivers.runtimes[container.driver].streamsOf(this.run);
  }

  /** Attaches to the client's wrapper, or starts its container. Safe to repeat after a lost answer. */
  async attach(pid: number): Promise<void> {
    const { details, holder, token, parts } = this;
    const plan = await this.planned;
    const isOwn = details.container
      ? pid === details.process?.pid
      : !this.run || this.run.pids().includes(pid);
    if (!plan || !(this.attaching ? this.attaching.pid === pid : isOwn) || this.ending.signal.aborted)
      fail("not_live", "That attempt is over, or has its process.", "Wait for the next.");
    const connect = async () => {
      const { limits } = this;
      try {
        const run =
          this.run ??
          this.setRun(await parts.drivers.process.attach(token, pid, limits, await this.findUser()));
        if (this.isFollowed) return;
        this.save(plan);
        await this.startCommand(run);
        this.follow(run);
      } catch (error) {
        if (!this.run && !machineFaultOf(error)) throw error;
        this.failToStart(error, `${holder.name} could not be started: ${messageOf(error)}.`);
        fail("not_live", "That attempt could not be started.", "Wait for the next.");
      }
    };
    this.attaching ??= { pid, done: this.beforeEnd(connect()) };
    await this.attaching.done;
    if (this.ending.signal.aborted) fail("not_live", "That attempt is over.", "Wait for the next.");
  }

  /** Where and how `hotdesk exec` starts a command beside this one. */
  get execContext(): { env: NodeJS.ProcessEnv; cwd: string; umask: number | null } {
    const { env, cwd, umask } = this.details;
    return { env: { ...withChanges(env, this.plan?.env ?? {}), [EXEC_VARIABLE]: this.token }, cwd, umask };
  }

  /** Resolves to the runtime's ID for a command that a client is to start. Undefined unless the task is in a container. */
  createExec(argv: string[], tty: boolean): Promise<string> | undefined {
    const { container } = this.details;
    const command = { argv, tty, env: { [EXEC_VARIABLE]: this.token } };
    return (
      container && this.run && this.parts.drivers.runtimes[container.driver].createExec(this.run, command)
    );
  }

  /** Takes a process that was started with `execContext` into the attempt, so that it is counted and ended with it. */
  async join(pid: number): Promise<void> {
    const isFit = !HAS_PROC || isOfExec(pid, this.token);
    if (isFit && !this.ending.signal.aborted)
      await this.beforeEnd(Promise.resolve(this.run?.cgroups?.confine(pid)));
    if (!isFit || this.ending.signal.aborted)
      fail("not_live", "That attempt is over, or the process was not started for it.", "Try again.");
  }

  signal(signal: NodeJS.Signals, to: SignalTarget): void {
    try {
      this.run?.signal(signal, to);
    } catch (error) {
      const note = `${signal} could not be sent: ${messageOf(error)}.`;
      this.parts.loop.send({ type: "noted", token: this.token, note });
    }
  }

  readSessionActivity(): Promise<SessionActivity> {
    return this.activity.read(this.processes, this.run, this.notebook);
  }

  showWarning(): void {
    if (!this.hasNotebooks || !this.run) return;
    const warning = this.holder.lease?.idle?.warning;
    const isShown = this.warnings.show(warning, this.activity.jupyter, this.notebook ? this.run : undefined);
    if (isShown) this.activity.jupyter?.expectAutosaves();
  }

  /** The changes to `env` that put a command on its share of this lease. */
  async nestedEnvironment(
    leaseEnv: LeaseEnvironment,
    { key, claim }: NestedRun,
    env: Record<string, string>,
  ): Promise<TaskPlan["env"]> {
    for (const [other, port] of this.nestedPorts) {
      if (this.holder.lease.nested?.some((run) => run.key === other)) continue;
      this.nestedPorts.delete(other);
      this.releasePort(port);
    }

    const takePort = async () => {
      const port = this.nestedPorts.get(key) ?? (await this.takePort());
      this.nestedPorts.set(key, port);
      return port;
    };
    const own = usersOwn(env);
    // A run that asks for no GPU sees all the lease's cards, as it would if it were run directly.
    const hasShare = claim.gpus !== 0;
    const limits = {
      ...(hasShare
        ? { ...leaseWideIn(env), ...leaseDefaults(leaseEnv, own) }
        : Object.fromEntries(recordedIn(env))),
      ...threadLimit(own, claim.centiCpus / 100),
    };
    const ports = await rendezvousPorts(own, this.holder.lease.devices.length > 0, takePort);
    return asChanges({
      ...(hasShare && leaseEnv.variables),
      ...withDefaults(env, { ...limits, ...ports }),
      [NESTED_VARIABLE]: key,
    });
  }

  override dispose(): void {
    this.activity.jupyter?.close();
    if (this.hasNotebooks) this.warnings.remove();
    if (this.details.script) this.script.remove();
    this.parts.users.tokens.takeBack(this.token);
    super.dispose();
  }

  private async start(leaseEnv: LeaseEnvironment, present: number[]): Promise<TaskPlan> {
    const { details, holder } = this;
    const { cwd, umask, script, process: client, tty = false } = details;
    const start = holder.task?.start;
    const user = start === "none" ? undefined : await this.findUser();
    const { hasNotebooks, limits } = this;
    const url = holder.task?.needs.length ? this.parts.gatewayUrl() : undefined;
    if (script) this.script.write(script.content, user);
    const plan = await planOf(holder, details, {
      leaseEnv,
      present,
      warningVariables: hasNotebooks ? this.warnings.prepare(details.env) : {},
      isElsewhere: Boolean(details.container || user),
      host: this.parts.drivers.hostToBind(details.container),
      scriptPath: this.script.path,
      cpus: limits.centiCpus && limits.centiCpus / 100,
      gateway: url === undefined ? undefined : { url, key: this.lendKey() },
      takePort: () => this.takePort(),
    });
    const mounts = [...(hasNotebooks ? this.warnings.mounts : []), ...(script ? [this.script.mount] : [])];
    const container =
      details.container &&
      containerFor(holder, details.container, mounts, {
        cards: leaseEnv.cards,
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
      limits,
      files: outputFilesOf(holder, details),
    };
    if (start === "daemon") {
      // `spawn` would blame the shell. Another user's folder is left to that user's shell to check.
      if (!container && !user && !statSync(cwd, { throwIfNoEntry: false })?.isDirectory())
        throw new Error(`its folder ${cwd} has been deleted or moved since it was submitted`);
      if (holder.attempts > 1) this.log.append(`[hotdesk] attempt ${holder.attempts}\n`);
      const run = await this.spawn(launch, plan);
      if (run) this.follow(run);
    } else if (container) await this.create(launch, plan);
    else {
      if (user) this.parts.drivers.process.makeExitFile(this.token, user);
      this.save(plan);
    }
    if (start === "none") {
      this.watch = this.parts.drivers.process.watch(this.token, client, holder.task?.uid);
      this.follow(this.watch);
    }
    return plan;
  }

  /** Returns a key for the gateway, which counts as the owner's and works until the attempt is gone. */
  private lendKey(earlier?: string): string {
    const { users } = this.parts;
    const { owner, task } = this.holder;
    const holder = { owner: owner ?? users.owner, uid: task?.uid ?? users.self.uid };
    return users.tokens.lend(this.token, holder, earlier);
  }

  private get hasNotebooks(): boolean {
    return this.details.engine === "jupyter" || this.holder.task?.isKernel === true;
  }

  protected findUser(): Promise<Account | undefined> {
    return this.parts.users.toRunAs({ owner: this.holder.owner ?? "", uid: this.holder.task?.uid });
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
