/**
 * A command writes to a pipe, and its relay, a `cat`, appends that to the log. Given the file itself, a command that
 * opened /dev/stderr would truncate it. Like the command, the relay outlives the daemon.
 */

import { delimiter } from "node:path";
import { SYSTEM_PATH } from "../../system/programs.js";
import { type GatedProcess, spawnGated } from "../../system/spawn.js";
import { SHELL } from "../../system/wrapper.js";

export const IGNORE_SIGNALS = "trap '' HUP INT QUIT TERM XFSZ";

/** On a full disk the relay drops output, and says so later, so that the command is neither blocked nor sent SIGPIPE. */
export const COPY_TO_LOG = `until cat; do
  while chunk=$(dd bs=65536 count=1; echo .); [ "$chunk" != . ] || exit; do
    printf '\\n%s\\n%s' '[hotdesk] Output is missing here, as the log could not be written.' "\${chunk%.}" && break
  done
done`;

const SCRIPT = `${IGNORE_SIGNALS}
read -r _ <&3 || exit
exec 3<&- 2>/dev/null
${COPY_TO_LOG}`;

export const relayEnvironment = (): NodeJS.ProcessEnv => ({
  PATH: [SYSTEM_PATH, process.env.PATH].join(delimiter),
});

export function startRelay(input: number, output: number): Promise<GatedProcess> {
  const argv = [SHELL, "-c", SCRIPT, "hotdesk-log"];
  return spawnGated({ argv, env: relayEnvironment(), cwd: "/", input, output });
}
