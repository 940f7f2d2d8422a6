/** The JSON that a target gets. Programs depend on it, so fields are only ever added. */
import { hostname } from "node:os";
import { plural } from "../common/format.js";
import { idOf } from "../core/index.js";
import { MAX_UNCONFIRMED } from "../store/outbox.js";
import type { Payload } from "./signature.js";
import type { OutgoingNotice } from "./target.js";

export function noticeBody(id: number, notice: OutgoingNotice, owner: string, host: string): string {
  const { type, reason, message, exitCode, attempt, workload } = notice;
  const { kind, name, project } = workload;
  return JSON.stringify({
    ...{ id: `${id}`, type, reason, message, at: new Date().toISOString(), host },
    workload: { id: idOf(workload), kind, name, owner, project, attempt, exit_code: exitCode },
  });
}

export function gapPayload({ missed, event }: { missed: number; event: number }): Payload {
  const id = `${event}-gap`;
  const message = `${plural(missed, "event")} went unsent, as more than ${MAX_UNCONFIRMED} were waiting.`;
  const at = new Date().toISOString();
  return {
    id,
    body: JSON.stringify({
      id,
      type: "gap",
      reason: null,
      message,
      at,
      host: hostname(),
      workload: null,
      missed,
    }),
  };
}
