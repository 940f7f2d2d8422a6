import { type Command, Option } from "commander";
import type { WorkloadJson } from "../../api/answers.js";
import { workloadPath } from "../../client/transport.js";
import { formatDuration, formatList, plural } from "../../common/format.js";
import { print } from "../output/print.js";
import { describeClaim } from "../output/workloads.js";
import { arrayNamed, idsOf } from "../requests/names.js";
import { daemon, reportingCommands } from "./options.js";
import {
  fieldsOf,
  priorityOf,
  type TaskOptions,
  withArrayLimit,
  withNewTime,
  withResize,
} from "./task-options.js";

function describeUpdated(workload: WorkloadJson, options: TaskOptions): string {
  const { name, priority, claim, time_limit_seconds: seconds, array_limit: limit } = workload;
  const isResized = ["gpus", "vram", "device", "memory", "cpus"].some((flag) => flag in options);
  const clauses = [
    "priority" in options && `has priority ${priority}`,
    "hold" in options && (options.hold ? "is held" : "is released"),
    isResized && `claims ${describeClaim(claim)}`,
    "time" in options &&
      (seconds === null ? "has no time limit" : `has a time limit of ${formatDuration(seconds * 1000)}`),
    "arrayLimit" in options && `is in an array that runs ${limit ?? "any number"} at a time`,
  ];
  return `${name} ${formatList(clauses.filter((clause) => typeof clause === "string"))}.`;
}

async function update(names: string[], { release, ...flags }: TaskOptions, command: Command): Promise<void> {
  const options = { ...flags, ...(release === true && { hold: false }) };
  const fields = fieldsOf(options);
  if (Object.keys(fields).length === 0)
    command.error("error: say what to change, such as --hold, --priority, --vram or --time");
  const to = daemon();
  const words = names.flatMap((word) => word.split("\n"));
  const [first = ""] = words;
  if (words.length === 1 && (await arrayNamed(to, first)).length === 0) {
    const workload = await to.ask<WorkloadJson>("PATCH", workloadPath(first), fields);
    return print(options, workload, () => describeUpdated(workload, options));
  }
  const ids = await idsOf(to, words);
  const changed = await to.post<{ ids: string[] }>("/update", { ...fields, ids });
  const others = ids.length - changed.ids.length;
  const rest = others > 0 ? ` ${plural(others, "other job")} had already started or ended.` : "";
  print(options, changed, () => `${plural(changed.ids.length, "job")} updated.${rest}`);
}

export function addUpdateCommand(program: Command): void {
  const command = reportingCommands(program)(
    "update <id...>",
    "hold or release jobs or a named array, or change their size, time limit or priority",
    ["update 15 --priority 10", "update sweep --hold", "update sweep --release --vram 12G --array-limit 2"],
  );
  withArrayLimit(withNewTime(withResize(command)))
    .option("--priority <n>", "a new queue priority, from -1000 to 1000; higher goes first", priorityOf)
    .option("--hold", "keep the job in the queue until it is released")
    .addOption(new Option("--release", "let a held job start").conflicts("hold"))
    .action(update);
}
