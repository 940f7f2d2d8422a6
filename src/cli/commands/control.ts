/** Commands that load, stop and change what a running daemon holds. */
import type { Command } from "commander";
import type { StatusJson, WorkloadJson } from "../../api/answers.js";
import { connect } from "../../client/client.js";
import { throughRestarts, workloadPath } from "../../client/transport.js";
import { plural } from "../../common/format.js";
import { parseLimit } from "../../config/units.js";
import type { OnConflict } from "../../core/index.js";
import { FAILED } from "../exit-codes.js";
import { joinPresent, note, print, say, sayDaemonIsGone } from "../output/print.js";
import { renderStatus } from "../output/status.js";
import { withConsent } from "../requests/consent.js";
import { checked, daemon, type JsonFlag, listOf, reportingCommands, selectorOf } from "./options.js";
import { withConflict } from "./task-options.js";
import { addUpdateCommand } from "./update.js";

async function load(
  model: string,
  options: JsonFlag & { onConflict: OnConflict; yes?: boolean },
): Promise<void> {
  const onProgress = ({ phase, message }: { phase: string; message: string }) => {
    // An error gets only its first sentence, as it is printed in full afterwards.
    const text = phase === "error" ? `${message.split(/\.\s/)[0]?.replace(/\.$/, "")}.` : message;
    note(`${phase.padEnd(9)}  ${text}`);
  };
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
  const stopped = await daemon().post<{ ids: string[] }>("/stop", { ids, ...filters });
  const count = stopped.ids.length;
  const single =
    ids.length === 1 && count <= 2 && (count > 0 ? `${ids[0]} is gone.` : `${ids[0]} was not running.`);
  print({ json }, stopped, () => single || `${plural(count, "workload")} stopped.`);
}

function describeParked({ id, kind, name }: WorkloadJson): string {
  const clocks = kind === "session" ? " The session can still lapse while it is parked." : "";
  return `${name} is off its GPU. It stays parked until \`hotdesk unpark ${id}\`.${clocks}`;
}

/** Follows a task until it runs again. A model is woken as by `load`. */
async function unpark(id: string, { json = false, detach = false }: JsonFlag & { detach?: boolean }) {
  let workload = await connect().unpark(id);
  if (!detach && workload.kind === "model") {
    const parkedId = workload.id;
    workload = await connect().load(workload.name, { on_conflict: "wait" });
    if (workload.id !== parkedId) note(`${workload.name} could not be restored, so it was loaded again.`);
  }
  const follow = async () => {
    for await (const { data } of await daemon().watch(workload.id)) {
      workload = data;
      if (data.state !== "parked" || data.awaits_unpark) return;
      note(data.message);
    }
  };
  while (!detach && workload.state === "parked" && !workload.awaits_unpark)
    await throughRestarts(follow, sayDaemonIsGone);
  print({ json }, workload, ({ name, state, message }) =>
    state === "running" ? `${name} is running.` : message,
  );
  if (!detach && workload.state !== "running" && workload.reason !== "completed") process.exitCode = FAILED;
}

/** Each message says why that work was not parked. */
function leftOnPausedCards(status: StatusJson): string {
  const isPaused = (uuid: string) => status.pauses.some(({ device }) => device === null || device === uuid);
  const left = status.workloads.filter(({ state, gpus }) => state === "running" && gpus.some(isPaused));
  const lines = left.map(({ message }) => `\n  ${message}`).join("");
  return lines && `Still on a paused GPU:${lines}`;
}

async function pause(argv: string[], { json = false, ...terms }: JsonFlag, command: Command): Promise<void> {
  if (argv.length === 0) {
    const status = await daemon().post<StatusJson>("/pause", terms);
    return print({ json }, status, () =>
      joinPresent("\n\n", [renderStatus(status), leftOnPausedCards(status)]),
    );
  }
  if (!process.argv.includes("--"))
    command.error("error: put -- before a command, or give a duration with --for");
  const { runPaused } = await import("../foreground/paused-command.js");
  process.exitCode = await runPaused(daemon(), argv, terms, (status) => {
    const left = leftOnPausedCards(status);
    if (left) say(left);
  });
}

export function addControlCommands(program: Command): void {
  const add = reportingCommands(program);
  const withDevice = (command: Command) =>
    command.option("--device <selector>", "only these GPUs, by index, UUID or name", listOf(selectorOf));
  const postAndShow =
    (path: string, render: (status: StatusJson) => string) =>
    async ({ json = false, ...body }: JsonFlag) =>
      print({ json }, await daemon().post<StatusJson>(path, body), render);

  const loadExamples = ["load chat", "load big --on-conflict replace"];
  withConflict(add("load <model>", "load a model now, and show its progress", loadExamples), "fail").action(
    load,
  );

  add("stop [id...]", "stop or cancel a job or session, unload a model, or release a reservation", [
    "stop chat",
    "stop 12 14",
    "stop --project vision --queued",
  ])
    .option("--project <name>", "stop the workloads of this project")
    .option("--owner <user>", "stop the workloads of this user (default: you)")
    .option("--queued", "cancel only workloads that are still queued")
    .option("--now", "do not wait for a model to finish its current requests")
    .action(stop);

  add("extend <id>", "give a session or reservation more time, or extend a job's time limit", [
    "extend 14",
    "extend 14 1h",
  ])
    .argument("[duration]", "the time to add; without it, only the idle timer is reset", checked(parseLimit))
    .action(async (id: string, by: string | undefined, options: JsonFlag) => {
      const workload = await daemon().post<WorkloadJson>(workloadPath(id, "/extend"), { by });
      print(options, workload, ({ message }) => message);
    });

  add("park <id>", "suspend a running workload and move its GPU memory to host memory, until you unpark it", [
    "park 15",
  ]).action(async (id: string, options: JsonFlag) =>
    print(options, await connect().park(id), describeParked),
  );

  add("unpark <id>", "move a parked workload back to its GPU, and wait until it runs", ["unpark 15"])
    .option("--detach", "return at once, without waiting for the workload to run")
    .action(unpark);

  addUpdateCommand(program);

  const pauseExamples = ["pause --for 2h", "pause --device 0", "pause -- ./game"];
  withDevice(
    add(
      "pause",
      "free the GPUs for other use, such as a game: unload models, park what may be parked, and start nothing new",
      pauseExamples,
    ),
  )
    .argument("[command...]", "a command, after --: pause while it runs, and exit with its exit code")
    .option("--for <duration>", "resume automatically after this long", checked(parseLimit))
    .action(pause);

  withDevice(
    add("resume", "end a pause, so that hotdesk uses the GPUs again", ["resume", "resume --device 0"]),
  ).action(postAndShow("/resume", renderStatus));
}
