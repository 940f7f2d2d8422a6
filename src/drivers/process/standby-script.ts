/**
 * What the daemon says to a standby wrapper. The wrapper is `sh -s`, which reads its script from a pipe as it goes, and
 * it feeds its relay, another `sh -s`, in the same way. Each shell exits once its pipe is closed and its work is done.
 */

import { refuseNul } from "../../system/spawn.js";
import { carryOddNames, DEFINE_RECORD, isShellName, UNSTARTED } from "../../system/wrapper.js";
import type { Command } from "../driver.js";
import { COPY_TO_LOG, IGNORE_SIGNALS } from "./relay.js";

/** A shell inherits these as they are, but refuses or rewrites them if a script sets them. */
const SET_BY_SHELL =
  /^(E?UID|PPID|GROUPS|SHELLOPTS|BASH(OPTS|PID|_(?!ENV$|FUNC_).*)|OPTIND|S?RANDOM|SECONDS|LINENO|DIRSTACK|PIPESTATUS|FUNCNAME|HISTCMD|EPOCH.*)$/;

/** Whether a script can give a command the same variables that it would inherit. */
export const canBeScripted = ({ env }: Command): boolean =>
  !Object.keys(env).some((name) => SET_BY_SHELL.test(name));

/** Between single quotes, every byte but the quote itself stands for itself. */
function quoted(text: string): string {
  refuseNul([text]);
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** The relay holds the read end of the output's pipe as descriptor 3. */
const RELAY_SET_UP = `${IGNORE_SIGNALS}
umask 077
relay() { ${COPY_TO_LOG}; }`;

/** Ends the exit file's line once the wrapper has exited, and so can start no other command. */
const CLOSED = "closed";

/**
 * `run` opens the write end of the relay's pipe for the time of one command, so the relay's `cat` sees the end of each
 * command's output. After a command that succeeds, the relay prints a line for the daemon once that `cat` is done.
 * After any other, the wrapper exits with the command's code.
 *
 * The exit file has the code and the token of the last command that was started. To make a file for each command would
 * cost the disk more than all the rest.
 */
export const setUp = (relayPid: number, exitFile: string): string => `printf '%s\\n' ${quoted(RELAY_SET_UP)}
exit_file=${quoted(exitFile)} code=- token=-
${DEFINE_RECORD}
trap 'record "$code $token ${CLOSED}"' EXIT
run() {
  trap : HUP INT QUIT TERM PIPE
  exec 4>>/proc/${relayPid}/fd/3
  printf '%s\\n' "$2" || exit
  code=- token=$1
  (start </dev/null >&4 2>&4 4>&-)
  code=$?
  record "$code $token"
  [ $code = 0 ] || exit $code
  exec 4>&-
  echo echo || :
}
`;

/** What an exit file of a wrapper for `token` alone would hold. Empty if nothing is known. */
export function recordOf(token: string, exitFileText: string): string {
  const [code = "", lastToken, end] = exitFileText.split("\n", 1).join().split(" ");
  if (lastToken === token) return code;
  return end === CLOSED ? UNSTARTED : "";
}

/** The braces make a launch that is cut short, by the daemon's death, a syntax error of which nothing runs. */
export function launchScript(token: string, { argv, env, cwd, umask }: Command, logFile: string): string {
  const { carriers, exec } = carryOddNames(env, argv);
  const variables = Object.entries({ ...env, ...carriers }).flatMap(([name, value]) =>
    value !== undefined && name !== "PWD" && isShellName(name) ? quoted(`${name}=${value}`) : [],
  );
  const steps = [
    `cd -P -- ${quoted(cwd)} || exit 125`,
    "unset OLDPWD",
    // As in any new shell, the submitter's own name for the folder is kept, with its symbolic links.
    ...(env.PWD?.startsWith("/") ? [`[ ${quoted(env.PWD)} -ef . ] && PWD=${quoted(env.PWD)}`] : []),
    ...(umask == null ? [] : [`umask ${umask.toString(8)}`]),
    `export PWD ${variables.join(" ")}`,
    `${exec} ${argv.map(quoted).join(" ")}`,
  ];
  return `{ start() { ${steps.join("; ")}; }; run ${quoted(token)} ${quoted(`relay <&3 3<&- >>${quoted(logFile)} || exit`)}; }\n`;
}
