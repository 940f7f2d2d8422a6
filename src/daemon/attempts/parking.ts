/** Makes the driver's checkpoint calls on one attempt. The core decides which call comes next. */

import { messageOf } from "../../common/problem.js";
import type { CheckpointCall, CheckpointResult, Holder } from "../../core/index.js";
import type { Run } from "../../drivers/driver.js";
import { asUser } from "../../drivers/launcher.js";
import { CALLER_ARGV, CALLER_NAMES, CheckpointCaller } from "../../hardware/checkpoint-caller.js";
import { obstacleInProcess } from "../../hardware/nvidia/park-obstacles.js";
import { isFrozen } from "../../system/cgroups.js";
import { processInfo, sendSignal, uidOf } from "../../system/proc.js";
import { pollUntil } from "../../system/time.js";
import type { User } from "../../system/user.js";
import { TOKEN_VARIABLE } from "../../system/wrapper.js";

/** A copy gets the time limit of one call once more for each of these. */
const MIB_FOR_EACH_TIMEOUT = 16 * 1024;
/** The time for a killed caller to end, and for the driver to free its copy. */
const CLEAN_UP_MS = 5000;

export const FROZEN = "it is frozen, as by Ctrl-Z";

export class Parking {
  private caller: CheckpointCaller | undefined;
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

  /** A clean exit would block at its first CUDA call, perhaps half way through saving a file. Returns whether any was. */
  killTargets(): boolean {
    const { targets } = this;
    this.isOver = true;
    for (const pid of targets) sendSignal(pid, "SIGKILL");
    this.killCallers();
    return targets.length > 0;
  }

  letGo(): void {
    this.caller?.letGo();
  }

  private async tryCall(call: CheckpointCall, timeoutMs: number, copyMs: number): Promise<CheckpointResult> {
    let caller: CheckpointCaller;
    try {
      const obstacle = await this.obstacleTo(call);
      if (obstacle) return obstacle;
      const wasReady = this.caller?.hasEnded === false;
      caller = await this.readyCaller(timeoutMs, copyMs);
      // Starting a caller takes seconds, so the restore goes back to the core for a new reading of the card.
      if (call === "restore" && !wasReady) return { state: "checkpointed" };
      if (this.targets.some(isFrozen)) throw new Error(FROZEN);
    } catch (error) {
      return { state: call === "lock" ? "running" : "unreachable", failure: messageOf(error) };
    }
    try {
      const isCopy = call === "checkpoint" || call === "restore";
      const { state, failure } = await caller.ask({ call, pids: this.targets }, isCopy ? copyMs : timeoutMs);
      return { state, failure };
    } catch (error) {
      return this.afterSilence(messageOf(error), timeoutMs);
    }
  }

  private async obstacleTo(call: CheckpointCall): Promise<CheckpointResult | undefined> {
    const { targets, holder, run } = this;
    if (call === "lock") {
      const failure = (await Promise.all(targets.map(obstacleInProcess))).find(Boolean);
      if (failure) return { state: "running", failure };
    }
    // The copy counts against the attempt's own cgroup, and so does the caller.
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

  /** The call may still have had its effect, so a new caller asks. A workload that answers neither is lost. */
  private async afterSilence(failure: string, timeoutMs: number): Promise<CheckpointResult> {
    const caller = await this.readyCaller(timeoutMs, 0).catch(() => undefined);
    const isAskable = () => !this.targets.some(isFrozen);
    if (!caller || !isAskable()) return { state: "unreachable", failure };
    return caller.ask({ call: "inspect", pids: this.targets }, timeoutMs).then(
      ({ state }) => ({ state, failure }),
      () => ({ state: isAskable() ? "lost" : "unreachable", failure }),
    );
  }

  /**
   * The caller runs as the workload's own user, as the target chooses which of its files the caller writes to. It is a
   * member of the attempt, so the barrier ends it, and a later daemon finds it.
   */
  private async readyCaller(timeoutMs: number, earlierCallMs: number): Promise<CheckpointCaller> {
    if (this.caller && !this.caller.hasEnded) return this.caller;
    const user = await this.findUser();
    if (this.isOver) throw new Error("it is being stopped");
    if (this.targets.some((pid) => ![user?.uid ?? process.getuid?.(), undefined].includes(uidOf(pid))))
      throw new Error("one of its processes is another user's");
    const env = { LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH, [TOKEN_VARIABLE]: this.holder.lease.token };
    const command = { argv: CALLER_ARGV, env, cwd: "/" };
    const caller = new CheckpointCaller(user ? asUser(user, command) : command);
    this.caller = caller;
    if (caller.pid !== undefined) await this.run.cgroups?.take(caller.pid);
    await caller.ready(timeoutMs);
    // Only one call may be under way on a process, and an earlier daemon's caller may be in the middle of one.
    const earlier = () => this.callers().filter(({ pid }) => pid !== caller.pid);
    await pollUntil(() => earlier().every(({ name }) => name === CALLER_NAMES.idle), {
      timeoutMs: earlierCallMs,
    });
    for (const { pid } of earlier()) sendSignal(pid, "SIGKILL");
    return caller;
  }

  private callers(): { pid: number; name: string }[] {
    const members = this.run.pids().flatMap((pid) => processInfo(pid) ?? []);
    return members.filter(({ name }) => Object.values(CALLER_NAMES).includes(name));
  }

  private killCallers(): void {
    this.caller?.kill();
    for (const { pid } of this.callers()) sendSignal(pid, "SIGKILL");
  }

  private async cleanUp(): Promise<void> {
    this.killCallers();
    const isDone = () => this.callers().length === 0 && this.run.cgroups?.extendMemoryLimit(0) !== false;
    await pollUntil(isDone, { timeoutMs: CLEAN_UP_MS });
  }
}
