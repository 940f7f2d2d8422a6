/** Commands that load, stop and change what a running daemon holds. */
import { type Command, Option } from "commander";
import type { StatusJson, WorkloadJson } from "../../api/answers.js";
import { connect } from "../../client/client.js";
import { workloadPath } from "../../client/transport.js";
import { plural } from "../../common/format.js";
import { parseLimit } from "../../config/units.js";
import type { OnConflict } from "../../core/index.js";
import { note, print } from "../output/print.js";
import { renderStatus } from "../output/status.js";
import { withConsent } from "../requests/consent.js";
import { daemon, type JsonFlag, listOf, reportingCommands, selectorOf } from "./options.js";
import { checked, priorityOf, withConflict } from "./task-options.js";

async function load(
  model: string,
  options: JsonFlag & { onConflict: OnConflict; yes?: boolean },
): Promise<void> {
  const onProgress = ({ phase, message }: { phase: string; message: string }) =>
    // The error that follows says it in full.
    note(
      `${phase.padEnd(9)}  ${phase === "error" ? `${message.split(/\.\s/)[0]?.replace(/\.$/, "")}.` : message}`,
    );
  const workload = await withConsent(options, (consent) =>
    connect().load(model, { on_conflict: options.onConflict, ...consent, onProgress }),
  );
  print(options, workload, ({ name, id }) => `${name} is loaded (${id}).`);
}

async function stop(
  ids: string[],
  { json = false, ...filters }: JsonFlag & { project?: string; owner?: string; queued?: boolean },
  command: Command,
): Promise<void> {
  if (ids.length === 0 && (filters.project ?? filters.owner) === undefined && !filters.queued)
    command.error("error: give an ID, --project, --owner or --queued");
  const stopped = await daemon().ask<{ ids: string[] }>("POST", "/stop", { ids, ...filters });
  const count = stopped.ids.length;
  const single =
    ids.length === 1 && count <= 2 && (count > 0 ? `${ids[0]} is gone.` : `${ids[0]} was not running.`);
  print({ json }, stopped, () => single || `${plural(count, "workload")} stopped.`);
}

export function addControlCommands(program: Command): void {
  const add = reportingCommands(program);
  const device = () =>
    new Option("--device <selector>", "only these GPUs: by index, UUID or name").argParser(
      listOf(selectorOf),
    );

  withConflict(
    add("load <model>", "load a model now, and show the progress", [
      "load chat",
      "load big --on-conflict replace",
    ]),
    "fail",
  ).action(load);

  add("stop [id...]", "stop, cancel, unload or release, and return when it is gone", [
    "stop chat",
    "stop 12 14",
    "stop --project vision --queued",
  ])
    .option("--project <name>", "all of this project's")
    .option("--owner <user>", "all of this user's (default: yours)")
    .option("--queued", "only what has not started")
    .option("--now", "do not wait for a model's requests in flight")
    .action(stop);

  add("extend <id>", "keep a lease, as far as its lifetime allows, or move a job's time limit", [
    "extend 14",
    "extend 14 1h",
  ])
    .argument("[duration]", "by how much; without it, it counts as activity", checked(parseLimit))
    .action(async (id: string, by: string | undefined, options: JsonFlag) =>
      print(
        options,
        await daemon().ask<WorkloadJson>("POST", workloadPath(id, "/extend"), { by }),
        ({ message }) => message,
      ),
    );

  add("update <id>", "change a workload's priority", ["update 15 --priority 10"])
    .requiredOption("--priority <n>", "higher goes first", priorityOf)
    .action(async (id: string, options: JsonFlag & { priority: number }) => {
      const workload = await daemon().ask<WorkloadJson>("PATCH", workloadPath(id), {
        priority: options.priority,
      });
      print(options, workload, ({ name, priority }) => `${name} has priority ${priority}.`);
    });

  add("pause", "unload the models and grant nothing, for a game or maintenance", [
    "pause --for 2h",
    "pause --device 0",
  ])
    .addOption(device())
    .option("--for <duration>", "resume by itself after this long", checked(parseLimit))
    .action(async (options: JsonFlag & { device?: string[]; for?: string }) =>
      print(
        options,
        await daemon().ask<StatusJson>("POST", "/pause", { device: options.device, for: options.for }),
        renderStatus,
      ),
    );

  add("resume", "end a pause", ["resume", "resume --device 0"])
    .addOption(device())
    .action(async (options: JsonFlag & { device?: string[] }) =>
      print(
        options,
        await daemon().ask<StatusJson>("POST", "/resume", { device: options.device }),
        renderStatus,
      ),
    );
}
