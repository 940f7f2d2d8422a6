/** Works out a job's tasks, cards, CPUs and memory from Slurm's many ways to state them. */

import type { StatusJson } from "../../api/answers.js";
import type { Transport } from "../../client/transport.js";
import { plural } from "../../common/format.js";
import { parseSize, UnitError } from "../../config/units.js";
import type { JobFields, Variables } from "./fields.js";
import { type GivenOption, type Options, parsedValue, quoted, refuseOption } from "./getopt.js";
import type { Notes } from "./job-options.js";
import { parseMemory, parsePositive } from "./units.js";

const MAX_TASKS = 512;

interface Gpus {
  count: number;
  type: string | undefined;
}

/** `2`, `a100:2`, or a type alone for one card. */
function parseGpus(text: string): Gpus {
  const [found, type, count = 1] = text.match(/^(?:([\w.-]+):)?(\d{1,4})$/) ?? text.match(/^(\w+)$/) ?? [];
  if (found) return { count: Number(count), type };
  throw new UnitError(`${quoted(text)} is not a number of GPUs of one type. Write it like 2 or a100:2.`);
}

function gpusOfGres(option: GivenOption, notes: Notes): Gpus | undefined {
  if (/^none$/i.test(option.value)) return { count: 0, type: undefined };
  const [found, second] = option.value.split(",").flatMap((item) => {
    const [, name = item, amount = "1"] = item.match(/^(?:gres[:/])?([^:]*)(?::(.*))?$/s) ?? [];
    if (/^(shard|mps)$/i.test(name))
      refuseOption(option, "asks for part of a GPU.", "Use `hotdesk submit --vram 8G` for that.");
    if (/^gpus?$/i.test(name)) return parsedValue(option, () => parseGpus(amount));
    if (/^(\d|gpu(?!_?mem))/i.test(name))
      refuseOption(option, "names no resource.", "Write it like --gres=gpu:1.");
    notes.ignore(`--gres=${item}`);
    return [];
  });
  if (second) refuseOption(option, "asks for two types of GPU.", "Ask for one type, or for a number alone.");
  return found;
}

/** The cards and the tasks that the options state. Either may follow from the other. */
export function layoutOf(options: Options, notes: Notes) {
  const nodes = options.last("nodes");
  if (nodes && parsedValue(nodes, (text) => parsePositive(text.replace(/-\d+$/, ""))) > 1)
    refuseOption(nodes, "cannot be honoured, as a job runs on one machine.", "Ask for --nodes=1.");

  const stated = options.given.flatMap((option) => {
    if (option.name === "gres") return gpusOfGres(option, notes) ?? [];
    return /^gpus(-per-(node|socket))?$/.test(option.name) ? parsedValue(option, parseGpus) : [];
  });
  const total = stated.at(-1);
  const perTask = options.read("gpus-per-task", parseGpus);
  const perNode = options.read("ntasks-per-node", parsePositive);
  const perGpu = options.read("ntasks-per-gpu", parsePositive);
  const implied =
    total && (perGpu ? perGpu * total.count : perTask && Math.floor(total.count / perTask.count));
  const tasks =
    options.read("ntasks", parsePositive) ?? perNode ?? (Number.isFinite(implied) ? implied || 1 : undefined);
  const source = options.last("ntasks") ?? options.last("ntasks-per-node", "ntasks-per-gpu", "gpus-per-task");
  if (source && tasks && tasks > Math.min(perNode ?? Infinity, MAX_TASKS))
    refuseOption(
      source,
      `is more than the ${plural(Math.min(perNode ?? Infinity, MAX_TASKS), "task")} of one node, and a job runs on one machine.`,
      "Ask for fewer tasks.",
    );
  const ofTasks = perTask ? perTask.count * (tasks ?? 1) : perGpu && Math.ceil((tasks ?? 1) / perGpu);
  return {
    tasks,
    gpus: total?.count ?? ofTasks,
    gpuType: total?.type ?? perTask?.type,
    gpusPerTask: perTask?.count,
  };
}

const lettersOf = (name: string): string => name.toLowerCase().replaceAll(/[^a-z\d]/g, "");

/** The names of the cards of a type. A cluster's type that no card here has is ignored. */
function cardsOfType(type: string, { gpus }: StatusJson, notes: Notes): string[] | undefined {
  const names = gpus.map(({ name }) => name).filter((name) => lettersOf(name).includes(lettersOf(type)));
  if (names.length === 0) notes.add(`No GPU here is of the type ${type}, so any GPU will do.`);
  return names.length > 0 ? [...new Set(names)] : undefined;
}

/** `flags` are hotdesk's own, which win, also in what is counted for each CPU or card. */
export async function sizeOf(to: Transport, options: Options, flags: JobFields, notes: Notes) {
  const layout = layoutOf(options, notes);
  const { tasks = 1, gpuType } = layout;
  const exclusive = options.text("exclusive");
  if (exclusive) notes.ignore(`--exclusive=${exclusive}`);
  const status = () => to.get<StatusJson>("/status?max_queued=0");
  const whole = exclusive === "" ? await status() : undefined;

  const asked = whole?.gpus.length ?? layout.gpus;
  const flagsNameCard = flags.vram !== undefined || flags.device !== undefined;
  const gpus = flags.gpus ?? (flagsNameCard ? asked || undefined : asked);
  const cards = gpus ?? (flags.device?.length || Number(flagsNameCard));
  const isTyped = gpuType !== undefined && cards > 0 && !whole;
  const device = flags.device ?? (isTyped ? cardsOfType(gpuType, await status(), notes) : undefined);

  const perCpuOption = options.last("cpus-per-task", "cpus-per-gpu");
  const each = perCpuOption && parsedValue(perCpuOption, parsePositive);
  const isPerTask = perCpuOption?.name === "cpus-per-task";
  const counted = each ? each * (isPerTask ? tasks : cards) : layout.tasks;
  const statedCpus = Math.max(counted ?? 0, options.read("mincpus", parsePositive) ?? 0) || undefined;
  const cpus = flags.cpus ?? whole?.budget.cpus ?? statedCpus;
  const cpusPerTask = flags.cpus === undefined ? each : Math.max(1, Math.floor(flags.cpus / tasks));

  const memoryOption = options.last("mem", "mem-per-cpu", "mem-per-gpu");
  const eachMib = memoryOption && parsedValue(memoryOption, parseMemory);
  const times = { "mem-per-cpu": cpus || 1, "mem-per-gpu": cards }[memoryOption?.name ?? ""] ?? 1;
  const memoryMib = flags.memory === undefined ? Math.ceil((eachMib ?? 0) * times) : parseSize(flags.memory);
  const eachIf = (name: string) =>
    memoryOption?.name === name ? Math.floor(memoryMib / (times || 1)) : undefined;

  const variables: Variables = {
    SLURM_NTASKS: layout.tasks,
    SLURM_NPROCS: layout.tasks,
    SLURM_NTASKS_PER_NODE: options.has("ntasks-per-node") ? tasks : undefined,
    SLURM_NTASKS_PER_GPU: options.text("ntasks-per-gpu"),
    SLURM_TASKS_PER_NODE: tasks,
    SLURM_CPUS_PER_TASK: isPerTask ? cpusPerTask : undefined,
    SLURM_CPUS_PER_GPU: isPerTask ? undefined : each,
    SLURM_MEM_PER_CPU: eachIf("mem-per-cpu"),
    SLURM_MEM_PER_GPU: eachIf("mem-per-gpu"),
    SLURM_GPUS: options.has("gpus") ? cards : undefined,
    SLURM_GPUS_PER_NODE: options.has("gpus-per-node") ? cards : undefined,
    SLURM_GPUS_PER_TASK: layout.gpusPerTask,
    SLURM_GPU_BIND: options.text("gpu-bind"),
  };
  const memory = flags.memory ?? (memoryMib > 0 ? `${memoryMib}M` : undefined);
  return { fields: { gpus, device, cpus, memory } satisfies JobFields, variables };
}
