/** srun within a lease, where it starts a step: one or more tasks, with their variables and files. */

import { mkdirSync } from "node:fs";
import { hostname } from "node:os";
import { dirname, resolve } from "node:path";
import { refuse } from "../../client/errors.js";
import { CLUSTER, FILE_PATTERN, patternText } from "../../common/slurm.js";
import { recordedIn, withDefaults } from "../../daemon/launch/default-variables.js";
import { findProgram, isExecutable } from "../../system/programs.js";
import { ownUser } from "../../system/user.js";
import { type Call, sayAs } from "./command.js";
import { parseExport } from "./export.js";
import type { Variables } from "./fields.js";
import { refuseOption } from "./getopt.js";
import { checkOptions, Notes, SRUN } from "./job-options.js";
import { layoutOf } from "./size.js";
import { nextStepId } from "./step-counter.js";
import { type StepTask, scriptOf } from "./step-script.js";
import { cardCountOf, cardsOfTask, takeShare } from "./step-share.js";
import { outputFileOf, parseOpenMode } from "./submission.js";
import { parsePositive } from "./units.js";

/** A step has its job's, and none of its own. */
const JOB_TERMS = ["time", "begin", "hold", "nice", "dependency", "signal", "account"];

export function checkStep({ options, operands }: Call): void {
  if (operands.length === 0) refuse("There is no command to run.", "Write it like srun python train.py.");
  if (operands.includes(":"))
    refuse("A heterogeneous job cannot run here.", "Run each part with its own srun.");
  const job = options.last("jobid");
  if (job && job.value !== process.env.SLURM_JOB_ID)
    refuseOption(job, "names another job.", `Use \`hotdesk exec ${job.value}\` for a command in its lease.`);
}

/** As in Slurm, a program that is not on the PATH may be in the working folder. */
export const isOnlyInFolder = (program: string, folder: string): boolean =>
  !findProgram(program, undefined, folder) && isExecutable(resolve(folder, program));

const ranksOf = (tasks: number): number[] => Array.from({ length: tasks }, (_, rank) => rank);

export const stepVariables = (id: number, tasks: number): Variables => ({
  SLURM_STEP_ID: id,
  SLURM_STEPID: id,
  SLURM_NTASKS: tasks,
  SLURM_NPROCS: tasks,
  SLURM_TASKS_PER_NODE: tasks,
  SLURM_STEP_NUM_TASKS: tasks,
  SLURM_STEP_TASKS_PER_NODE: tasks,
  SLURM_STEP_NUM_NODES: 1,
  SLURM_STEP_NODELIST: hostname(),
  SLURM_GTIDS: ranksOf(tasks).join(","),
  SLURM_LAUNCH_NODE_IPADDR: "127.0.0.1",
});

/** A job that was not submitted as Slurm's has none of these, and a step is expected to. */
function jobVariables(env: NodeJS.ProcessEnv): Variables {
  if (env.SLURM_JOB_ID !== undefined) return {};
  const [id, node] = [env.HOTDESK_ID, hostname()];
  const place = { SLURM_JOB_NODELIST: node, SLURM_NODELIST: node, SLURM_NNODES: 1, SLURM_JOB_NUM_NODES: 1 };
  return { SLURM_CLUSTER_NAME: CLUSTER, SLURM_JOB_ID: id, SLURM_JOBID: id, SLURM_NODEID: 0, ...place };
}

/** Changes what hotdesk set for the job. It stays listed as a default, or each job that the step submits would keep its port. */
function stepDefaults(env: NodeJS.ProcessEnv, changes: Variables): Variables {
  const defaults = [...recordedIn(env)].map(([name, value]) => [name, `${changes[name] ?? value}`]);
  return withDefaults(env, Object.fromEntries(defaults));
}

/** Fills in a pattern such as `%j-%2t.out` from a task's variables. */
export function fileNameOf(pattern: string, env: Variables): string {
  const values = {
    job: env.SLURM_JOB_ID,
    array: env.SLURM_ARRAY_JOB_ID,
    index: env.SLURM_ARRAY_TASK_ID,
    step: env.SLURM_STEP_ID,
    task: env.SLURM_PROCID,
    node: hostname(),
    user: ownUser().name,
    name: env.SLURM_JOB_NAME ?? "srun",
  };
  return pattern.replaceAll(FILE_PATTERN, (_, width, letter) => patternText(width, letter, values));
}

/** How many cards a step takes for itself, and how many are for each task. Its job's --gpus-per-task holds for it too. */
function gpusOf({ gpus, gpusPerTask, tasks: statedTasks }: ReturnType<typeof layoutOf>, tasks: number) {
  if (gpusPerTask !== undefined) return { total: (gpus ?? 0) * (statedTasks ? 1 : tasks), each: gpusPerTask };
  const each = Number(process.env.SLURM_GPUS_PER_TASK) || 0;
  if (gpus !== undefined) return { total: gpus, each: gpus > each * tasks ? 0 : each };
  // A step that has every card of its job does not wait for a small one beside it, such as a monitor.
  return { total: each * tasks < cardCountOf(process.env) ? each * tasks : 0, each };
}

/** Resolves to the shell code that runs the step. `pid` is the shell that will, and whose arguments are srun's. */
export async function planStep(call: Call, pid: number, argumentCount: number): Promise<string> {
  const { to, options, operands } = call;
  const { env } = process;
  const notes = new Notes();
  checkOptions(options, SRUN, notes);
  checkStep(call);
  const terms = JOB_TERMS.filter((name) => options.has(name)).map((name) => `--${name}`);
  if (terms.length > 0) notes.add(`A step uses the settings of its job, and ignores ${terms.join(", ")}.`);
  const layout = layoutOf(options, notes);
  const tasks = options.has("pty") ? 1 : (layout.tasks ?? (Number(env.SLURM_NTASKS) || 1));
  const cpusPerTask = options.read("cpus-per-task", parsePositive);
  const exported = options.read("export", parseExport);
  if (exported?.isAll === false)
    notes.add("A step keeps its job's variables, and --export only adds to them.");
  const appends = options.read("open-mode", parseOpenMode) ?? env.SLURM_OPEN_MODE === "a";
  const folder = resolve(options.text("chdir") ?? ".");
  if (!options.has("quiet")) sayAs("srun", notes.text);

  const isExact = options.has("exclusive", "exact");
  const gpus = gpusOf(layout, tasks);
  const cpus = isExact ? tasks * (cpusPerTask ?? (Number(env.SLURM_CPUS_PER_TASK) || 1)) : 0;
  const share = options.has("overlap") ? {} : await takeShare(to, pid, { gpus: gpus.total, cpus });
  const variables: Variables = {
    ...jobVariables(env),
    ...stepVariables(nextStepId(), tasks),
    ...(cpusPerTask && { SLURM_CPUS_PER_TASK: cpusPerTask }),
    ...stepDefaults(env, { ...share, OMP_NUM_THREADS: cpusPerTask }),
    ...share,
    ...exported?.named,
  };

  const isBound = !/none$/.test(options.text("gpu-bind") ?? env.SLURM_GPU_BIND ?? "");
  const gpusPerTask = isBound ? gpus.each : 0;
  const taskOf = (rank: number): StepTask => {
    const cards = gpusPerTask && cardsOfTask({ ...env, ...variables }, rank, gpusPerTask);
    const own = { SLURM_PROCID: rank, SLURM_LOCALID: rank, ...(cards || {}) };
    const [input, output, error] = (["input", "output", "error"] as const).map((name) => {
      const pattern = outputFileOf(options, name);
      if (pattern === undefined || /^all$/i.test(pattern)) return undefined;
      const path = resolve(folder, fileNameOf(pattern, { ...env, ...variables, ...own }));
      if (name !== "input") mkdirSync(dirname(path), { recursive: true });
      return path;
    });
    return { variables: own, input, output, error: error ?? output };
  };
  return scriptOf({
    optionCount: argumentCount - operands.length,
    folder: options.has("chdir") ? folder : undefined,
    isProgramInFolder: isOnlyInFolder(operands[0] ?? "", folder),
    variables,
    tasks: ranksOf(tasks).map(taskOf),
    appends,
    endsOnFailure: (options.text("kill-on-bad-exit") ?? env.SLURM_KILL_BAD_EXIT ?? "0") !== "0",
  });
}
