/** All that is known of one workload, but for its environment, as JSON. */
import { formatMib } from "../../common/format.js";
import type { Daemon } from "../../daemon/daemon.js";
import { outputFilesOf, withParams } from "../../daemon/launch/job-command.js";
import type { WorkloadLookup } from "../../daemon/lookup.js";
import { linkTo } from "../../engines/jupyter.js";
import { type Actor, covers, mayManage, owns } from "../../users/actor.js";
import type { DetailsJson, WorkloadJson } from "../answers.js";
import { shownTo } from "./privacy.js";
import { claimJson, logHint, subjectJson, useJson } from "./workload.js";

/** Differences below this are not worth anyone's attention. */
const NOTICEABLE_MIB = 512;

export function detailsJson(daemon: Daemon, subject: WorkloadLookup, actor: Actor): DetailsJson {
  const { store } = daemon.parts;
  const { record, live } = subject;
  const json = subjectJson(daemon, subject);
  const mayRead = mayManage(actor, json);
  const details =
    mayRead && record?.task && record.task.start !== "none"
      ? store.details(record.task.submission)
      : undefined;
  const files = record && details && outputFilesOf(record, details);
  // A notebook's link is as good as a shell.
  const notebook =
    owns(actor.account, json) &&
    covers(actor.scope, "submit") &&
    live[0] &&
    daemon.attemptOf(live[0])?.notebook;
  const attempts = record ? store.endedAttempts(record.id) : [];
  const isJob = json.kind === "job" && !record?.task?.adopted;
  const toLog = mayRead && record && logHint(record);
  return {
    ...shownTo(actor, json),
    command: details ? withParams(details.argv, record?.task?.params) : null,
    cwd: details?.cwd ?? null,
    output: files?.output?.path ?? null,
    error: files?.error?.path ?? null,
    link: notebook ? linkTo(notebook) : null,
    attempts: attempts.map(({ number, lease, reason, exitCode, queuedAt, startedAt, endedAt }) => ({
      number,
      host: json.host,
      gpus: lease.devices,
      claim: claimJson(lease, null),
      peak: useJson(Object.entries(lease.peak)),
      waited_seconds: (startedAt - queuedAt) / 1000,
      ran_seconds: (endedAt - startedAt - (lease.parkedMs ?? 0)) / 1000,
      reason,
      exit_code: exitCode,
    })),
    advice: [...(toLog ? [toLog] : []), ...(isJob ? adviceFor(json) : [])],
  };
}

/** Only a completed job is told that it used less than it claimed: another may not have got going. */
export function adviceFor({ claim, peak, reason }: WorkloadJson): string[] {
  const sizes = [
    // The lease of a job that is parked, or that ended so, has no VRAM.
    { what: "VRAM", flag: "--vram", claimed: (claim.gpus && claim.vram_mib) || null, used: peak.vram_mib },
    { what: "memory", flag: "--memory", claimed: claim.memory_mib, used: peak.memory_mib },
  ];
  return sizes.flatMap(({ what, flag, claimed, used }) => {
    if (claimed === null || !used || Math.abs(used - claimed) < NOTICEABLE_MIB) return [];
    const facts = `It claimed ${formatMib(claimed)} of ${what}, and used`;
    const better = `${flag} ${Math.ceil((used * 1.1) / 256) / 4}G`;
    if (used > claimed * 1.25)
      return `${facts} far more: ${formatMib(used)}. ${better} would keep it from crowding out other work.`;
    const isWasteful = reason === "completed" && used < claimed / 2 && claimed > 2 * NOTICEABLE_MIB;
    return isWasteful ? `${facts} far less: ${formatMib(used)}. With ${better} it may start sooner.` : [];
  });
}
