/**
 * The program that makes the checkpoint calls for one workload: a request on each line of stdin, and its answer on
 * descriptor 3. It outlives a daemon that dies, as a call that is cut off may ruin the workload.
 */
import { writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { messageOf } from "../../common/problem.js";
import { identityOf, isAlive } from "../../system/proc.js";
import { pollUntil } from "../../system/time.js";
import { succeeds, tryGet } from "../../system/try.js";
import { CALLER_NAMES, type CheckpointRequest } from "../checkpoint-caller.js";
import { type CheckpointAnswer, Checkpointer } from "./checkpoint.js";

const answer = (result: CheckpointAnswer) => succeeds(() => writeSync(3, `${JSON.stringify(result)}\n`));
const unreachable = (error: unknown): CheckpointAnswer => ({
  state: "unreachable",
  failure: messageOf(error),
});

async function serve(driver: Checkpointer): Promise<void> {
  let last: { pids: number[]; state: CheckpointAnswer["state"] } = { pids: [], state: "running" };
  answer({ state: "running" });
  for await (const line of createInterface(process.stdin)) {
    const { call, pids }: CheckpointRequest = JSON.parse(line);
    let result: CheckpointAnswer;
    try {
      result = driver.call(call, pids);
    } catch (error) {
      result = unreachable(error);
    }
    last = { pids, state: result.state };
    answer(result);
  }
  // The daemon has gone. A workload that it had only locked goes on with its work.
  if (last.state === "locked") tryGet(() => driver.call("unlock", last.pids));
  if (last.state !== "checkpointed") return;
  // Without persistence mode, a checkpoint may not survive the last process that has started CUDA.
  const parked = last.pids.flatMap((pid) => identityOf(pid) ?? []);
  process.title = CALLER_NAMES.idle;
  await pollUntil(() => !parked.some(isAlive), {});
}

process.title = CALLER_NAMES.active;
try {
  await serve(new Checkpointer());
} catch (error) {
  answer(unreachable(error));
}
