/**
 * A command writes to a pipe, and its relay, a `cat`, appends that to the log. Given the file itself, a command that
 * opened /dev/stderr would truncate it. Like the command, the relay outlives the daemon.
 */

import { delimiter } from "node:path";
import { SYSTEM_PATH } from "../../system/programs.js";
import { type GatedProcess, spawnGated } from "../../system/spawn.js";

/** On a full disk the relay drops output, and says so later, so that the command is neither blocked nor sent SIGPIPE. */
const SCRIPT = `trap '' HUP INT QUIT TERM XFSZ
read -r _ <&3 || exit
exec 3<&- 2>/dev/null
until cat; do
  while chunk=$(dd bs=65536 count=1; echo .); [ "$chunk" != . ] || exit; do
    printf '\\n%s\\n%s' '[hotdesk] Output is missing here, as the log could not be written.' "\${chunk%.}" && break
  done
done`;

export function startRelay(input: number, output: number): Promise<GatedProcess> {
  const env = { PATH: [SYSTEM_PATH, process.env.PATH].join(delimiter) };
  return spawnGated({ argv: ["/bin/sh", "-c", SCRIPT, "hotdesk-log"], env, cwd: "/", input, output });
}
