/** The JSON that a target gets. Programs depend on it, so fields are only ever added. */
import { hostname } from "node:os";
import { plural } from "../common/format.js";
import { idOf } from "../core/index.js";
import { MAX_UNCONFIRMED } from "../store/outbox.js";
import type { Payload } from "./signature.js";
import type { OutgoingNotice } from "./target.js";

export function noticeBody(id: number, notice: OutgoingNotice, owner: string, host: string): string {
  const { type, reason, message, exitCode, attempt } = notice;
  const { kind, name, project } = notice.workload;
  const workload = { id: idOf(notice.workload), kind, name, owner, project, attempt, exit_code: exitCode };
  return JSON.stringify({ id: `${id}`, type, reason, message, at: new Date().toISOString(), host, workload });
}

/** `entry` is a stored event, or the gap that dropped events have left. */
export function payloadOf(entry: { event: number } & ({ body: string } | { missed: number })): Payload {
  if ("body" in entry) return { id: `${entry.event}`, body: entry.body };
  const { event, missed } = entry;
  const id = `${event}-gap`;
  const message = `${plural(missed, "event")} went unsent, as more than ${MAX_UNCONFIRMED} were waiting.`;
  const at = new Date().toISOString();
  const body = { id, type: "gap", reason: null, message, at, host: hostname(), workload: null, missed };
  return { id, body: JSON.stringify(body) };
}
