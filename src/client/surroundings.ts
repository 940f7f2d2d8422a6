import type { LaunchJson } from "../api/answers.js";
import { ownUmask } from "../system/proc.js";
import type { Transport } from "./transport.js";

/** A job runs where its submitter is, and as they would run it. Another machine has other folders and programs. */
export function surroundingsOf(
  { remote }: Transport,
  {
    image,
    host,
    env,
    cwd,
    umask,
  }: {
    image?: string | undefined;
    host?: string | undefined;
    env?: object | undefined;
    cwd?: string | undefined;
    umask?: number | undefined;
  },
) {
  if (remote) return { cwd, umask, add_env: env, env: undefined };
  const place = { cwd: cwd ?? process.cwd(), umask: umask ?? ownUmask() };
  if (host !== undefined) return { ...place, add_env: env, env: undefined };
  // This machine's PATH and the like would break an image.
  return { ...place, env: { ...(image === undefined && process.env), ...env } };
}

/** Those of a lease's variables that are to be set. */
export const variablesOf = ({ env }: LaunchJson): Record<string, string> =>
  Object.fromEntries(Object.entries(env).flatMap(([key, value]) => (value === null ? [] : [[key, value]])));
