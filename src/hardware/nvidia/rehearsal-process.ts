/**
 * The job that `hotdesk doctor --gpu` runs. It connects to the command's socket, and takes one step for each line
 * that it is sent. The checkpoint calls come from a child of its own, so they are made as its user, and in its lease.
 */
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { messageOf } from "../../common/problem.js";
import { Probe, ProbeTimeout } from "../probe.js";
import type { CheckpointRequest } from "./checkpoint.js";
import { CudaMemory } from "./cuda-memory.js";

const CALL_TIMEOUT_MS = 60_000;

const caller = new Probe("checkpoint");
let memory: CudaMemory | undefined;

const call = (step: CheckpointRequest["step"]) =>
  caller.ask({ step, pid: process.pid }, CALL_TIMEOUT_MS, CALL_TIMEOUT_MS).catch((error) => {
    throw error instanceof ProbeTimeout ? new Error("the driver did not answer within a minute") : error;
  });

const STEPS = {
  async allocate() {
    memory = new CudaMemory(Number(process.argv[2]));
    return { deviceCount: memory.deviceCount, uuidDigits: memory.uuidDigits };
  },
  prepare: () => call("prepare"),
  checkpoint: () => call("checkpoint"),
  restore: () => call("restore"),
  compare: async () => ({ changedMib: memory?.changedMib() }),
};

export type RehearsalStep = keyof typeof STEPS;
export type StepAnswer<Step extends RehearsalStep> = Awaited<ReturnType<(typeof STEPS)[Step]>>;

const socket = connect(process.env.HOTDESK_REHEARSAL_SOCKET ?? "");
// A clean exit calls CUDA, which blocks for as long as the memory is off the card.
const die = () => {
  caller.close();
  process.kill(process.pid, "SIGKILL");
};
socket.on("error", die).on("close", die);

for await (const step of createInterface(socket)) {
  const answer = await STEPS[step as RehearsalStep]().catch((error) => ({ error: messageOf(error) }));
  socket.write(`${JSON.stringify(answer)}\n`);
}
