import type { Command } from "commander";
import type { ReceiptJson } from "../../api/answers.js";
import { refuse } from "../../client/errors.js";
import { workloadPath } from "../../client/transport.js";
import { print, say } from "../output/print.js";
import { arrayNamed, resolveToArray } from "../requests/names.js";
import { flagFields, printReceipt } from "../requests/submit.js";
import { daemon, reportingCommands } from "./options.js";
import { type TaskOptions, withAfter, withArrayLimit, withNewTime, withResize } from "./task-options.js";

async function rerun(name: string, { failed, ...options }: TaskOptions): Promise<void> {
  const to = daemon();
  const fields = await flagFields(to, options);
  const jobs = await (failed ? resolveToArray : arrayNamed)(to, name);
  if (jobs.length === 0) return printReceipt(options, await to.post(workloadPath(name, "/rerun"), fields));
  const live = jobs.filter(({ state }) => state !== "ended").length;
  if (live > 0 && !failed)
    refuse(
      `${name} has not ended: ${live} of its jobs ${live === 1 ? "is" : "are"} queued or running.`,
      "Add --failed to rerun only the jobs that have failed so far.",
    );
  const ids = jobs.flatMap(({ id, state, reason }) =>
    state === "ended" && !(failed && reason === "completed") ? id : [],
  );
  if (ids.length > 0) return printReceipt(options, await to.post<ReceiptJson>("/rerun", { ...fields, ids }));
  if (options.json) print(options, { ids }, () => "");
  else say(`No job of ${name} has failed${live > 0 ? " so far" : ""}, so nothing was queued.`);
}

export function addRerunCommand(program: Command): void {
  const command = reportingCommands(program)(
    "rerun <id>",
    "queue a job or a job array again, and print the new IDs",
    ["rerun 15 --vram 16G", "rerun sweep --failed", "rerun 16 --after 17"],
  );
  withArrayLimit(withNewTime(withAfter(withResize(command))))
    .option("--failed", "rerun only the jobs of the array that ended without completing")
    .action(rerun);
}
