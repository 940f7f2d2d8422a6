/**
 * The job that `hotdesk doctor --gpu` runs. It connects to the command's socket, and takes one step for each line
 * that it is sent. The checkpoint calls come from a child of its own, so they are made as its user, and in its lease.
 */
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { messageOf } from "../../common/problem.js";
import type { CheckpointCall } from "../../core/index.js";
import { CHILD_ARGV, CheckpointChild } from "../checkpoint-child.js";
import { CudaMemory } from "./cuda-memory.js";
import { obstacleInProcess } from "./park-obstacles.js";

const CALL_TIMEOUT_MS = 60_000;

let child: CheckpointChild | undefined;
let memory: CudaMemory | undefined;

/** Makes the calls that parking makes. `unsupported` is a clause, and this process then runs on as before. */
async function callInTurn(...calls: CheckpointCall[]): Promise<{ unsupported?: string }> {
  if (!child) {
    child = new CheckpointChild({ argv: [...CHILD_ARGV, `${process.pid}`], env: process.env });
    await child.ready(CALL_TIMEOUT_MS);
  }
  for (const call of calls) {
    const { state, failure, isUnsupported } = await child.ask({ call, pids: [process.pid] }, CALL_TIMEOUT_MS);
    if (failure === undefined) continue;
    if (!isUnsupported || call === "restore") throw new Error(failure);
    if (state === "locked") await callInTurn("unlock");
    return { unsupported: failure };
  }
  return {};
}

const STEPS = {
  async allocate() {
    memory = new CudaMemory(Number(process.argv[2]));
    return { deviceCount: memory.deviceCount, uuidDigits: memory.uuidDigits };
  },
  async checkpoint() {
    // Parking refuses such a process, so a plain one like this must not be taken for one.
    const obstacle = await obstacleInProcess(process.pid);
    if (obstacle) throw new Error(`hotdesk would not park its own test job, as ${obstacle}`);
    return callInTurn("lock", "checkpoint");
  },
  restore: () => callInTurn("restore"),
  compare: async () => ({ changedMib: memory?.changedMib() }),
};

export type RehearsalStep = keyof typeof STEPS;
export type StepAnswer<Step extends RehearsalStep> = Awaited<ReturnType<(typeof STEPS)[Step]>>;

const socket = connect(process.env.HOTDESK_REHEARSAL_SOCKET ?? "");
// A clean exit calls CUDA, which blocks for as long as the memory is off the card.
const die = () => {
  child?.kill();
  process.kill(process.pid, "SIGKILL");
};
socket.on("error", die).on("close", die);

for await (const step of createInterface(socket)) {
  const answer = await STEPS[step as RehearsalStep]().catch((error) => ({ error: messageOf(error) }));
  socket.write(`${JSON.stringify(answer)}\n`);
}
