import { type ChildProcess, spawn } from "node:child_process";
import type { Readable } from "node:stream";
import { formatDuration } from "../common/format.js";
import { isOutOfResources, sendSignal } from "../system/proc.js";
import { findProgram } from "../system/programs.js";
import { timerMs } from "../system/time.js";
import { canLoad } from "./native.js";
import { Probe, ProbeTimeout } from "./probe.js";
import type { ProbeAnswer, ProbeName, ProbeRequest } from "./probe-process.js";
import { hardwareRoot, type ToolOutput, type Tools } from "./vendor.js";

const MAX_OUTPUT_CHARS = 4 * 2 ** 20;

/** Runs GPU tools and probes. A stuck driver can hang one beyond SIGKILL, so no second is started meanwhile. */
export class SystemTools implements Tools {
  readonly root = hardwareRoot();
  timeoutMs = 10_000;
  /** How long a probe's process stays after its answer. */
  lingerMs = 3000;
  private closed = false;
  private readonly running = new Map<string, ChildProcess>();
  private readonly probes = new Map<ProbeName, Probe<ProbeName>>();
  private readonly libraries = new Set<string>();

  has(program: string): boolean {
    return findProgram(program) !== undefined;
  }

  run(program: string, args: string[]): Promise<ToolOutput> {
    const hung = new Error(this.describeHang(program));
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

  findLibrary(candidates: string[]): string | undefined {
    const found = candidates.find((file) => this.libraries.has(file) || canLoad(file));
    if (found) this.libraries.add(found);
    return found;
  }

  async probe<Name extends ProbeName>(name: Name, request: ProbeRequest<Name>): Promise<ProbeAnswer<Name>> {
    const hung = new ProbeTimeout(this.describeHang(name === "nvml" ? "NVIDIA's driver" : "The GPU driver"));
    if (this.closed) throw hung;
    const probe = this.probes.get(name) ?? new Probe(name);
    this.probes.set(name, probe);
    const lingerMs = name === "vulkan" ? 0 : this.lingerMs;
    return probe.ask(request, this.timeoutMs, lingerMs).catch((error) => {
      throw error instanceof ProbeTimeout ? hung : error;
    }) as Promise<ProbeAnswer<Name>>;
  }

  close(): void {
    this.closed = true;
    for (const child of this.running.values()) killGroup(child);
    for (const probe of this.probes.values()) probe.close();
  }

  private describeHang(subject: string): string {
    return `${subject} did not answer within ${formatDuration(this.timeoutMs)} (gpus.probeTimeout).`;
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
