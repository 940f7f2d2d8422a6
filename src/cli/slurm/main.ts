/** Runs one of Slurm's commands. Its errors begin as Slurm's do, and go to stderr. */

import { HotdeskError, refuse } from "../../client/errors.js";
import { FOLDER_IS_GONE } from "../../client/job-context.js";
import { Transport } from "../../client/transport.js";
import { messageOf } from "../../common/problem.js";
import { invalidArguments } from "../../system/utf8.js";
import { FAILED, OK } from "../exit-codes.js";
import { printLines, type SlurmCommand, sayAs } from "./command.js";
import { Options, parseOptions, quoted } from "./getopt.js";
import type { SlurmCommandName } from "./names.js";

/** Tools read the number to learn which flags there are, so it is that of the Slurm whose flags these are. */
const VERSION = "slurm-hotdesk 22.05.0";

const COMMANDS: Record<SlurmCommandName, () => Promise<SlurmCommand>> = {
  sbatch: async () => (await import("./sbatch.js")).sbatch,
  srun: async () => (await import("./srun.js")).srun,
  squeue: async () => (await import("./squeue.js")).squeue,
  scancel: async () => (await import("./scancel.js")).scancel,
  sacct: async () => (await import("./sacct.js")).sacct,
  sinfo: async () => (await import("./sinfo.js")).sinfo,
  scontrol: async () => (await import("./scontrol.js")).scontrol,
};

// A job's warning is often SIGUSR1, which would otherwise open Node's debugger to every user of the machine.
process.on("SIGUSR1", () => undefined);

function helpOf(name: string, { operands, usages, help = { Options: usages } }: SlurmCommand): string[] {
  const sections = Object.entries(help).flatMap(([heading, some]) => [
    "",
    `${heading}:`,
    ...(`${some.join(", ")},`.match(/\S.{0,100},/g) ?? []).map((line) => `  ${line}`),
  ]);
  return [
    `Usage: ${name} [OPTION...] ${operands}`,
    `This is hotdesk's ${name}. Its options mean what they do in Slurm. See docs/slurm.md in hotdesk's manual.`,
    ...sections.map((line, nth) => (sections[nth + 1] ? line : line.replace(/,$/, ""))),
  ];
}

async function run(name: SlurmCommandName, args: string[]): Promise<number | undefined> {
  const command = await COMMANDS[name]();
  const known = [...command.usages, "-V --version", "-h --help --usage"];
  const parsed = parseOptions(
    name,
    known,
    args.map((text) => ({ text })),
    command.hasCommand,
  );
  const options = new Options(parsed.given);
  const call = { to: Transport.to(), options, operands: parsed.operands.map(({ text }) => text) };
  const isQuestion = options.has("help", "version");

  // The installed srun sets this within a lease, and runs what is printed. It calls again if that is nothing.
  const stepPid = name === "srun" && process.env.HOTDESK_STEP_PID;
  if (stepPid && isQuestion) return OK;
  if (stepPid) {
    process.stdout.write(await (await import("./step.js")).planStep(call, Number(stepPid), args.length));
    return OK;
  }
  if (isQuestion) return printLines(options.has("help") ? helpOf(name, command) : [VERSION]);
  if (name === "srun" && process.env.HOTDESK_ATTEMPT)
    refuse(
      "Within a job, only the installed srun starts a step.",
      "Install it with `hotdesk slurm install DIR`.",
    );
  const [invalid] = invalidArguments();
  if (invalid !== undefined)
    refuse(`The argument ${quoted(invalid)} is not valid UTF-8.`, "Convert it with iconv.");
  return command.run(call);
}

/** Resolves to the exit code. */
export async function runSlurmCommand(name: SlurmCommandName, args: string[]): Promise<number> {
  try {
    return (await run(name, args)) ?? OK;
  } catch (error) {
    const isFolderGone = (error as NodeJS.ErrnoException).syscall === "uv_cwd";
    const problem = isFolderGone ? FOLDER_IS_GONE : error instanceof HotdeskError && error.detail;
    sayAs(name, `error: ${problem ? `${problem.message} ${problem.hint}` : messageOf(error)}`);
    return FAILED;
  }
}
