import { realpathSync } from "node:fs";
import type { LaunchJson } from "../api/answers.js";
import { shellWord } from "../common/format.js";
import { ownUmask } from "../system/proc.js";
import { invalidVariables, isFolderInvalid } from "../system/utf8.js";
import { HotdeskError, refuse } from "./errors.js";
import type { Transport } from "./transport.js";

interface JobKeys {
  image?: string | undefined;
  host?: string | undefined;
  env?: object | undefined;
  cwd?: string | undefined;
  umask?: number | undefined;
}

/** A job gets its submitter's folder, umask and environment, but not on another machine, where they differ. */
export function jobContextOf({ remote }: Transport, { image, host, env, cwd, umask }: JobKeys) {
  if (remote) return { cwd, umask, add_env: env, env: undefined };
  const place = { cwd: cwd ?? workingFolder(), umask: umask ?? ownUmask() };
  if (host !== undefined) return { ...place, add_env: env, env: undefined };
  if (image === undefined) checkVariables(env ?? {});
  // The host's PATH and the like would break an image.
  return { ...place, env: { ...(image === undefined && process.env), ...env } };
}

export const FOLDER_IS_GONE = {
  code: "invalid_request",
  message: "The working folder has been deleted.",
  hint: 'Change to one that exists. If it has been made anew, `cd "$PWD"` enters that.',
};

function workingFolder(): string {
  try {
    // `process.cwd` is cached, and would not show that the folder is gone.
    realpathSync.native(".");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") throw new HotdeskError(FOLDER_IS_GONE);
  }
  if (isFolderInvalid())
    refuse(
      `The name of the working folder, ${process.cwd()}, is not valid UTF-8.`,
      "Rename it, or work in another.",
    );
  return process.cwd();
}

/** Refuses a variable that is not UTF-8, as the job would get other bytes than its submitter has. */
function checkVariables(overridden: object): void {
  const isChanged = (name: string) => `${name}${process.env[name] ?? ""}`.includes("\ufffd");
  const name = invalidVariables().find((one) => isChanged(one) && !(one in overridden));
  if (name !== undefined)
    refuse(
      `The variable ${name} is not valid UTF-8, so it cannot be passed on as it is.`,
      `Convert it with iconv, or leave it out: env -u ${shellWord(name)} hotdesk ….`,
    );
}

/** A lease's variables, without the ones that are to be unset. */
export const variablesOf = ({ env }: LaunchJson): Record<string, string> =>
  Object.fromEntries(Object.entries(env).flatMap(([key, value]) => (value === null ? [] : [[key, value]])));
