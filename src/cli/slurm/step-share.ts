/** Divides a job's cards and CPUs among the steps and tasks that ask for some of their own. */

import type { ReceiptJson, WorkloadJson } from "../../api/answers.js";
import { refuse } from "../../client/errors.js";
import { type Transport, workloadPath } from "../../client/transport.js";
import { plural } from "../../common/format.js";
import { waitForShare } from "../foreground/nested-run.js";
import type { Variables } from "./fields.js";

/** The variables that list a lease's cards, for NVIDIA, AMD and Intel. */
const CARD_LISTS = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "HOTDESK_VRAM_MIB"];

/** A step has the same part of each card as its job, so it keeps the job's limits for frameworks. */
const OF_ANY_SHARE = /^HOTDESK_NESTED_RUN$|MASTER_PORT$/;
const OF_CARDS = /_VISIBLE_DEVICES$|^ZE_|^HOTDESK_VRAM_MIB$/;

export const cardCountOf = ({ HOTDESK_VRAM_MIB, SLURM_GPUS_ON_NODE }: NodeJS.ProcessEnv): number =>
  HOTDESK_VRAM_MIB?.split(",").length ?? Number(SLURM_GPUS_ON_NODE ?? 0);

async function claimFor(to: Transport, { gpus, cpus }: { gpus: number; cpus: number }) {
  const { HOTDESK_VRAM_MIB, HOTDESK_ID = "" } = process.env;
  const amounts = HOTDESK_VRAM_MIB?.split(",") ?? [];
  const cards = cardCountOf(process.env);
  if (gpus > cards)
    refuse(
      `The step asks for ${plural(gpus, "GPU")}, and its job has ${cards}.`,
      "Ask for the GPUs when you submit the job.",
    );
  if (to.remote) return undefined;
  // The job may have shares of its cards, and only whole cards differ in size.
  if (gpus > 0 && amounts.length > 0)
    return { gpus, ...(new Set(amounts).size === 1 && { vram: `${amounts[0]}M` }) };
  if (cpus === 0) return undefined;
  return { cpus: Math.min(cpus, (await to.get<WorkloadJson>(workloadPath(HOTDESK_ID))).claim.cpus) };
}

/**
 * Waits for a share of the lease, as a `hotdesk run` within it does, and returns the share's variables. The share is
 * given back when the process `pid` has gone.
 */
export async function takeShare(
  to: Transport,
  pid: number,
  wanted: { gpus: number; cpus: number },
): Promise<Variables> {
  const claim = await claimFor(to, wanted);
  if (!claim) return {};
  const { env } = process;
  const place = { client_pid: pid, within: env.HOTDESK_ATTEMPT, within_run: env.HOTDESK_NESTED_RUN };
  // The daemon only checks that the command exists. The step's own is started by the shell that called.
  const request = { kind: "job", name: "srun", command: ["/bin/sh"], cwd: "/", ...claim, ...place };
  const { within, workload } = await to.post<ReceiptJson>("/workloads", request);
  if (!within) {
    await to.post(workloadPath(workload.id, "/stop"));
    refuse("The step does not fit in the lease of its job.", "Add --overlap, to share all that the job has.");
  }
  const changes = await waitForShare(to, workload, pid, env);
  const isTaken = (name: string) => OF_ANY_SHARE.test(name) || ("gpus" in claim && OF_CARDS.test(name));
  const taken = Object.entries(changes).filter(([name]) => isTaken(name));
  return {
    ...Object.fromEntries(taken.map(([name, value]) => [name, value ?? undefined])),
    ...("gpus" in claim && { SLURM_GPUS_ON_NODE: claim.gpus }),
  };
}

/** With `--gpus-per-task`, each task sees only its own cards. */
export function cardsOfTask(env: Variables, rank: number, count: number): Variables {
  const slice = (name: string, from: number) => {
    const cards = env[name] ? `${env[name]}`.split(",") : [];
    const own = cards.slice(from % cards.length).slice(0, count);
    return own.length > 0 ? [[name, own.join(",")]] : [];
  };
  // HIP counts among the cards that ROCR has left.
  return Object.fromEntries([
    ...CARD_LISTS.flatMap((name) => slice(name, rank * count)),
    ...slice("HIP_VISIBLE_DEVICES", 0),
  ]);
}
