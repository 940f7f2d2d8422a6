/** The rehearsal's job, as the command sees it: an ordinary job of the daemon's, which takes its steps over a socket. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { ReceiptJson, WorkloadJson } from "../../api/answers.js";
import { jobContextOf } from "../../client/job-context.js";
import { type Transport, workloadPath } from "../../client/transport.js";
import type { RehearsalStep, StepAnswer } from "../../hardware/nvidia/rehearsal-process.js";

// The path starts from the command's bundle, in dist/cli.
const PROGRAM = fileURLToPath(new URL("../hardware/nvidia/rehearsal-process.js", import.meta.url));

export const SIZE_MIB = 256;
/** A CUDA context takes up to 800 MiB beside SIZE_MIB, and a checkpoint copies both to the host. */
export const LEASE_MIB = { vram: 1280, memory: 2048 };

export class RehearsalJob {
  private readonly answers: AsyncIterator<string>;
  private hasAskedToStop = false;

  private constructor(
    readonly id: string,
    private readonly socket: Socket,
    private readonly ended: Promise<WorkloadJson>,
  ) {
    // A broken connection ends the lines too.
    socket.on("error", () => undefined);
    this.answers = createInterface(socket)[Symbol.asyncIterator]();
  }

  /** Rejects with the daemon's refusal if the card has no free room. */
  static async start(daemon: Transport, uuid: string): Promise<RehearsalJob> {
    // Root's job may run as another user, so the socket is open to all. Only the job is told its name.
    const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
    const path = join(folder, randomUUID());
    const server = createServer();
    try {
      chmodSync(folder, 0o711);
      await once(server.listen({ path, readableAll: true, writableAll: true }), "listening");
      const connected = once(server, "connection");
      const { workload } = await daemon.post<ReceiptJson>("/workloads", {
        kind: "job",
        name: "doctor-gpu",
        command: [process.execPath, PROGRAM, `${SIZE_MIB}`],
        ...jobContextOf(daemon, { cwd: "/", env: { HOTDESK_REHEARSAL_SOCKET: path } }),
        vram: `${LEASE_MIB.vram}M`,
        memory: `${LEASE_MIB.memory}M`,
        device: [uuid],
        cpus: 0,
        time: "5m",
        on_conflict: "fail",
        free_room_only: true,
        park: false,
      });
      const ended = daemon.get<WorkloadJson>(workloadPath(workload.id, "/wait"));
      const [socket] = await Promise.race([connected, ended.then(throwEnd)]);
      return new RehearsalJob(workload.id, socket, ended);
    } finally {
      server.close();
      rmSync(folder, { recursive: true, force: true });
    }
  }

  async take<Step extends RehearsalStep>(step: Step): Promise<StepAnswer<Step>> {
    this.socket.write(`${step}\n`);
    const { value, done } = await this.answers.next().catch(() => ({ value: "", done: true }));
    if (done) return throwEnd(await this.ended);
    const answer = JSON.parse(value);
    if ("error" in answer) throw new Error(answer.error);
    return answer;
  }

  /** Resolves once the daemon has released the job's lease, or has given up on ending the job. */
  async stop(daemon: Transport): Promise<void> {
    this.hasAskedToStop = true;
    try {
      await daemon.post(workloadPath(this.id, "/stop"));
    } finally {
      this.socket.destroy();
    }
  }

  async wasStoppedByAnother(daemon: Transport): Promise<boolean> {
    if (this.hasAskedToStop) return false;
    return (await daemon.get<WorkloadJson>(workloadPath(this.id))).reason === "cancelled";
  }
}

function throwEnd({ message }: WorkloadJson): never {
  throw new Error(message);
}
