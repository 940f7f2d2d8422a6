import { realpathSync } from "node:fs";
import type { LaunchJson } from "../api/answers.js";
import { shellWord } from "../common/format.js";
import { ownUmask } from "../system/proc.js";
import { invalidVariables, isFolderInvalid } from "../system/utf8.js";
import { HotdeskError } from "./errors.js";
import type { Transport } from "./transport.js";

/** A job runs where its submitter is, and as they would run it. Another machine has other folders and programs. */
export function jobContextOf(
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
  const place = { cwd: cwd ?? workingFolder(), umask: umask ?? ownUmask() };
  if (host !== undefined) return { ...place, add_env: env, env: undefined };
  if (image === undefined) checkVariables(env ?? {});
  // This machine's PATH and the like would break an image.
  return { ...place, env: { ...(image === undefined && process.env), ...env } };
}

function refuse(message: string, hint: string): never {
  throw new HotdeskError({ code: "invalid_request", message, hint });
}

export const FOLDER_IS_GONE = {
  code: "invalid_request",
  message: "The working folder has been deleted.",
  hint: 'Change to one that exists. If it has been made anew, `cd "$PWD"` enters that.',
};

function workingFolder(): string {
  try {
    // Unlike `process.cwd`, this is not cached.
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

/** The job would get other bytes than its submitter has. */
function checkVariables(overridden: object): void {
  const isChanged = (name: string) => `${name}${process.env[name] ?? ""}`.includes("\ufffd");
  const name = invalidVariables().find((one) => isChanged(one) && !(one in overridden));
  if (name !== undefined)
    refuse(
      `The variable ${name} is not valid UTF-8, so it cannot be passed on as it is.`,
      `Convert it with iconv, or leave it out: env -u ${shellWord(name)} hotdesk ….`,
    );
}

/** Those of a lease's variables that are to be set. */
export const variablesOf = ({ env }: LaunchJson): Record<string, string> =>
  Object.fromEntries(Object.entries(env).flatMap(([key, value]) => (value === null ? [] : [[key, value]])));
