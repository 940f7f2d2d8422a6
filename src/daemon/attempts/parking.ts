/** Makes the driver's checkpoint calls on one attempt. The core decides which call comes next. */

import { messageOf } from "../../common/problem.js";
import type { CheckpointCall, CheckpointResult, Holder } from "../../core/index.js";
import type { Run } from "../../drivers/driver.js";
import { asUser } from "../../drivers/launcher.js";
import { CHILD_ARGV, CHILD_NAMES, CheckpointChild } from "../../hardware/checkpoint-child.js";
import { obstacleInProcess } from "../../hardware/nvidia/park-obstacles.js";
import { isFrozen } from "../../system/cgroups.js";
import { processInfo, sendSignal, uidOf } from "../../system/proc.js";
import { pollUntil } from "../../system/time.js";
import type { User } from "../../system/user.js";
import { TOKEN_VARIABLE } from "../../system/wrapper.js";

/** A copy may take `parking.timeout`, and as long again for each 16 GiB that it moves. */
const MIB_FOR_EACH_TIMEOUT = 16 * 1024;
/** The time for a killed child to end, and for the driver to free its copy. */
const CLEAN_UP_MS = 5000;

export const FROZEN = "it is frozen, such as by Ctrl-Z";

export class Parking {
  private child: CheckpointChild | undefined;
  private isOver = false;

  constructor(
    private readonly holder: Holder,
    private readonly run: Run,
    /** Resolves to undefined for the daemon's own user. */
    private readonly findUser: () => Promise<User | undefined>,
  ) {}

  /** The processes that may be locked or checkpointed. A pid counts only while it is a member of the attempt. */
  get targets(): number[] {
    const members = this.run.pids();
    return (this.holder.lease.parking?.processes ?? []).flatMap(({ pid }) =>
      members.includes(pid) ? pid : [],
    );
  }

  async call(call: CheckpointCall, timeoutMs: number): Promise<CheckpointResult> {
    const limitMs = timeoutMs * (1 + (this.holder.parked?.copyMib ?? 0) / MIB_FOR_EACH_TIMEOUT);
    const result = await this.tryCall(call, timeoutMs, limitMs);
    if (result.state === "running") await this.cleanUp().catch(() => undefined);
    return result;
  }

  /**
   * Kills the parked processes, and returns whether there were any. A clean exit would block at its first CUDA call,
   * perhaps half way through saving a file.
   */
  killTargets(): boolean {
    const { targets } = this;
    this.isOver = true;
    for (const pid of targets) sendSignal(pid, "SIGKILL");
    this.killChildren();
    return targets.length > 0;
  }

  detach(): void {
    this.child?.detach();
  }

  private async tryCall(call: CheckpointCall, timeoutMs: number, copyMs: number): Promise<CheckpointResult> {
    let child: CheckpointChild;
    try {
      const obstacle = await this.obstacleTo(call);
      if (obstacle) return obstacle;
      const wasReady = this.child?.hasEnded === false;
      child = await this.readyChild(timeoutMs, copyMs);
      // Starting a child takes seconds, so the restore goes back to the core for a new reading of the card.
      if (call === "restore" && !wasReady) return { state: "checkpointed" };
      if (this.targets.some(isFrozen)) throw new Error(FROZEN);
    } catch (error) {
      return { state: call === "lock" ? "running" : "unreachable", failure: messageOf(error) };
    }
    try {
      const isCopy = call === "checkpoint" || call === "restore";
      return await child.ask({ call, pids: this.targets }, isCopy ? copyMs : timeoutMs);
    } catch (error) {
      return {
        ...(await this.afterTimeout(child, timeoutMs)),
        failure: messageOf(error),
        mayBeDamaged: true,
      };
    }
  }

  private async obstacleTo(call: CheckpointCall): Promise<CheckpointResult | undefined> {
    const { targets, holder, run } = this;
    if (call === "lock") {
      const failure = (await Promise.all(targets.map(obstacleInProcess))).find(Boolean);
      if (failure) return { state: "running", failure };
    }
    // The copy counts against the attempt's own cgroup, and so does the child.
    if (
      (call === "lock" || call === "checkpoint") &&
      !run.cgroups?.extendMemoryLimit(holder.parked?.copyMib ?? 0)
    )
      return {
        state: call === "lock" ? "running" : "locked",
        failure: "its memory limit could not be raised",
      };
    return undefined;
  }

  /** The call may still have had its effect, so a new child asks. A workload that answers neither is lost. */
  private async afterTimeout(
    silent: CheckpointChild,
    timeoutMs: number,
  ): Promise<Pick<CheckpointResult, "state">> {
    // The new child starts first, so that some process has CUDA started throughout.
    const child = await this.readyChild(timeoutMs, 0).catch(() => undefined);
    silent.kill();
    const isReachable = () => !this.targets.some(isFrozen);
    if (!child || !isReachable()) return { state: "unreachable" };
    return child.ask({ call: "inspect", pids: this.targets }, timeoutMs).catch(() => {
      child.kill();
      return { state: isReachable() ? "lost" : "unreachable" };
    });
  }

  /**
   * The child runs as the workload's own user, as the target chooses which of its files the child writes to. It is a
   * member of the attempt, so the barrier ends it, and a later daemon finds it.
   */
  private async readyChild(timeoutMs: number, earlierCallMs: number): Promise<CheckpointChild> {
    if (this.child && !this.child.hasEnded) return this.child;
    const user = await this.findUser();
    if (this.isOver) throw new Error("it is being stopped");
    if (this.targets.some((pid) => ![user?.uid ?? process.getuid?.(), undefined].includes(uidOf(pid))))
      throw new Error("one of its processes is another user's");
    const env = { LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH, [TOKEN_VARIABLE]: this.holder.lease.token };
    const command = { argv: [...CHILD_ARGV, ...this.targets.map(String)], env, cwd: "/" };
    const child = new CheckpointChild(user ? asUser(user, command) : command);
    this.child = child;
    if (child.pid !== undefined) await this.run.cgroups?.take(child.pid);
    await child.ready(timeoutMs);
    // Only one call may be under way on a process, and an earlier daemon's child may be in the middle of one.
    const earlier = () => this.children().filter(({ pid }) => pid !== child.pid);
    await pollUntil(() => earlier().every(({ name }) => name === CHILD_NAMES.idle), {
      timeoutMs: earlierCallMs,
    });
    for (const { pid } of earlier()) sendSignal(pid, "SIGKILL");
    await pollUntil(() => earlier().length === 0, { timeoutMs: CLEAN_UP_MS });
    return child;
  }

  private children(): { pid: number; name: string }[] {
    const members = this.run.pids().flatMap((pid) => processInfo(pid) ?? []);
    return members.filter(({ name }) => Object.values(CHILD_NAMES).includes(name));
  }

  private killChildren(): void {
    this.child?.kill();
    for (const { pid } of this.children()) sendSignal(pid, "SIGKILL");
  }

  private async cleanUp(): Promise<void> {
    this.killChildren();
    const isDone = () => this.children().length === 0 && this.run.cgroups?.extendMemoryLimit(0) !== false;
    await pollUntil(isDone, { timeoutMs: CLEAN_UP_MS });
  }
}
