import { type ChildProcess, spawn } from "node:child_process";
import type { Readable } from "node:stream";
import { formatDuration } from "../core/format.js";
import { isOutOfResources, sendSignal } from "../system/proc.js";
import { findProgram } from "../system/programs.js";
import { timerMs } from "../system/time.js";
import type { ToolOutput, Tools } from "./vendor.js";

const MAX_OUTPUT_CHARS = 4 * 2 ** 20;

/** Runs GPU tools. A stuck driver can hang one beyond SIGKILL, so no second is ever sent after it. */
export class SystemTools implements Tools {
  timeoutMs = 10_000;
  private closed = false;
  private readonly running = new Map<string, ChildProcess>();

  has(program: string): boolean {
    return findProgram(program) !== undefined;
  }

  run(program: string, args: string[]): Promise<ToolOutput> {
    const hung = new Error(
      `${program} did not answer within ${formatDuration(this.timeoutMs)} (gpus.probeTimeout).`,
    );
    if (this.closed || this.running.has(program)) return Promise.reject(hung);
    return new Promise((resolve, reject) => {
      const child = spawn(program, args, { detached: true, stdio: ["ignore", "pipe", "pipe"] });
      child.once("error", (error) =>
        reject(isOutOfResources(error) ? error : new Error(`${program} could not be run: ${error.message}.`)),
      );
      if (child.pid === undefined) return;
      this.running.set(program, child);
      const [stdout, stderr] = [collect(child.stdout), collect(child.stderr)];
      const timer = setTimeout(() => {
        killGroup(child);
        reject(hung);
      }, timerMs(this.timeoutMs));
      child.once("close", (exitCode) => {
        clearTimeout(timer);
        this.running.delete(program);
        resolve({ stdout: stdout.text, stderr: stderr.text, exitCode });
      });
    });
  }

  close(): void {
    this.closed = true;
    for (const child of this.running.values()) killGroup(child);
  }
}

function collect(stream: Readable): { text: string } {
  const output = { text: "" };
  stream.setEncoding("utf8").on("data", (chunk: string) => {
    if (output.text.length < MAX_OUTPUT_CHARS) output.text += chunk;
  });
  return output;
}

function killGroup({ pid }: ChildProcess): void {
  if (pid !== undefined) sendSignal(-pid, "SIGKILL");
}
