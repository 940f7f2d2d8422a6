/**
 * The program that makes the checkpoint calls on the pids in its arguments: a request on each line of stdin, and its answer on
 * descriptor 3. It outlives a daemon that dies, as a call that is cut off may ruin the workload.
 */
import { writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { messageOf } from "../../common/problem.js";
import { isFrozen } from "../../system/cgroups.js";
import { identityOf, isAlive } from "../../system/proc.js";
import { pollUntil } from "../../system/time.js";
import { succeeds } from "../../system/try.js";
import { CHILD_NAMES, type CheckpointRequest } from "../checkpoint-child.js";
import { type CheckpointAnswer, Checkpointer } from "./checkpoint.js";

const answer = (result: CheckpointAnswer) => succeeds(() => writeSync(3, `${JSON.stringify(result)}\n`));
const unreachable = (error: unknown): CheckpointAnswer => ({
  state: "unreachable",
  failure: messageOf(error),
});

async function serve(driver: Checkpointer): Promise<void> {
  const targets = process.argv.slice(2).flatMap((pid) => identityOf(Number(pid)) ?? []);
  const livePids = () => targets.filter(isAlive).map(({ pid }) => pid);
  let last: CheckpointAnswer | undefined;
  const call = (request: CheckpointRequest) => {
    try {
      last = driver.call(request.call, request.pids);
    } catch (error) {
      last = unreachable(error);
    }
    return last;
  };
  answer({ state: "running" });
  for await (const line of createInterface(process.stdin)) answer(call(JSON.parse(line)));
  // The daemon has gone. A workload that it had only locked goes on with its work.
  if (last?.state === "locked" && !livePids().some(isFrozen)) call({ call: "unlock", pids: livePids() });
  if (last?.state === "running") return;
  // Without persistence mode, a checkpoint may not survive the last process that has started CUDA.
  process.title = CHILD_NAMES.idle;
  await pollUntil(() => livePids().length === 0, {});
}

process.title = CHILD_NAMES.active;
try {
  await serve(new Checkpointer());
} catch (error) {
  answer(unreachable(error));
}
