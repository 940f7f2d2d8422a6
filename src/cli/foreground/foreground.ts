/** Runs a job or a session in the user's own terminal, under a lease. */

import { constants } from "node:os";
import type { LaunchJson, WorkloadJson } from "../../api/answers.js";
import { HotdeskError, isUnreachable } from "../../client/errors.js";
import { RECONNECT_MS, type Transport, throughRestarts, workloadPath } from "../../client/transport.js";
import { messageOf } from "../../common/problem.js";
import { isMissing } from "../../drivers/runtime.js";
import { isListening } from "../../system/ports.js";
import { pollUntil, sleep } from "../../system/time.js";
import { exitCodeFor, NEVER_RAN } from "../exit-codes.js";
import { say, sayDaemonIsGone } from "../output/print.js";
import { type ForegroundChild, wrappedChild } from "./child.js";
import { containerChild } from "./container-child.js";
import { Signals } from "./signals.js";

const ENDING_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];

export class Foreground {
  private readonly signals = new Signals((signal, hasReachedGroup) => this.onSignal(signal, hasReachedGroup));
  private child: ForegroundChild | undefined;
  private exitCode: number | undefined;
  private attempt = 0;
  private lastStatus: string | null = null;
  private readonly shownNotes = new Set<string>();
  private isLost = false;
  /** Set while the workload is parked. */
  private parkedKind: WorkloadJson["kind"] | undefined;

  constructor(
    private readonly daemon: Transport,
    private readonly id: string,
    private readonly env: NodeJS.ProcessEnv,
    private readonly mayRunAgain: boolean,
  ) {}

  /** Resolves to the code to exit with. */
  async run(): Promise<number> {
    const ended = await this.untilEnded();
    const { received } = this.signals;
    if (ended && ended.reason !== "completed" && ended.reason !== "failed" && !received) say(ended.message);
    const interrupted =
      received && this.exitCode === undefined ? 128 + constants.signals[received] : undefined;
    const exitCode = interrupted ?? (ended ? exitCodeFor(ended, this.exitCode) : (this.exitCode ?? 1));
    this.signals.dieAsTheCommandDid(exitCode);
    return exitCode;
  }

  /** Resolves to `undefined` if the command is over and the daemon is gone. */
  private async untilEnded(): Promise<WorkloadJson | undefined> {
    for (;;) {
      try {
        for await (const { data } of await this.daemon.watch(this.id)) {
          this.isLost = false;
          if (data.state === "ended") {
            // A container's output passes through us, and its reader may be slow.
            await pollUntil(() => !this.child, { timeoutMs: data.image ? Infinity : 1000 });
            return data;
          }
          await this.react(data);
        }
      } catch (error) {
        if (!isUnreachable(error)) throw error;
        const isOver = this.exitCode !== undefined && (this.exitCode === 0 || !this.mayRunAgain);
        if (!this.child && (isOver || this.signals.received)) return undefined;
        if (!this.child) this.noteLost();
        await sleep(RECONNECT_MS);
      }
    }
  }

  private noteLost(): void {
    if (!this.isLost) sayDaemonIsGone();
    this.isLost = true;
  }

  private async react({ kind, state, attempt, message, warning, notes = [] }: WorkloadJson): Promise<void> {
    const wantsAnother = state === "queued" || (state === "starting" && attempt > this.attempt);
    // After Ctrl-C, a job with retries is not started again.
    if (wantsAnother && this.signals.received) return this.stop();
    if (state === "parked" && !this.parkedKind) say(message);
    if (state === "running" && this.parkedKind) say("It is back on its GPU.");
    this.parkedKind = state === "parked" ? kind : undefined;
    const news = state === "queued" ? message : warning;
    if (news !== null && news !== this.lastStatus) say(news);
    this.lastStatus = news;
    for (const note of notes.filter((one) => !this.shownNotes.has(one))) {
      this.shownNotes.add(note);
      say(note);
    }
    if (state === "starting" && attempt > this.attempt) await this.start(attempt);
  }

  private async start(attempt: number): Promise<void> {
    const { daemon, id } = this;
    const launch = await daemon.get<LaunchJson>(workloadPath(id, "/launch")).catch(unlessOver);
    if (!launch) return;
    this.attempt = attempt;
    const child = launch.container
      ? await containerChild({
          id: launch.container.id,
          socket: launch.container.socket ?? daemon.socketPath,
        }).catch((error) => this.giveUp(error))
      : wrappedChild(launch, this.env, this.signals.hasTerminal);
    if (!child) return;
    const body = { attempt_token: launch.attempt_token, pid: child.pid };
    const attached = await throughRestarts(
      () =>
        this.signals.received ? Promise.resolve(undefined) : daemon.post(workloadPath(id, "/attach"), body),
      () => this.noteLost(),
    ).catch(unlessOver);
    const goes = attached !== undefined && !this.signals.received;
    const exited = child.release(goes);
    if (!goes) return;
    this.child = child;
    if (launch.link) void announceJupyter(launch.link, () => this.child !== child);
    void exited.then((code) => {
      this.child = undefined;
      this.exitCode = code;
      // A wait makes the daemon check for the exit now, and not at its next poll.
      daemon.get(workloadPath(id, "/wait")).catch(() => undefined);
    });
  }

  private onSignal(signal: NodeJS.Signals, hasReachedGroup: boolean): void {
    if (this.child) this.child.signal(signal, hasReachedGroup);
    // A parked job is blocked in a CUDA call, and would act on Ctrl-C only once it had returned.
    if (!this.child || (this.parkedKind === "job" && ENDING_SIGNALS.includes(signal))) void this.stop();
  }

  /** A container that is gone was removed by the daemon, whose next event says why. */
  private async giveUp(error: unknown): Promise<undefined> {
    if (isMissing(error)) return;
    say(`Cannot reach its container: ${messageOf(error)}.`);
    this.exitCode = NEVER_RAN;
    await this.stop();
  }

  private async stop(): Promise<void> {
    await this.daemon.post(workloadPath(this.id, "/stop")).catch(() => undefined);
  }
}

/** An attempt that is already over is no error: the next event says what became of it. */
function unlessOver(error: unknown): undefined {
  if (error instanceof HotdeskError && error.code === "not_live") return undefined;
  throw error;
}

export async function announceJupyter(link: string, isOver: () => boolean | Promise<boolean>): Promise<void> {
  const isUp = () => isListening(new URL(link));
  await pollUntil(async () => (await isUp()) || isOver(), {});
  if (await isUp()) say(`Jupyter is at ${link}`);
}
