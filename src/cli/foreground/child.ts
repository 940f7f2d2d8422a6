/** The command of a foreground job or session, which is held back until the daemon has attached to it. */

import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import type { LaunchJson } from "../../api/answers.js";
import { listProcesses, type ProcessInfo, sendSignal } from "../../system/proc.js";
import { pollUntil } from "../../system/time.js";
import { TopDownStop } from "../../system/top-down.js";
import { exitCodeOf, hasStartedCommand, openGate, spawnWrapped, withChanges } from "../../system/wrapper.js";

export interface ForegroundChild {
  /** The process that the daemon attaches to. */
  readonly pid: number | undefined;
  /** Lets the command run, or tells it that it never will. Resolves to its exit code, if that is known here. */
  release(goes: boolean): Promise<number | undefined>;
  signal(signal: NodeJS.Signals, hasReachedGroup: boolean): void;
}

export function wrappedChild(
  launch: LaunchJson,
  env: NodeJS.ProcessEnv,
  hasTerminal: boolean,
): ForegroundChild {
  const wrapper = spawnWrapped(
    { exitFile: launch.exit_file, argv: launch.command, env: withChanges(env, launch.env) },
    { detached: !hasTerminal },
  );
  const exited = exitCodeOf(wrapper);
  return {
    pid: wrapper.pid,
    release(goes) {
      openGate(wrapper, goes);
      return exited;
    },
    signal(signal, hasReachedGroup) {
      void passOn(wrapper, signal, { hasTerminal, hasReachedGroup });
    },
  };
}

async function passOn(
  wrapper: ChildProcess,
  signal: NodeJS.Signals,
  { hasTerminal, hasReachedGroup }: { hasTerminal: boolean; hasReachedGroup: boolean },
): Promise<void> {
  const top = wrapper.pid;
  if (top === undefined) return;
  if (hasReachedGroup && hasStartedCommand(top)) return;
  const hasExited = () => (wrapper.exitCode ?? wrapper.signalCode) !== null;
  await pollUntil(() => hasExited() || hasStartedCommand(top), {});
  if (hasExited()) return;
  if (signal === "SIGTERM") await terminateBelow(top);
  else if (!hasTerminal) sendSignal(-top, signal);
  // The group is the user's too, so the signal goes to the command alone: the wrapper's child.
  else for (const { pid, parent } of listProcesses()) if (parent === top) sendSignal(pid, signal);
}

/** Sends SIGTERM to all that runs below a process, its main program first. */
export async function terminateBelow(top: number): Promise<void> {
  const guards: ChildProcess[] = [];
  // If this process is killed meanwhile, a guard shell sees its stdin close and finishes the stop.
  const guard = (pids: number[]) => {
    const script = 'read -r _ || { kill -TERM "$@"; kill -CONT "$@"; }';
    const options: SpawnOptions = { detached: true, stdio: ["pipe", "ignore", "ignore"] };
    if (pids.length > 0)
      guards.push(spawn("/bin/sh", ["-c", script, "hotdesk", ...pids.map(String)], options));
  };
  const below = () => {
    const all = listProcesses().filter(({ pid }) => !guards.some((one) => one.pid === pid));
    const childrenOf = (pid: number): ProcessInfo[] =>
      all.flatMap((info) => (info.parent === pid ? [info, ...childrenOf(info.pid)] : []));
    return childrenOf(top);
  };
  const stop = new TopDownStop(below, guard);
  await pollUntil(() => !stop.advance(), {});
  for (const one of guards) one.kill("SIGKILL");
  for (const { pid } of below()) sendSignal(pid, "SIGTERM");
}
