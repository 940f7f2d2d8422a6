/**
 * The shell script that every command runs under. It waits until the daemon has stored its pid,
 * outlasts the signals meant for its child, and leaves the exit code where a later daemon can find
 * it. The command arrives as arguments, never as text.
 */
import type { ChildProcess } from "node:child_process";
import { constants } from "node:os";
import type { Writable } from "node:stream";

export const TOKEN_VARIABLE = "HOTDESK_ATTEMPT";
/** In the exit file, in place of a code, if it was never let go. */
export const UNSTARTED = "unstarted";

const SCRIPT = `exit_file=$1; shift
record() { echo "$1" >"$exit_file.new" && command -p mv "$exit_file.new" "$exit_file"; }
exec 4>&2 2>/dev/null
read -r _ <&3 || { record ${UNSTARTED}; exit 125; }
trap : HUP INT QUIT TERM
(exec "$@" 2>&4 3<&- 4>&-)
code=$?
record $code
exit $code`;

/** For `spawn`, whose fourth `stdio` has to be a pipe. */
export const wrapped = (exitFile: string, argv: string[]): [string, string[]] => [
  "/bin/sh",
  ["-c", SCRIPT, "hotdesk", exitFile, ...argv],
];

/** Lets the command start, or tells the wrapper that it never will. */
export function openGate(child: ChildProcess, go: boolean): void {
  const gate = child.stdio[3] as Writable;
  gate.on("error", () => undefined).end(go ? "\n" : "", () => gate.destroy());
}

/** As a shell reports it: 128 and the number, for a signal. */
export const exitCodeOf = (child: ChildProcess): Promise<number> =>
  new Promise((resolve) => {
    child.once("exit", (code, signal) => resolve(signal ? 128 + constants.signals[signal] : (code ?? 1)));
  });
