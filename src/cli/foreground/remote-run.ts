/** `run --host`: the other host runs the job. This command prints its log, and stops it at a signal. */
import { once } from "node:events";
import { readLog } from "../../client/read-log.js";
import { type Transport, waitForEnd, workloadPath } from "../../client/transport.js";
import { messageOf } from "../../common/problem.js";
import { exitCodeFor } from "../exit-codes.js";
import { say, sayDaemonIsGone } from "../output/print.js";
import { Signals } from "./signals.js";

export async function runRemotely(daemon: Transport, id: string): Promise<number> {
  const signals = new Signals(() => {
    say(`Stopping ${id}.`);
    daemon.post(workloadPath(id, "/stop")).catch((error) => {
      say(messageOf(error));
      process.exit(1);
    });
  });
  void tellOfWaits(daemon, id, signals).catch(() => undefined);
  try {
    for await (const chunk of readLog(daemon, workloadPath(id, "/logs"), true))
      if (!process.stdout.write(chunk)) await once(process.stdout, "drain");
  } catch (error) {
    say(messageOf(error));
  }
  const ended = await waitForEnd(daemon, id, sayDaemonIsGone);
  if (ended.reason !== "completed" && !signals.received) say(ended.message);
  return exitCodeFor(ended);
}

async function tellOfWaits(daemon: Transport, id: string, signals: Signals): Promise<void> {
  for await (const { data } of await daemon.watch(id)) {
    if (data.state === "ended" || signals.received) return;
    if (data.warning) say(data.warning);
    else if (data.state === "running") say(`${id} is running on ${data.host}.`);
    else if (data.blocked_by.length > 0 || data.message.startsWith("No host")) say(data.message);
  }
}
