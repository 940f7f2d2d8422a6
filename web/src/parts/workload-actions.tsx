/** What a user can do to one workload. A button is shown only to those who may press it. */
import type { WorkloadJson } from "../../../src/api/answers.js";
import { ask, begin, workloadPath } from "../api.js";
import { daemonNow } from "../clock.js";
import { formatSpan } from "../format.js";
import { type Live, mayManage, useLive } from "../live.js";
import { type Action, ActionButton, type Shortfall } from "./actions.js";

const EXTENSION_MS = 3_600_000;
/** Two answers give the same deadline to within this. */
const DEADLINE_JITTER_MS = 2000;
const [PARK_POLL_MS, MAX_PARK_POLLS] = [1000, 60];

type Props = { workload: WorkloadJson };

/** Only the host that runs a workload can extend or park it. */
const mayChange = ({ me, status }: Live, workload: WorkloadJson): boolean =>
  workload.host === status.host && mayManage(me, workload);

const whose = ({ me }: Live, { kind, owner }: WorkloadJson): string =>
  kind === "model" || owner === me.user ? "" : `This ${kind} belongs to ${owner}. `;

/** The daemon extends a lease as far as its lifetime allows, and does not count that as an error. */
async function extend({ id, name, kind, expires_at }: WorkloadJson): Promise<Shortfall | undefined> {
  const after = await ask<WorkloadJson>(workloadPath(id, "/extend"), { body: { by: "1h" } });
  if (!after.expires_at || !expires_at) return undefined;
  const gainedMs = Date.parse(after.expires_at) - Date.parse(expires_at);
  if (gainedMs > EXTENSION_MS - DEADLINE_JITTER_MS) return undefined;
  return {
    title:
      gainedMs < DEADLINE_JITTER_MS
        ? `${name} cannot be extended any further`
        : `${name} was extended by only ${formatSpan(gainedMs)}`,
    message: `This ${kind} reaches its maximum lifetime in ${formatSpan(Date.parse(after.expires_at) - daemonNow())}, and will end then.`,
    hint: `To go on after that, start a new ${kind}. \`--max\` sets its lifetime.`,
  };
}

export function Extend({ workload }: Props) {
  const { name, kind, state, expires_at } = workload;
  const isOffered = mayChange(useLive(), workload) && kind !== "model" && state === "running" && expires_at;
  const action = { label: "Extend 1h", fullLabel: `Extend ${name} by an hour`, run: () => extend(workload) };
  return <ActionButton action={isOffered ? action : undefined} />;
}

export const unparkAction = ({ id, name }: Pick<WorkloadJson, "id" | "name">): Action => ({
  label: "Unpark",
  fullLabel: `Unpark ${name}`,
  run: () => begin(workloadPath(id, "/unpark")),
});

/** The driver can take longer to decline than `begin` waits, so the page goes on to poll for the outcome. */
async function park({ id, name }: WorkloadJson): Promise<Shortfall | undefined> {
  await begin(workloadPath(id, "/park"));
  for (let polls = 0; polls < MAX_PARK_POLLS; polls++) {
    const { state, awaits_unpark, message } = await ask<WorkloadJson>(workloadPath(id));
    if (state === "parked" || state === "sleeping") break;
    if (!awaits_unpark) return { title: `${name} was not parked`, message, hint: "" };
    await new Promise((resolve) => setTimeout(resolve, PARK_POLL_MS));
  }
  return undefined;
}

function parkAction(live: Live, workload: WorkloadJson): Action | undefined {
  const { name, kind, state, driver, gpus, awaits_unpark } = workload;
  if (!mayChange(live, workload)) return undefined;
  if (state === "parked" || awaits_unpark) return unparkAction(workload);
  // The daemon knows of more obstacles than these, and names the one that it meets.
  const isOnOneNvidiaGpu =
    gpus.length === 1 && live.status.gpus.some(({ uuid, vendor }) => uuid === gpus[0] && vendor === "nvidia");
  if (state !== "running" || driver !== "process" || !isOnOneNvidiaGpu) return undefined;
  const risk = kind === "job" ? "the job starts again from the beginning" : `the ${kind} ends`;
  return {
    label: "Park",
    fullLabel: `Park ${name}`,
    question: {
      title: `Park ${name}?`,
      body: `${whose(live, workload)}hotdesk moves its VRAM into host memory, which frees the GPU. ${name} then waits until you press Unpark, and continues where it left off. If the memory cannot be moved back, ${risk}.`,
      verb: "Park",
      isDestructive: false,
    },
    run: () => park(workload),
  };
}

export const Park = ({ workload }: Props) => <ActionButton action={parkAction(useLive(), workload)} />;

function stopWordsOf({ kind, state }: WorkloadJson): [verb: string, outcome: string] {
  if (kind === "reservation" && state !== "queued")
    return ["Release", "hotdesk can then give the reserved memory to other work."];
  if (state === "queued") return ["Stop", "hotdesk takes it out of the queue."];
  if (kind === "model") return ["Unload", "The next request for the model loads it again."];
  if (state === "parked")
    return ["Stop", `A parked ${kind} cannot save its work. To let it save, unpark it first.`];
  return ["Stop", "Any work that it has not saved is lost."];
}

export function Stop({ workload }: Props) {
  const live = useLive();
  const { id, name, state } = workload;
  const [verb, outcome] = stopWordsOf(workload);
  const action = {
    label: verb,
    fullLabel: `${verb} ${name}`,
    question: { title: `${verb} ${name}?`, body: whose(live, workload) + outcome, verb, isDestructive: true },
    run: () => begin(workloadPath(id, "/stop")),
  };
  return <ActionButton action={state !== "ended" && mayManage(live.me, workload) ? action : undefined} />;
}
