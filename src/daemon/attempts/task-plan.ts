/** How a job or a session is to be started: its command, and what its lease adds to its environment. */

import type { Holder } from "../../core/index.js";

import { jupyterCommand, jupyterElsewhere, type Notebook, newNotebook } from "../../engines/jupyter.js";
import type { EnvChanges } from "../../hardware/vendor.js";
import { keepingOwnVulkanDevices } from "../../hardware/vulkan.js";
import type { Details } from "../../store/records.js";
import { NESTED_VARIABLE, TOKEN_VARIABLE } from "../../system/wrapper.js";
import { leaseDefaults, rendezvousPorts, usersOwn, withDefaults } from "../launch/default-variables.js";
import type { Given } from "../launch/environment.js";
import type { Teardown } from "./teardown.js";

export interface TaskPlan extends Teardown {
  argv: string[];
  /** What is added to the submitter's environment, or with `null` taken out of it. */
  env: Record<string, string | null>;
  notebook: Notebook | null;
  /** The processes that were on a reservation's cards before it was granted. They are not its own. */
  present: number[];
}

export const PLAIN_PLAN: TaskPlan = {
  ...{ argv: [], env: {}, notebook: null, present: [] },
  ...{ stop: null, address: null, signals: ["SIGTERM"] },
};

interface Setting {
  given: Given;
  present: number[];
  /** What shows a session's warnings in its notebooks. */
  warningVariables: EnvChanges;
  /** It runs in a container or as another user, so our own files say nothing of what it has. */
  isElsewhere: boolean;
  /** Where a server of its has to listen. */
  host: string;
  takePort(): Promise<number>;
}

export async function planOf(
  { kind, task, lease }: Holder,
  { env: submitted, argv, engine }: Details,
  { given, present, warningVariables, isElsewhere, host, takePort }: Setting,
): Promise<TaskPlan> {
  const own = usersOwn(submitted);
  const env: EnvChanges = {
    ...keepingOwnVulkanDevices(given.variables, submitted),
    [TOKEN_VARIABLE]: lease.token,
  };
  // A reservation's variables are added to environments that we have not seen.
  if (kind === "reservation") {
    Object.assign(env, given.defaults);
  } else {
    const ports = await rendezvousPorts(own, kind === "job" && lease.devices.length > 0, takePort);
    Object.assign(env, withDefaults(submitted, { ...leaseDefaults(given, own), ...ports }));
    Object.assign(env, { [NESTED_VARIABLE]: undefined }, warningVariables);
  }
  if (kind === "job") {
    env.HOTDESK_ARRAY_INDEX = task?.array ? `${task.array.index}` : undefined;
    if (own.PYTHONUNBUFFERED === undefined) env.PYTHONUNBUFFERED = "1";
  }
  const notebook = engine === "jupyter" ? newNotebook(await takePort()) : null;
  const command = !notebook
    ? { argv, env: {} }
    : isElsewhere
      ? jupyterElsewhere(notebook, host, argv)
      : jupyterCommand(notebook, own.PATH, argv);
  return {
    ...PLAIN_PLAN,
    argv: command.argv,
    env: asChanges({ ...env, ...command.env }),
    notebook,
    present,
    // An interactive shell ignores SIGTERM, and leaves when it is hung up on.
    signals:
      kind === "session" && task?.start === "client" && !notebook ? ["SIGTERM", "SIGHUP"] : ["SIGTERM"],
  };
}

export const asChanges = (variables: EnvChanges): TaskPlan["env"] =>
  Object.fromEntries(Object.entries(variables).map(([key, value]) => [key, value ?? null]));
