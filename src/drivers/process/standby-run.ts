/**
 * A run under a standby wrapper. A job that succeeds within moments, and leaves nothing behind, hands the wrapper on
 * to the next job. In every other case the wrapper is retired, and is then like any other: it exits with its command.
 */

import type { Exit } from "../../core/index.js";
import { lastPid } from "../../system/proc.js";
import { nowMs } from "../../system/time.js";
import { tryGet } from "../../system/try.js";
import { UNSTARTED } from "../../system/wrapper.js";
import type { Launch, Usage } from "../driver.js";
import { ProcessRun, readExit } from "./run.js";
import type { Standby } from "./standby.js";
import type { StandbyPool } from "./standby-pool.js";

/** A longer job gains little from a wrapper that is used again. */
const SHORT_JOB_MS = 250;
/** A command this young has allocated next to nothing. Whatever it has counts as foreign use until the next reading. */
const UNMEASURED_MS = 10;
const NO_USAGE: Usage = { memoryMib: 0, transferredBytes: 0, cpuMs: 0 };

export class StandbyRun extends ProcessRun {
  private readonly isJob: boolean;
  private readonly createdAtMs = nowMs();
  private isLaunched = false;
  private isStopping = false;
  private retirement: NodeJS.Timeout | undefined;

  constructor(
    token: string,
    { limits, user }: Launch,
    private readonly script: string,
    private readonly standby: Standby,
    private readonly pool: StandbyPool,
  ) {
    const {
      root,
      relay,
      name,
      exitFile,
      confinement: { notes, ...confined },
    } = standby;
    const handle = { root, ...confined, uid: user?.uid, relay, standby: name };
    let settle: (exit: Exit) => void = () => undefined;
    const exited = new Promise<Exit>((resolve) => (settle = resolve));
    super(token, handle, exitFile, notes, { exited, afterPid: lastPid(), gates: [] });
    this.isJob = limits.parent === "jobs";
    standby.listen({
      succeeded: () => this.vacate() && settle(0),
      exited: (exitCode) => {
        const hasStarted = this.isLaunched && tryGet(() => readExit(token, exitFile, handle)) !== UNSTARTED;
        if (!hasStarted && !this.isStopping) pool.noteDroppedCommand();
        settle(hasStarted ? exitCode : UNSTARTED);
      },
    });
  }

  override async release(): Promise<void> {
    this.isLaunched = !this.standby.isRetired;
    this.standby.send(this.script);
    if (this.isJob) this.retirement = setTimeout(() => this.standby.retire(), SHORT_JOB_MS).unref();
    else this.standby.retire();
  }

  override settleStart(timeoutMs: number): Promise<void> {
    this.isStopping = true;
    if (!this.tree.isVacated) this.standby.retire();
    return super.settleStart(timeoutMs);
  }

  override usage(): Usage | null {
    return this.tree.isVacated || nowMs() - this.createdAtMs < UNMEASURED_MS ? NO_USAGE : super.usage();
  }

  /** A process that joins the attempt would be taken for the next job's. */
  override include(pid: number): void {
    this.standby.retire();
    this.tree.isVacated = false;
    super.include(pid);
  }

  override dispose(): void {
    clearTimeout(this.retirement);
    this.standby.listen(undefined);
    super.dispose();
    if (this.tree.isVacated) this.pool.giveBack(this.standby);
  }

  /** Returns whether only the two shells are left of the attempt. If not, the wrapper is retired. */
  private vacate(): boolean {
    const { standby, tree } = this;
    clearTimeout(this.retirement);
    tree.isVacated =
      !standby.isRetired &&
      tryGet(() => tree.hasOnly([standby.root.pid, standby.relay.pid]) && standby.isClean) === true;
    if (!tree.isVacated) standby.retire();
    return tree.isVacated;
  }
}
