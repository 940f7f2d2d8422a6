/** The parent's side of `probe-process.ts`: starts it when it is needed, and kills it when it hangs or is idle. */
import { type ChildProcess, spawn } from "node:child_process";
import { fileURLToPath } from "node:url";
import { isOutOfResources } from "../system/proc.js";
import { timerMs } from "../system/time.js";
import type { ProbeAnswer, ProbeName, ProbeReply, ProbeRequest } from "./probe-process.js";

// The path also has to hold from the command's bundle, in dist/cli.
const PROGRAM = fileURLToPath(new URL("../hardware/probe-process.js", import.meta.url));

export class ProbeTimeout extends Error {}

export class Probe<Name extends ProbeName> {
  private child: ChildProcess | undefined;
  /** The child whose answer is awaited. A stuck driver can hold it beyond SIGKILL, and no second is sent after it. */
  private asked: ChildProcess | undefined;
  private idleTimer: NodeJS.Timeout | undefined;

  constructor(private readonly name: Name) {}

  /** Takes one request at a time. The process stays for `lingerMs` after its answer, as a driver can take seconds to start. */
  ask(request: ProbeRequest<Name>, timeoutMs: number, lingerMs: number): Promise<ProbeAnswer<Name>> {
    if (this.asked) return Promise.reject(new ProbeTimeout());
    clearTimeout(this.idleTimer);
    this.child ??= this.start();
    const { child } = this;
    this.asked = child;
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        this.close();
        reject(new ProbeTimeout());
      }, timerMs(timeoutMs));
      const settle = (outcome: () => void) => {
        clearTimeout(timer);
        child.off("message", onReply).off("exit", onExit).off("error", onError);
        this.asked = undefined;
        outcome();
      };
      const onReply = (reply: ProbeReply) => {
        this.idleTimer = setTimeout(() => this.close(), lingerMs).unref();
        settle(() => ("error" in reply ? reject(new Error(reply.error)) : resolve(reply.answer as never)));
      };
      const onExit = (code: number | null, signal: string | null) =>
        settle(() => reject(new Error(`its process ended with ${signal ?? `code ${code}`}`)));
      const onError = (error: Error) =>
        settle(() =>
          reject(isOutOfResources(error) ? error : new Error(`its process failed: ${error.message}`)),
        );
      child.on("message", onReply).on("exit", onExit).on("error", onError);
      if (child.pid !== undefined) child.send(request as object);
    });
  }

  close(): void {
    clearTimeout(this.idleTimer);
    this.child?.kill("SIGKILL");
    this.child = undefined;
  }

  private start(): ChildProcess {
    // In a session of its own, Ctrl-C does not end the child before the daemon's last reading.
    const child = spawn(process.execPath, [PROGRAM, this.name], {
      detached: true,
      stdio: ["ignore", "ignore", "ignore", "ipc"],
    });
    const forget = () => {
      if (this.child === child) this.child = undefined;
    };
    child.on("exit", forget).on("error", forget);
    child.unref();
    child.channel?.unref();
    return child;
  }
}
