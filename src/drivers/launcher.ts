/** The one way in which root starts another user's command. */
import { SYSTEM_PATH } from "../system/programs.js";
import type { User } from "../system/user.js";
import { carryOddNames, isShellName } from "../system/wrapper.js";
import type { Command } from "./driver.js";

/** From util-linux. Unlike Node's `uid` option, it keeps the supplementary groups. */
export const SETPRIV = "setpriv";

/** Runs as the user, and restores their variables, which travelled under names that root's programs ignore. */
const UNPACK = `HOTDESK_N=$1
while [ "$((HOTDESK_N -= 1))" -ge 0 ]; do
  eval "command export \\"\\$HOTDESK_$HOTDESK_N\\" 2>/dev/null; unset HOTDESK_$HOTDESK_N"
done
cd "$HOTDESK_CARRIED_FOLDER" || exit 125
unset HOTDESK_CARRIED_FOLDER
shift`;

/** Wraps a command for root to run. No part of it is read before the groups, the gid and the uid are set. */
export function asUser({ uid, gid, groups }: User, { argv, env, cwd, umask }: Command): Command {
  // Neither the variables nor the folder go as arguments, which every user can read.
  const packed = Object.entries(env).flatMap(([name, value]) =>
    value !== undefined && isShellName(name) ? `${name}=${value}` : [],
  );
  const { carriers, exec } = carryOddNames(env, argv);
  const become = [SETPRIV, `--reuid=${uid}`, `--regid=${gid}`, `--groups=${groups}`, "--inh-caps=-all", "--"];
  const script = `${UNPACK}\numask ${(umask ?? 0o022).toString(8)}\n${exec} "$@"`;
  return {
    argv: [...become, "/bin/sh", "-c", script, "hotdesk", `${packed.length}`, ...argv],
    env: {
      PATH: SYSTEM_PATH,
      HOTDESK_CARRIED_FOLDER: cwd,
      ...Object.fromEntries(packed.map((entry, nth) => [`HOTDESK_${nth}`, entry])),
      ...carriers,
    },
    cwd: "/",
  };
}
