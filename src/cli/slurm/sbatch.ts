import { createReadStream, existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { ReceiptJson } from "../../api/answers.js";
import { refuse } from "../../client/errors.js";
import { jobContextOf } from "../../client/job-context.js";
import { waitForEnd } from "../../client/transport.js";
import { messageOf } from "../../common/problem.js";
import { MAX_SCRIPT_BYTES } from "../../common/slurm.js";
import { searchedFor } from "../../system/programs.js";
import { exitCodeFor } from "../exit-codes.js";
import { sayDaemonIsGone } from "../output/print.js";
import { type Call, printLines, type SlurmCommand, sayAs } from "./command.js";
import { type GivenOption, Options } from "./getopt.js";
import { checkOptions, helpOf, Notes, SBATCH, usagesOf } from "./job-options.js";
import { checkSize, readScript } from "./script.js";
import { fieldsFor } from "./submission.js";

/** `SBATCH_TIMELIMIT` stands for `--time`, and so on. They overrule a script's lines, and flags overrule them. */
const VARIABLES = {
  ACCOUNT: "account",
  ARRAY_INX: "array",
  CPUS_PER_GPU: "cpus-per-gpu",
  ERROR: "error",
  EXPORT: "export",
  GPUS: "gpus",
  GPUS_PER_NODE: "gpus-per-node",
  GPUS_PER_TASK: "gpus-per-task",
  GRES: "gres",
  JOB_NAME: "job-name",
  MEM_PER_CPU: "mem-per-cpu",
  MEM_PER_GPU: "mem-per-gpu",
  MEM_PER_NODE: "mem",
  NO_REQUEUE: "no-requeue",
  OPEN_MODE: "open-mode",
  OUTPUT: "output",
  REQUEUE: "requeue",
  SIGNAL: "signal",
  TIMELIMIT: "time",
};

const optionsOfEnvironment = (): GivenOption[] =>
  Object.entries(VARIABLES).flatMap(([suffix, name]) => {
    const value = process.env[`SBATCH_${suffix}`];
    return value ? { name, value, place: `SBATCH_${suffix}` } : [];
  });

/** Reads a pipe too, as in `sbatch <(…)`, and stops once there is too much. */
async function bytesOf(path: string | undefined): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of path === undefined ? process.stdin : createReadStream(path)) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MAX_SCRIPT_BYTES) break;
    }
  } catch (error) {
    refuse(`Unable to open file ${path}: ${messageOf(error)}.`, "Check its path.");
  }
  return Buffer.concat(chunks);
}

/** What runs: a script that is named or on the standard input, or the command of `--wrap`. */
async function batchOf({ options, operands: [name, ...args] }: Call) {
  if (name === ":") refuse("A heterogeneous job cannot run here.", "Submit each part as a job of its own.");
  const wrap = options.text("wrap");
  if (wrap !== undefined) {
    if (name !== undefined)
      refuse("--wrap cannot be used together with a script.", "Put its whole command in quotes.");
    return { command: ["/bin/sh", "-c", wrap], defaultName: "wrap" };
  }
  const path = name && ([name, ...searchedFor(name)].find(existsSync) ?? name);
  const [bytes, label] = [await bytesOf(path), name ?? "The standard input"];
  checkSize(label, bytes);
  const script = readScript(label, bytes);
  if (script.content.toString("latin1", 0, 2) !== "#!")
    refuse(`${label} does not look like a batch script.`, "Begin it with a line such as #!/bin/bash.");
  return {
    command: [path ? resolve(path) : "sbatch", ...args],
    defaultName: basename(name ?? "sbatch"),
    script,
  };
}

async function run(call: Call): Promise<number> {
  const { to } = call;
  const { command, defaultName, script } = await batchOf(call);
  const options = new Options([...(script?.options ?? []), ...optionsOfEnvironment(), ...call.options.given]);
  const notes = new Notes();
  checkOptions(options, SBATCH, notes);
  if (script?.note) notes.add(script.note);
  const fields = await fieldsFor(to, { options, flags: jobContextOf(to, {}), defaultName, notes });
  const { ids, notice } = await to.post<ReceiptJson>("/workloads", {
    kind: "job",
    command,
    output: fields.array === undefined ? "slurm-%j.out" : "slurm-%A_%a.out",
    ...fields,
    script: script && { content: script.content.toString("base64"), argument: 0 },
  });
  if (notice) notes.add(notice);
  if (!options.has("quiet")) sayAs("sbatch", notes.text);
  if (options.has("parsable")) printLines([`${ids[0]}`]);
  else if (!options.has("quiet")) printLines([`Submitted batch job ${ids[0]}`]);

  let highest = 0;
  for (const id of options.has("wait") ? ids : [])
    highest = Math.max(highest, exitCodeFor(await waitForEnd(to, id, sayDaemonIsGone)));
  return highest;
}

export const sbatch: SlurmCommand = {
  operands: "[SCRIPT [ARGUMENT...]]",
  hasCommand: true,
  usages: usagesOf(SBATCH),
  help: helpOf(SBATCH),
  run,
};
