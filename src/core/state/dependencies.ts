/** The jobs that `--after` waits for. An array's jobs share one list, so two arrays cost their sum, not their product. */

import type { Waiter } from "./workload.js";

interface Dependency {
  /** The jobs that have yet to complete. */
  pending: Set<number>;
  /** The jobs that only have to end. */
  mayFail: Set<number>;
  waiters: Set<Waiter>;
  /** The waiters run only if a job fails, and none has yet. */
  awaitsFailure: boolean;
  /** The dependency is broken or met, and its waiters are on the backlog. */
  isSettled: boolean;
}

/** `pending`: the failure that the waiters needed has come, but other jobs have yet to end. */
export type DependencyOutcome = "broken" | "pending" | "met";

export class JobDependencies {
  private readonly bySubmission = new Map<number, Dependency>();
  private readonly byJob = new Map<number, Set<Dependency>>();

  /** A listed job that is not live has ended as it had to, or else the waiter's own end is on the backlog. */
  join(waiter: Waiter, isLive: (id: number) => boolean): void {
    const { task } = waiter;
    if (!task?.after.length) return;
    let dependency = this.bySubmission.get(task.submission);
    if (!dependency) {
      const pending = new Set(task.after.filter(isLive));
      const [mayFail, awaitsFailure] = [new Set(task.afterAny), task.needsFailure === true];
      dependency = { pending, mayFail, waiters: new Set(), awaitsFailure, isSettled: false };
      this.bySubmission.set(task.submission, dependency);
      for (const id of dependency.pending)
        this.byJob.set(id, (this.byJob.get(id) ?? new Set()).add(dependency));
    }
    dependency.waiters.add(waiter);
  }

  leave(waiter: Waiter): void {
    const submission = waiter.task?.submission ?? -1;
    const dependency = this.bySubmission.get(submission);
    if (!dependency?.waiters.delete(waiter) || dependency.waiters.size > 0) return;
    this.bySubmission.delete(submission);
    for (const id of dependency.pending) this.byJob.get(id)?.delete(dependency);
  }

  countFor({ task }: Pick<Waiter, "task">): number {
    return this.bySubmission.get(task?.submission ?? -1)?.pending.size ?? 0;
  }

  /** The first few jobs that the waiter still waits for. */
  pendingFor({ task }: Waiter, most: number): number[] {
    const first: number[] = [];
    for (const id of this.bySubmission.get(task?.submission ?? -1)?.pending ?? [])
      if (first.push(id) >= most) break;
    return first;
  }

  /** Returns what a job's end means for the waiters, leaving out those that simply go on waiting. */
  settle(id: number, hasCompleted: boolean): Map<DependencyOutcome, Waiter[]> {
    const settled = new Map<DependencyOutcome, Waiter[]>();
    for (const dependency of this.byJob.get(id) ?? []) {
      const { pending, mayFail, awaitsFailure, isSettled } = dependency;
      pending.delete(id);
      const isBroken = !hasCompleted && !mayFail.has(id);
      const isAwaitedFailure = !hasCompleted && awaitsFailure;
      if (isSettled || (!isBroken && !isAwaitedFailure && pending.size > 0)) continue;
      const outcome = isBroken ? "broken" : pending.size > 0 ? "pending" : "met";
      Object.assign(dependency, { awaitsFailure: false, isSettled: outcome !== "pending" });
      const waiters = settled.get(outcome) ?? [];
      for (const waiter of dependency.waiters) waiters.push(waiter);
      settled.set(outcome, waiters);
    }
    this.byJob.delete(id);
    return settled;
  }
}
