/** How a job or a session is to be started: its command, and what its lease adds to its environment. */
import type { Holder } from "../core/workload.js";
import { jupyterCommand, jupyterElsewhere, type Notebook, newNotebook } from "../engines/jupyter.js";
import type { Variables } from "../hardware/vendor.js";
import type { Details } from "../store/records.js";
import { TOKEN_VARIABLE } from "../system/wrapper.js";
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
  variables: Variables;
  present: number[];
  /** It runs in a container or as another user, so our own files say nothing of what it has. */
  isElsewhere: boolean;
  /** Where a server of its has to listen. */
  host: string;
  takePort(): Promise<number>;
}

export async function planOf(
  { kind, task, lease }: Holder,
  { env: own, argv, engine }: Details,
  { variables, present, isElsewhere, host, takePort }: Setting,
): Promise<TaskPlan> {
  const env: Variables = { ...variables, [TOKEN_VARIABLE]: lease.token };
  if (kind === "job") {
    env.HOTDESK_ARRAY_INDEX = task?.array ? `${task.array.index}` : undefined;
    if (own.PYTHONUNBUFFERED === undefined) env.PYTHONUNBUFFERED = "1";
    // Two torchrun jobs would otherwise both take port 29500.
    if (lease.devices.length > 0 && own.MASTER_PORT === undefined) env.MASTER_PORT = `${await takePort()}`;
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
    env: Object.fromEntries(
      Object.entries({ ...env, ...command.env }).map(([key, value]) => [key, value ?? null]),
    ),
    notebook,
    present,
    // An interactive shell ignores SIGTERM, and leaves when it is hung up on.
    signals:
      kind === "session" && task?.start === "client" && !notebook ? ["SIGTERM", "SIGHUP"] : ["SIGTERM"],
  };
}
