/** Checks a job, a session or a reservation against the machine, and hands it to the core. */

import { sum } from "../../common/numbers.js";
import { fail, ProblemError, withoutDetails } from "../../common/problem.js";
import {
  type Claim,
  containersOf,
  holderOf,
  isKernelOf,
  liveWorkload,
  managedDevices,
  type Submission,
  satisfiesAfter,
  type Workload,
} from "../../core/index.js";
import { hasUnstoredJobs } from "../../store/backlog.js";
import type { Details } from "../../store/records.js";
import { type Identity, isAlive } from "../../system/proc.js";
import { mapPages, pauseIfMany } from "../../system/slices.js";
import { missingPart } from "../launch/prepare.js";
import type { Executor } from "../loop/executor.js";
import type { Parts } from "../parts.js";
import { untilApplied } from "./backlog.js";
import { checkCommand } from "./command-check.js";

export type SubmissionRequest = Omit<Submission, "failedAfter" | "details"> & { details: Details };

export interface SubmissionResult {
  ids: number[];
  /** The command runs inside the lease that it was submitted from, and the one ID is that lease's. */
  within: boolean;
  /** The first workload, unless it had ended before this submission was repeated. */
  first: Workload | undefined;
}

/** Refuses a reused idempotency key, unless the command is the `earlier` one, which became `id`. */
export function requireSameCommand(command: unknown, earlier: unknown, id: string): void {
  if (JSON.stringify(command) !== JSON.stringify(earlier))
    fail(
      "invalid_request",
      `That idempotency key was used for another command, as ${id}.`,
      "Use a new key for each submission.",
    );
}

const PREDECESSOR_TIMEOUT_MS = 15_000;

export class Submissions {
  /** The submissions that are not yet stored, by idempotency key. */
  private readonly pending = new Map<string, Promise<SubmissionResult>>();

  constructor(
    private readonly parts: Parts,
    private readonly executor: Executor,
  ) {}

  /** Resolves once the submission is on the disk. */
  async submit(request: SubmissionRequest): Promise<SubmissionResult> {
    const { key, argv, gridHash } = request.details;
    if (key === null) return this.send(request);
    while (this.pending.has(key)) await this.pending.get(key)?.catch(() => undefined);
    const { store } = this.parts;
    const earlier = store.submitted(key);
    if (earlier) {
      // A daemon that died while it stored the jobs of an array has left the rest to this one.
      const isStored = () => !hasUnstoredJobs(store.queries, earlier.id);
      if (!isStored()) {
        const { loop } = this.executor;
        await loop.until(() => isStored() || Boolean(loop.state.machineFault));
        if (!isStored() && loop.state.machineFault) throw new ProblemError(loop.state.machineFault);
        return this.submit(request);
      }
      const { ids } = earlier;
      requireSameCommand([argv, gridHash], [earlier.argv, earlier.gridHash], `${ids[0]}`);
      return { ids, within: false, first: liveWorkload(this.executor.loop.state, ids[0] ?? 0) };
    }
    const receipt = this.send(request).finally(() => this.pending.delete(key));
    this.pending.set(key, receipt);
    return receipt;
  }

  /** For a reservation, or a task that will not wait: awaits the planner's decision, and rejects on refusal. */
  async decided({ ids, within, first }: SubmissionResult, signal: AbortSignal): Promise<void> {
    const { loop } = this.executor;
    const task = within ? undefined : first?.task;
    if (!first || !task || (task.start !== "none" && (task.onConflict === "wait" || ids.length > 1))) return;
    const isBarred = () => task.after.length > 0 || task.isHeld || first.queue?.verdict.code === "start_time";
    const isUndecided = () =>
      first.state === "queued" || (first.state === "starting" && task.start === "none");
    await loop.until(() => !isUndecided() || isBarred(), signal);
    const isAbandoned = signal.aborted && first.state === "queued" && first.kind === "reservation";
    if (isAbandoned && !first.queue?.replacedWork) {
      loop.send({ type: "stop", ids: [first.id], drain: false, message: "as its caller disconnected" });
      await loop.until(() => true);
    }
    if (first.end?.problem) throw new ProblemError(first.end.problem);
  }

  /** The workload whose lease already covers a process. */
  holderOfProcess(pid: number): Workload | undefined {
    const { sensors, loop } = this.executor;
    return holderOf(loop.state, sensors.tokensByPid().get(pid) ?? "");
  }

  /** The claim of a running process and its descendants. Later growth is counted as it is measured. */
  measure(root: Identity): Claim {
    const watch = this.parts.drivers.process.watch("", root);
    const [pids, usage] = [watch.pids(), watch.usage()];
    watch.dispose();
    const cards = managedDevices(this.executor.loop.state)
      .map(({ uuid, processes }) => ({
        uuid,
        mib: sum(processes ?? [], ({ pid, usedMib }) => (pids.includes(pid) ? (usedMib ?? 0) : 0)),
      }))
      .filter(({ mib }) => mib > 0);
    return {
      gpus: cards.length,
      vram: cards.length > 0 ? Math.min(...cards.map(({ mib }) => mib)) : null,
      selectors: cards.map(({ uuid }) => uuid),
      memoryMib: usage?.memoryMib ?? 0,
      centiCpus: 0,
    };
  }

  private async send(request: SubmissionRequest): Promise<SubmissionResult> {
    const { loop, callers, clients } = this.executor;
    const { claim, task, details } = request;
    this.checkNeeds(request);
    const user = await this.parts.users.toRunAs({ owner: request.owner ?? "", uid: task.uid });
    await checkCommand(request, details, user);
    for (const { driver } of containersOf(loop.state, request))
      await this.executor.containers.require(driver);
    if (task.isKernel) await this.predecessorsGone(request);
    const { gpu, host } = loop.state.sensors;
    const isKnown = () =>
      host.finished > 0 && (gpu.finished > 0 || (claim.gpus === 0 && task.needs.length === 0));
    if (!isKnown()) await loop.until(isKnown);
    const failedAfter = await this.failedAmong(task.after);
    await pauseIfMany(request.array?.indices ?? []);
    const { workloads, within } = await callers.submit({ ...request, failedAfter: failedAfter() });
    await untilApplied(loop, workloads);
    const [first] = workloads;
    // Its verdict, which may ask for a shorter context, comes with the next readings.
    if (first && task.needs.length > 0)
      void loop
        .until(() => first.queue?.verdict.code !== "checking")
        .then(() => this.executor.adjustContexts());
    if (first && !within && details.process) clients.add(first, details.process);
    return { ids: workloads.map(({ id }) => id), within, first };
  }

  /** An editor starts the next kernel as soon as it has killed the client of the last, whose room is not yet free. */
  private async predecessorsGone(kernel: SubmissionRequest): Promise<void> {
    const { loop } = this.executor;
    const ending = [...loop.state.holders].filter((holder) => {
      const client =
        isKernelOf(kernel.owner, holder) && this.parts.store.details(holder.task?.submission ?? 0)?.process;
      return client && (holder.stop || !isAlive(client));
    });
    if (ending.length > 0)
      await loop.until(() => ending.every(({ end }) => end), AbortSignal.timeout(PREDECESSOR_TIMEOUT_MS));
  }

  /**
   * Looks the jobs up in slices. Resolves to a function that gives those which have failed by the moment of its call,
   * and that has to look only at those which were still live.
   */
  private async failedAmong(ids: number[]): Promise<() => number[]> {
    const failed: number[] = [];
    const stillLive = (some: number[]) =>
      some.filter((id) => {
        const hasCompleted = this.hasCompleted(id);
        if (hasCompleted === false) failed.push(id);
        return hasCompleted === undefined;
      });
    const live = await mapPages(ids, stillLive);
    return () => {
      stillLive(live);
      return failed;
    };
  }

  /** Undefined until the job has ended. */
  hasCompleted(id: number): boolean | undefined {
    const workload = this.executor.workload(id);
    const found = workload
      ? { kind: workload.kind, reason: workload.end?.reason }
      : this.parts.store.workload(id);
    if (found?.kind !== "job")
      fail(
        "workload_not_found",
        `There is no job ${id} to run after.`,
        "See the IDs with `hotdesk status` and `hotdesk history`.",
      );
    return found.reason == null ? undefined : satisfiesAfter(found.reason);
  }

  private checkNeeds({ task }: SubmissionRequest): void {
    for (const name of task.needs) {
      const recipe = this.executor.recipes.find(name);
      const problem = recipe && this.parts.users.asService(() => missingPart(recipe));
      if (!problem) continue;
      if (task.limitedTo === undefined) throw new ProblemError(problem);
      throw new ProblemError({ ...withoutDetails(problem), message: `${name} cannot be started.` });
    }
  }
}
