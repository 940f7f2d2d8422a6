/** Commands that look at what a running daemon holds, and change nothing. */
import { once } from "node:events";
import { type Command, Option } from "commander";
import type { HistoryJson, HostsJson, ModelsJson, RequestLogJson } from "../../api/answers.js";
import type { ArrayReportJson } from "../../api/schemas/arrays.js";
import { connect } from "../../client/client.js";
import { readLog, startOfLastLines } from "../../client/read-log.js";
import { workloadPath } from "../../client/transport.js";
import { parseCount } from "../../config/units.js";
import { END_REASONS, KINDS } from "../../core/index.js";
import { renderArrayReport } from "../output/arrays.js";
import { renderHosts } from "../output/hosts.js";
import { print, printableLog, say } from "../output/print.js";
import { renderRequests } from "../output/requests.js";
import { renderHistory, renderModels, renderWhy, renderWorkload } from "../output/workloads.js";
import { representativeJob } from "../requests/names.js";
import { daemon, type JsonFlag, parsedBy, reportingCommands } from "./options.js";
import { printStatus, QUEUED_SHOWN } from "./status.js";
import { addUsageCommand } from "./usage.js";
import { wait } from "./wait.js";

/** Prints what `ask` says of one workload. For an array's name, it prints how that stands, and asks about one of its jobs. */
async function printAbout<T extends object>(
  idOrName: string,
  options: JsonFlag,
  ask: (id: string) => Promise<T>,
  render: (answer: T) => string,
): Promise<void> {
  const job = await representativeJob(daemon(), idOrName);
  const answer = await ask(job?.id ?? idOrName);
  if (!job) return print(options, answer, render);
  const array = await daemon().get<ArrayReportJson>(workloadPath(job.id, "/summary"));
  print(options, { ...answer, array }, () => `${renderArrayReport(array)}\n\n${render(answer)}`);
}

export function addInspectCommands(program: Command): void {
  const add = reportingCommands(program);

  add("status", "show the memory of each GPU, and what is running and queued", ["status", "status --watch"])
    .option(
      "--all",
      `list the whole queue, not only the first ${QUEUED_SHOWN} entries and the first job of each array`,
    )
    .option("-w, --watch", "keep the display up to date; with --json, print a line for each change")
    .action(printStatus);
  add("hosts", "list the machines in the fleet", ["hosts"]).action(async (options: JsonFlag) =>
    print(options, await daemon().get<HostsJson>("/hosts"), renderHosts),
  );
  add("models", "list the available models and their state", ["models"]).action(printModels);
  add("show <id>", "show the details of a workload, or the progress of a job array", [
    "show chat",
    "show 12 --json",
  ]).action((id: string, options: JsonFlag) => printAbout(id, options, connect().show, renderWorkload));
  add("why <id>", "explain why a workload is waiting, or why it ended", ["why chat", "why 15"]).action(
    (id: string, options: JsonFlag) => printAbout(id, options, connect().why, renderWhy),
  );
  add("history", "list workloads that have ended, newest first", [
    "history",
    "history --project vision --limit 500",
  ])
    .option("--limit <n>", "the number of entries to list", parsedBy(parseCount), 50)
    .option("--name <text>", "only workloads whose name contains this text")
    .option("--project <name>", "only workloads of this project")
    .option("--owner <user>", "only workloads of this user")
    .addOption(
      new Option("--reason <reason>", "only workloads that ended for this reason").choices(END_REASONS),
    )
    .addOption(new Option("--kind <kind>", "only workloads of this kind").choices(KINDS))
    .action(async ({ json = false, ...filters }: JsonFlag & Record<string, string>) => {
      const history = await daemon().get<HistoryJson>(`/history?${new URLSearchParams(filters)}`);
      if (history.fleet_error)
        say(`${history.fleet_error} Jobs that were submitted on other hosts are not listed.`);
      print({ json }, history, renderHistory);
    });
  add("requests", "list recent requests to models, with their wait times and speeds", [
    "requests",
    "requests --model chat --limit 200",
  ])
    .option("--limit <n>", "the number of entries to list", parsedBy(parseCount), 50)
    .option("--model <name>", "only requests to this model")
    .action(async ({ json = false, ...filters }: JsonFlag & Record<string, string>) =>
      print(
        { json },
        await daemon().get<RequestLogJson>(`/requests?${new URLSearchParams(filters)}`),
        renderRequests,
      ),
    );
  addUsageCommand(program);
  add("logs [id]", "print a workload's output, or the daemon's log if you give no ID", [
    "logs 15 -f",
    "logs chat --tail 20",
  ])
    .option("-f, --follow", "keep printing new output")
    .option("-n, --tail <n>", "start with the last n lines", parsedBy(parseCount))
    .action(printLogs);
  add(
    "wait <id...>",
    "wait for jobs or a named array to end, and exit with the code of the first job that failed",
    ["wait 15", "wait sweep", "wait $(hotdesk submit --array 1-9 -- ./step.sh)"],
  ).action(wait);
}

async function printModels(options: JsonFlag): Promise<void> {
  const models = await daemon().get<ModelsJson>("/models");
  const { hosts } = options.json ? { hosts: [] } : await daemon().get<HostsJson>("/hosts");
  print(options, models, () => renderModels(models, hosts));
}

async function printLogs(id: string | undefined, options: JsonFlag & { follow?: boolean; tail?: number }) {
  const { follow = false, json, tail } = options;
  const path = id === undefined ? "/logs" : workloadPath(id, "/logs");
  const decoder = new TextDecoder();
  const encode = (text: string) => (json ? `${JSON.stringify({ text })}\n` : printableLog(text));
  const from = tail === undefined ? 0 : await startOfLastLines(daemon(), path, tail);
  for await (const chunk of readLog(daemon(), path, follow, from)) {
    const output = json || process.stdout.isTTY ? encode(decoder.decode(chunk, { stream: true })) : chunk;
    if (!process.stdout.write(output)) await once(process.stdout, "drain");
  }
}
