/** Commands that start jobs, sessions and reservations. */
import { type Command, Option } from "commander";
import type { DetailsJson, ReceiptJson } from "../../api/answers.js";
import { variablesOf } from "../../client/job-context.js";
import { type Transport, workloadPath } from "../../client/transport.js";
import { shellWord } from "../../common/format.js";
import { parseArray, parseCount, parseLimit } from "../../config/units.js";
import { NEVER_RAN } from "../exit-codes.js";
import { note, say } from "../output/print.js";
import {
  ANY_SHELL,
  commandFields,
  envOf,
  flagFields,
  foregroundFields,
  printReceipt,
  submit,
  submitEnsuringDaemon,
  submitFields,
} from "../requests/submit.js";
import { gridOf, paramOf, type SweepOptions } from "../requests/sweep.js";
import { addExecCommand } from "./exec.js";
import { checked, daemon, parsedBy, reportingCommands } from "./options.js";
import { addRerunCommand } from "./rerun.js";
import {
  fieldsOf,
  type TaskOptions,
  withArrayLimit,
  withClocks,
  withCommand,
  withJob,
  withQueue,
  withSize,
} from "./task-options.js";

const SIZE_FLAG = /^--(vram|gpus|memory|cpus)(=|$)/;

function checkCommand(given: string[], { image }: TaskOptions, command: Command): void {
  if (given.length === 0 && image === undefined) command.error("error: missing required argument 'command'");
  const late = process.argv.includes("--") ? undefined : given.find((word) => SIZE_FLAG.test(word));
  if (late)
    say(`${late} comes after the command, so ${given[0]} gets it. Put hotdesk's flags first, and then --.`);
}

function noteNoGpu({ gpus, vram, device }: TaskOptions, { workload }: ReceiptJson): void {
  if (gpus === undefined && vram === undefined && device === undefined)
    say(`${workload.name} sees no GPU. Add --vram or --gpus to give it one.`);
}

async function run(command: string[], options: TaskOptions, self: Command): Promise<void> {
  checkCommand(command, options, self);
  // Whatever goes wrong before the job has run is told apart from the job's own failure.
  process.exitCode = NEVER_RAN;
  const to = daemon();
  const fields = commandFields("job", command, options);
  (await import("../slurm/submit-script.js")).noteUnreadSbatchLines(command);
  if (options.host !== undefined) {
    const queued = await submit(to, fields, options);
    noteNoGpu(options, queued);
    process.exitCode = await (await import("../foreground/remote-run.js")).runRemotely(
      to,
      queued.workload.id,
    );
    return;
  }
  const receipt = await submitEnsuringDaemon(to, { ...fields, ...foregroundFields(options) }, options);
  if (receipt.within) {
    const { runNested } = await import("../foreground/nested-run.js");
    process.exitCode = await runNested(to, receipt.workload, command, envOf(options));
    return;
  }
  const { Foreground } = await import("../foreground/foreground.js");
  noteNoGpu(options, receipt);
  const mayRunAgain = Boolean(options.retries || options.preemptible);
  process.exitCode = await new Foreground(to, receipt.workload.id, envOf(options), mayRunAgain).run();
}

async function session(given: string[], options: TaskOptions, command: Command): Promise<void> {
  const isShell = given.length === 0 && !options.engine;
  if (isShell && options.detach)
    command.error("error: --detach needs a command or --engine, as a shell needs your terminal");
  const to = daemon();
  const shell = options.image === undefined ? [process.env.SHELL || "/bin/sh"] : ANY_SHELL;
  const fields = commandFields("session", isShell ? shell : given, options);
  const receipt = await submit(to, { ...fields, ...(!options.detach && foregroundFields(options)) }, options);
  const { id, name } = receipt.workload;
  const { Foreground, announceJupyter } = await import("../foreground/foreground.js");
  noteNoGpu(options, receipt);
  if (!options.detach) {
    say(`This is session ${id}. It lapses when it is idle${isShell ? ", and ends when you exit" : ""}.`);
    process.exitCode = await new Foreground(to, id, envOf(options), false).run();
    return;
  }
  if (!options.json) printReceipt(options, receipt);
  const link = options.engine ? await linkOf(to, id) : null;
  const show = () => to.get<DetailsJson>(workloadPath(id));
  if (link) await announceJupyter(link, async () => (await show()).state === "ended");
  const workload = await show();
  if (options.json) printReceipt(options, { ...receipt, workload });
  else if (workload.state === "queued" && workload.blocked_by.length > 0) say(workload.message);
  if (options.engine && workload.state === "ended") {
    say(`${workload.message} See \`hotdesk logs ${id}\` for the output of ${name}.`);
    process.exitCode = 1;
  }
}

/** Waits for the session's lease, as there is no link before. */
async function linkOf(to: Transport, id: string): Promise<string | null> {
  for await (const { data } of await to.watch(id)) {
    if (data.state === "queued") say(data.message);
    else if (data.state !== "starting") break;
  }
  return (await to.get<DetailsJson>(workloadPath(id))).link;
}

async function reserve(options: TaskOptions): Promise<void> {
  const to = daemon();
  const receipt = await submit(to, { kind: "reservation" }, options);
  const env = variablesOf(await to.get(workloadPath(receipt.workload.id, "/launch")));
  const exports = Object.entries(env).map(([key, value]) => `${key}=${shellWord(value)}`);
  if (!options.json) note(`${receipt.workload.message} To use it:\n  export ${exports.join(" ")}`);
  printReceipt(options, receipt, { env });
}

async function submitJob(command: string[], flags: TaskOptions & SweepOptions, self: Command): Promise<void> {
  checkCommand(command, flags, self);
  const { param: _param, eachLine: _eachLine, sbatch, ...rest } = flags;
  const options = { ...rest, params: await gridOf(flags, flags.env) } as TaskOptions;
  const to = daemon();
  const own = { ...(await flagFields(to, options)), ...commandFields("job", command, options) };
  const fields = sbatch
    ? await (await import("../slurm/submit-script.js")).withSbatchLines(to, command, own, options.env)
    : own;
  const receipt = await submitFields(to, fields, options);
  // A batch script that asks for no GPU means it.
  if (!("script" in fields)) noteNoGpu(options, receipt);
  if (/^\d+$/.test(`${options.array}`))
    say(
      `--array ${options.array} is one job, with that index. For that many jobs, write 1-${options.array}.`,
    );
  if (Date.parse(`${options.at}`) < Date.now())
    say("Its --at time is in the past, so it starts as soon as its resources are free.");
  printReceipt(options, receipt);
}

export function addTaskCommands(program: Command): void {
  const add = reportingCommands(program);

  const runCommand = add(
    "run [command...]",
    "run a job in the foreground, as soon as its resources are free",
    [
      "run --vram 16G -- python train.py",
      "run --gpus 1 --image pytorch/pytorch -- python train.py",
      "run --gpus 2 --time 4h -- torchrun train.py",
    ],
  );
  withJob(runCommand).action(run);

  const submitCommand = add("submit [command...]", "queue a job to run in the background, and print its ID", [
    "submit --vram 8G --array 1-20%4 -- python sweep.py",
    "submit --vram 8G --param lr=0.1,0.01 --param net=a,b -- python train.py --lr {lr} --net {net}",
    "submit --time 4h -- ./slurm-script.sh",
    "submit --after 12 --needs chat -- python eval.py",
    "submit --host any --gpus 1 -- python train.py",
  ]);
  withArrayLimit(withJob(submitCommand))
    .option(
      "--array <range>",
      "queue one job for each index, set in HOTDESK_ARRAY_INDEX: 1-100, or 1-100%2 to run two at a time",
      checked(parseArray),
    )
    .option(
      "--param <name=values>",
      "queue one job for each value, which replaces {name} in the command; repeat the flag for a grid",
      paramOf,
    )
    .option(
      "--each-line <file>",
      "queue one job for each line of the file, which replaces {line} in the command; - reads stdin",
    )
    .option(
      "--output <file>",
      "also write the job's output to this file; %j is the job's ID, %a its array index, %x its name",
    )
    .option("--hold", "keep the job in the queue until `hotdesk update ID --release`")
    .option("--no-sbatch", "ignore the script's #SBATCH lines")
    .option(
      "--idempotency-key <key>",
      "make the submit safe to repeat: a second one with this key queues nothing, and prints the same ID",
    )
    .action(submitJob);

  const sessionCommand = add(
    "session [command...]",
    "start an interactive shell or server, which ends when it has been idle for too long",
    ["session --vram 8G", "session --gpus 1 --engine jupyter --detach"],
  );
  withClocks(withCommand(sessionCommand))
    .addOption(
      new Option("--engine <name>", "start this server in place of a shell, and print its link").choices([
        "jupyter",
      ]),
    )
    .option("--detach", "run the session in the background, and print its ID")
    .action(session);

  const reserveCommand = add(
    "reserve",
    "reserve GPU memory for programs that you start yourself, and print the reservation's ID",
    ["reserve --vram 10G --name demo --for 2h"],
  );
  withClocks(withQueue(reserveCommand, "fail"))
    .requiredOption(
      "--name <name>",
      "the reservation's name; reserving again with this name returns the same reservation",
    )
    .option(
      "--for <duration>",
      "end the reservation after this long, unless it is extended; --idle also applies",
      checked(parseLimit),
    )
    .action(reserve);

  const adoptExamples = ["adopt --pid 4242", "adopt --pid 4242 --vram 20G"];
  withSize(add("adopt", "track one of your running processes as a job, until it exits", adoptExamples))
    .requiredOption(
      "--pid <pid>",
      "the ID of the process; its child processes are included",
      parsedBy(parseCount),
    )
    .option("--name <name>", "a name to show in status, and to use in place of the ID")
    .action(async (options: TaskOptions) =>
      printReceipt(options, await daemon().post("/adopt", fieldsOf(options))),
    );
  addRerunCommand(program);
  addExecCommand(program);
}
