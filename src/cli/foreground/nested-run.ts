/** A `hotdesk run` that has been accepted into the lease that it was started in. */

import { spawn } from "node:child_process";
import type { LaunchJson, WorkloadJson } from "../../api/answers.js";
import { type Transport, throughRestarts, workloadPath } from "../../client/transport.js";
import { sendSignal } from "../../system/proc.js";
import { exitCodeOf, withChanges } from "../../system/wrapper.js";
import { say, sayDaemonIsGone } from "../output/print.js";
import { terminateBelow } from "./child.js";
import { Signals } from "./signals.js";

/** Resolves to the variables of the share that the process `pid` was accepted for, once there is room. */
export async function waitForShare(
  daemon: Transport,
  lease: WorkloadJson,
  pid: number,
  env: NodeJS.ProcessEnv,
): Promise<LaunchJson["env"]> {
  const path = workloadPath(lease.id, "/nested");
  const ask = (wait: boolean): Promise<{ env: LaunchJson["env"] | null }> =>
    throughRestarts(() => daemon.post(path, { client_pid: pid, env, wait }), sayDaemonIsGone);
  let changes = (await ask(false)).env;
  if (!changes)
    say(
      `Other commands are using the lease of ${lease.name} (${lease.id}). Waiting until enough of it is free.`,
    );
  while (!changes) changes = (await ask(true)).env;
  return changes;
}

/** Waits for its share of the lease, and resolves to the command's exit code. */
export async function runNested(
  daemon: Transport,
  lease: WorkloadJson,
  [program = "", ...args]: string[],
  env: NodeJS.ProcessEnv,
): Promise<number> {
  const client = { client_pid: process.pid };
  const changes = await waitForShare(daemon, lease, process.pid, env);
  const child = spawn(program, args, { env: withChanges(env, changes), stdio: "inherit" });
  let stopping: Promise<void> | undefined;
  const signals = new Signals((signal, hasReachedGroup) => {
    if (signal === "SIGTERM") stopping ??= terminateBelow(process.pid);
    else if (!hasReachedGroup && child.pid) sendSignal(child.pid, signal);
  });
  const exitCode = await exitCodeOf(child);
  await stopping;
  // If this request is lost, the daemon sees that this process has exited.
  await daemon.post(workloadPath(lease.id, "/nested-end"), client).catch(() => undefined);
  signals.dieAsTheCommandDid(exitCode);
  return exitCode;
}
