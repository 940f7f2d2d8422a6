/** Commands that look at, start and stop what a running daemon holds. */
import { once } from "node:events";
import { type Command, InvalidArgumentError, Option } from "commander";
import { Client } from "../client/client.js";
import { parseDuration } from "../config/units.js";
import { ON_CONFLICT, type OnConflict } from "../core/workload.js";
import { stateFolder } from "../system/home.js";
import { addCommand, type Json, listOf, parsedBy, withJson } from "./options.js";
import { note, print, tame } from "./output.js";
import { renderModels, renderStatus, renderWhy, renderWorkload } from "./render.js";

const client = () => new Client(stateFolder());

export function addLookingCommands(program: Command): void {
  const add = (usage: string, description: string, examples: string[]) =>
    withJson(addCommand(program, usage, description, examples));

  add("status", "show the ledger, and what runs and waits", ["status", "status --json"]).action(
    async (options: Json) => print(options, await client().status(), renderStatus),
  );
  add("models", "list the configured models", ["models"]).action(async (options: Json) =>
    print(options, await client().models(), renderModels),
  );
  add("show <id>", "show one workload, by its ID or a model's name", ["show chat", "show 12 --json"]).action(
    async (id: string, options: Json) => print(options, await client().show(id), renderWorkload),
  );
  add("why <id>", "say why a workload waits, or why it ended", ["why chat", "why 15"]).action(
    async (id: string, options: Json) => print(options, await client().why(id), renderWhy),
  );
  add("logs [id]", "print a model's output, or with no ID the daemon's log", ["logs chat -f", "logs | tail"])
    .option("-f, --follow", "keep printing what is added", false)
    .action(printLogs);
}

async function printLogs(
  id: string | undefined,
  { follow, json }: Json & { follow: boolean },
): Promise<void> {
  const decoder = new TextDecoder();
  for await (const chunk of client().logs(id, follow)) {
    const text = () => decoder.decode(chunk, { stream: true });
    const output = json
      ? `${JSON.stringify({ text: text() })}\n`
      : process.stdout.isTTY
        ? tame(text())
        : chunk;
    if (!process.stdout.write(output)) await once(process.stdout, "drain");
  }
}

export function addActingCommands(program: Command): void {
  const add = (usage: string, description: string, examples: string[]) =>
    withJson(addCommand(program, usage, description, examples));
  const onConflict = new Option("--on-conflict <choice>", "what to do if idle models cannot make room")
    .choices(ON_CONFLICT)
    .default("fail");
  const device = () =>
    new Option("--device <selector>", "only these GPUs: by index, UUID or name").argParser(
      listOf(selectorOf),
    );

  add("load <model>", "load a model now, and show the progress", [
    "load chat",
    "load big --on-conflict replace",
  ])
    .addOption(onConflict)
    .action(async (model: string, options: Json & { onConflict: OnConflict }) => {
      const workload = await client().load(model, options.onConflict, ({ phase, message }) => {
        // The error that follows says it in full.
        note(
          `${phase.padEnd(9)}  ${phase === "error" ? `${message.split(/\.\s/)[0]?.replace(/\.$/, "")}.` : message}`,
        );
      });
      print(options, workload, ({ name, id }) => `${name} is loaded (${id}).`);
    });

  add("stop <id...>", "unload or cancel, and return when it is gone", ["stop chat", "stop 12 14 --now"])
    .option("--now", "do not wait for requests in flight", false)
    .action(async (ids: string[], options: Json & { now: boolean }) => {
      // A typo in one ID stops nothing.
      for (const id of ids) await client().why(id);
      const results = await Promise.all(
        ids.map(async (id) => ({ id, ...(await client().stop(id, { now: options.now })) })),
      );
      const lines = results.flatMap(({ id, workloads }) =>
        workloads.length > 0
          ? workloads.map((workload) => `${workload.name} (${workload.id}) is gone.`)
          : `${id} was not running.`,
      );
      print(options, { workloads: results.flatMap(({ workloads }) => workloads) }, () => lines.join("\n"));
    });

  add("pause", "unload the models and grant nothing, for a game or maintenance", [
    "pause --for 2h",
    "pause --device 0",
  ])
    .addOption(device())
    .option("--for <duration>", "resume by itself after this long", parsedBy(parseDuration))
    .action(async (options: Json & { device?: string[]; for?: number }) => {
      const forMs = options.for ?? Infinity;
      const status = await client().pause({
        devices: options.device ?? [],
        ...(forMs < Infinity && { for_seconds: forMs / 1000 }),
      });
      print(options, status, renderStatus);
    });

  add("resume", "end a pause", ["resume", "resume --device 0"])
    .addOption(device())
    .action(async (options: Json & { device?: string[] }) =>
      print(options, await client().resume({ devices: options.device ?? [] }), renderStatus),
    );
}

function selectorOf(text: string): string {
  if (text === "") throw new InvalidArgumentError("Name a GPU by its index, its UUID or a part of its name.");
  return text;
}
