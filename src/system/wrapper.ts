/**
 * The shell script that a command runs under, unless it gets a standby wrapper (`drivers/process/standby.ts`).
 * It waits until the daemon has stored its pid, outlasts the signals meant for its child, and leaves the exit code where
 * a later daemon can find it. The file is made first and then written over, which a full disk still allows, and is read
 * only once the wrapper has gone. The command arrives as arguments, never as text.
 */
import { type ChildProcess, spawn } from "node:child_process";
import { constants } from "node:os";
import type { Writable } from "node:stream";
import { dispositionOf, environmentValue, listProcesses } from "./proc.js";

export const TOKEN_VARIABLE = "HOTDESK_ATTEMPT";
/** Names the `hotdesk run` inside that attempt's lease that a process belongs to. */
export const NESTED_VARIABLE = "HOTDESK_NESTED_RUN";
/** Holds the attempt's token in a process that `hotdesk exec` has started, and that is no part of the job's program. */
export const EXEC_VARIABLE = "HOTDESK_EXEC";
export const isOfExec = (pid: number, token: string): boolean =>
  environmentValue(pid, EXEC_VARIABLE) === token;

/** In the exit file, in place of a code, if the command never started. */
export const UNSTARTED = "unstarted";

export const SHELL = "/bin/sh";
/** Defines `record`, which writes its argument over the start of the exit file. */
export const DEFINE_RECORD = `record() { echo "$1" 1<>"$exit_file"; }`;

const scriptFor = (start: string): string => `exit_file=$1; shift
${DEFINE_RECORD}
exec 4>&2 2>/dev/null
echo >"$exit_file"
read -r _ <&3 || { record ${UNSTARTED}; exit 125; }
trap : HUP INT QUIT TERM
(${start} "$@" 2>&4 3<&- 4>&-)
code=$?
record $code
exit $code`;

/** `env` as a lease changes it: a variable that is `null` is taken out. */
export const withChanges = (
  env: NodeJS.ProcessEnv,
  changes: Record<string, string | null>,
): NodeJS.ProcessEnv => ({
  ...env,
  ...Object.fromEntries(Object.entries(changes).map(([key, value]) => [key, value ?? undefined])),
});

interface Wrapping {
  exitFile: string;
  argv: string[];
  env: NodeJS.ProcessEnv;
  umask?: number | null | undefined;
}

export const isShellName = (name: string): boolean => /^[A-Za-z_]\w*$/.test(name);

/**
 * `sh` drops variables whose names it could not use itself, such as bash's exported functions. They travel in `carriers`,
 * and `exec` has `env` give them their own names back. `env` would take a program named a=b for a variable.
 */
export function carryOddNames(env: NodeJS.ProcessEnv, argv: string[]) {
  const odd = argv[0]?.includes("=") ? [] : Object.keys(env).filter((name) => !isShellName(name));
  const carriers = Object.fromEntries(
    odd.map((name, nth) => [`HOTDESK_CARRIED_${nth}`, `${name}=${env[name]}`]),
  );
  const names = Object.keys(carriers);
  // With -S it is `env` that fills the values in, so they are never among its arguments, which every user can read.
  const words = [...names.map((name) => `-u ${name}`), "--", ...names.map((name) => `\${${name}}`)];
  return { carriers, exec: odd.length > 0 ? `exec /usr/bin/env -S '${words.join(" ")}'` : "exec" };
}

export function wrapped({ exitFile, argv, env, umask }: Wrapping): Pick<Wrapping, "argv" | "env"> {
  const { carriers, exec } = carryOddNames(env, argv);
  const script = scriptFor(umask == null ? exec : `umask ${umask.toString(8)}; ${exec}`);
  return { argv: [SHELL, "-c", script, "hotdesk", exitFile, ...argv], env: { ...env, ...carriers } };
}

/** Runs the wrapper on this process's own streams, as `run` and `session` need. */
export function spawnWrapped(wrapping: Wrapping, { detached }: { detached: boolean }): ChildProcess {
  const { argv, env } = wrapped(wrapping);
  return spawn(SHELL, argv.slice(1), { detached, env, stdio: ["inherit", "inherit", "inherit", "pipe"] });
}

/** Lets the command start, or tells the wrapper that it never will. */
export function openGate(child: ChildProcess, go: boolean): void {
  const gate = child.stdio[3] as Writable;
  gate.on("error", () => undefined).end(go ? "\n" : "", () => gate.destroy());
}

/**
 * Whether a signal would reach the command of the wrapper with this pid. Before that, the wrapper's trap swallows it: there is
 * no child yet, or the child still has the handler that it inherited. A script cannot close that gap, so a sender waits it out.
 */
export const hasStartedCommand = (wrapper: number, among = listProcesses()): boolean =>
  among.some(
    ({ pid, parent, isBeforeExec }) =>
      parent === wrapper && !(isBeforeExec && dispositionOf(pid, "SIGTERM") === "handled"),
  );

/** As a shell reports it: 128 and the number, for a signal. */
export const exitCodeOf = (child: ChildProcess): Promise<number> =>
  new Promise((resolve) => {
    child.once("exit", (code, signal) => resolve(signal ? 128 + constants.signals[signal] : (code ?? 1)));
  });
