/** The parent's side of `nvidia/checkpoint-process.ts`: one request at a time, each with a time limit. */
import { type ChildProcess, spawn } from "node:child_process";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { formatDuration } from "../common/format.js";
import { messageOf } from "../common/problem.js";
import type { CheckpointCall } from "../core/index.js";
import { timerMs } from "../system/time.js";
import { tryGet } from "../system/try.js";
import type { CheckpointAnswer } from "./nvidia/checkpoint.js";

// The path also has to hold from the command's bundle, in dist/cli.
export const CHILD_ARGV = [
  process.execPath,
  fileURLToPath(new URL("../hardware/nvidia/checkpoint-process.js", import.meta.url)),
];

/** The child's name in the process table. An `idle` one has lost its daemon, and makes no more calls. */
export const CHILD_NAMES = { active: "hotdesk-park", idle: "hotdesk-idle" };

/** The child runs as the workload's user, who could make it say anything. */
const MAX_ANSWER_CHARS = 1000;
const STATES = ["running", "locked", "checkpointed", "unreachable", "lost"];

export interface CheckpointRequest {
  call: CheckpointCall;
  pids: number[];
}

export class CheckpointChild {
  private readonly child: ChildProcess;
  private readonly answers: Readable;
  private received = "";
  private onChange: (() => void) | undefined;
  private end: string | undefined;

  /** `argv` starts `CHILD_ARGV`, followed by the pids that the child is for. Call `ready` next. */
  constructor({ argv: [program = "", ...args], env }: { argv: string[]; env: NodeJS.ProcessEnv }) {
    // In a session of its own, Ctrl-C at the daemon does not cut a call off.
    this.child = spawn(program, args, {
      env,
      cwd: "/",
      detached: true,
      stdio: ["pipe", "ignore", "ignore", "pipe"],
    });
    this.child.on("error", (error) => this.noteEnd(`could not be started: ${error.message}`));
    this.child.on("close", (code, signal) => this.noteEnd(`ended with ${signal ?? `code ${code}`}`));
    this.child.stdin?.on("error", () => undefined);
    this.answers = this.child.stdio?.[3] as Readable;
    this.answers
      ?.setEncoding("utf8")
      .on("error", () => undefined)
      .on("data", (chunk: string) => {
        this.received += chunk;
        if (this.received.length > MAX_ANSWER_CHARS) this.kill();
        this.onChange?.();
      });
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  get hasEnded(): boolean {
    return this.end !== undefined;
  }

  /** Resolves once the child has started CUDA. */
  async ready(timeoutMs: number): Promise<void> {
    const { failure } = await this.nextAnswer(timeoutMs).catch((error) => ({ failure: messageOf(error) }));
    if (failure === undefined) return;
    this.kill();
    throw new Error(failure);
  }

  /** Rejects if the child dies or is too slow. The call may still have had its effect, and the child is left to `kill`. */
  ask(request: CheckpointRequest, timeoutMs: number): Promise<CheckpointAnswer> {
    this.child.stdin?.write(`${JSON.stringify(request)}\n`);
    return this.nextAnswer(timeoutMs);
  }

  kill(): void {
    this.child.kill("SIGKILL");
    this.answers?.destroy();
    this.noteEnd("was ended");
  }

  /** Leaves the child to finish its call, and to stay for as long as anything that it has parked. */
  detach(): void {
    this.child.stdin?.destroy();
    this.answers?.destroy();
    this.child.unref();
  }

  private noteEnd(how: string): void {
    this.end ??= `the process that calls the driver ${how}`;
    this.onChange?.();
  }

  private async nextAnswer(timeoutMs: number): Promise<CheckpointAnswer> {
    let timer: NodeJS.Timeout | undefined;
    const isInTime = await new Promise<boolean>((resolve) => {
      timer = setTimeout(() => resolve(false), timerMs(timeoutMs));
      this.onChange = () => (this.hasEnded || this.received.endsWith("\n")) && resolve(true);
      this.onChange();
    });
    clearTimeout(timer);
    const { state, failure, isUnsupported, mayBeDamaged } = tryGet(() => JSON.parse(this.received)) ?? {};
    this.received = "";
    if (STATES.includes(state))
      return {
        state,
        failure: typeof failure === "string" ? failure : undefined,
        isUnsupported,
        mayBeDamaged,
      };
    this.noteEnd("gave no answer");
    const tooSlow = `the driver did not answer within ${formatDuration(timeoutMs)} (see \`parking.timeout\`)`;
    throw new Error(isInTime ? this.end : tooSlow);
  }
}
