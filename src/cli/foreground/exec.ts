/** Runs a command within a running job or session: in its lease, its folder and its environment. */

import { spawn } from "node:child_process";
import { statSync } from "node:fs";
import type { ExecJson, WorkloadJson } from "../../api/answers.js";
import { type Transport, workloadPath } from "../../client/transport.js";
import { ExecAttachment } from "../../drivers/container/attachment.js";
import { sendSignal } from "../../system/proc.js";
import { tryGet } from "../../system/try.js";
import { carryOddNames, exitCodeOf, openGate } from "../../system/wrapper.js";
import { FAILED } from "../exit-codes.js";
import { say } from "../output/print.js";
import { ANY_SHELL } from "../requests/submit.js";
import { joinTerminal } from "./container-child.js";
import { ownsTerminal, Signals } from "./signals.js";

/** Resolves to the command's exit code. With no command, it is a shell. */
export async function execIn(daemon: Transport, idOrName: string, given: string[]): Promise<number> {
  const { id, name, image } = await daemon.get<WorkloadJson>(workloadPath(idOrName, "?own=true"));
  const shell = image === null ? [process.env.SHELL || "/bin/sh"] : ANY_SHELL;
  const [command, tty] = [given.length > 0 ? given : shell, ownsTerminal()];
  const context = await daemon.post<ExecJson>(workloadPath(id, "/exec"), {
    client_pid: process.pid,
    command,
    tty,
  });
  if (given.length === 0 && tty)
    say(`This shell is within ${name} (${id}). It counts towards that workload's limits, and ends with it.`);
  if (context.container_exec === null) return execOnHost(daemon, id, command, context);
  const exec = new ExecAttachment(daemon.socketPath, context.container_exec, tty);
  await joinTerminal(exec, await exec.open());
  const exitCode = await exec.exitCode();
  if (exitCode === undefined) say(`${name} has ended, or the connection to its container was lost.`);
  return exitCode ?? FAILED;
}

/** The command waits at a gate until the daemon has made it a member of the job, so that all its children are too. */
async function execOnHost(
  daemon: Transport,
  id: string,
  command: string[],
  context: ExecJson,
): Promise<number> {
  const { attempt_token, umask } = context;
  // The terminal is this one, whichever the job was submitted from.
  const env = { ...context.env, TERM: process.env.TERM };
  const { carriers, exec } = carryOddNames(env, command);
  const script = `read -r _ <&3 || exit 125; ${umask === null ? "" : `umask ${umask.toString(8)}; `}${exec} "$@" 3<&-`;
  const hasFolder = tryGet(() => statSync(context.cwd).isDirectory());
  if (!hasFolder) say(`Its folder, ${context.cwd}, is gone.`);
  const child = spawn("/bin/sh", ["-c", script, "hotdesk", ...command], {
    cwd: hasFolder ? context.cwd : "/",
    env: { ...env, ...carriers },
    stdio: ["inherit", "inherit", "inherit", "pipe"],
  });
  const exited = exitCodeOf(child);
  await daemon.post(workloadPath(id, "/exec-attach"), { attempt_token, pid: child.pid });
  const signals = new Signals((signal, hasReachedGroup) => {
    if (!hasReachedGroup && child.pid) sendSignal(child.pid, signal);
  });
  openGate(child, true);
  const exitCode = await exited;
  signals.dieAsTheCommandDid(exitCode);
  return exitCode;
}
