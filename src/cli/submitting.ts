/** How a command hands a job, a session or a reservation to the daemon. */
import type { ReceiptJson } from "../api/answers.js";
import { NoDaemon } from "../client/errors.js";
import { surroundingsOf } from "../client/surroundings.js";
import type { Transport } from "../client/transport.js";
import { withConsent } from "./consent.js";
import { idsOf } from "./names.js";
import { daemon } from "./options.js";
import { say } from "./output.js";
import { ownsTerminal } from "./signals.js";
import { fieldsOf, type TaskOptions } from "./task-options.js";

export const envOf = (options: TaskOptions) => surroundingsOf(daemon(), options).env ?? {};
export const ofCommand = (kind: string, command: string[], options: TaskOptions) => ({
  kind,
  command,
  ...surroundingsOf(daemon(), options),
});
export const inForeground = ({ image }: TaskOptions) => ({
  client_pid: process.pid,
  within: process.env.HOTDESK_ATTEMPT,
  within_run: process.env.HOTDESK_NESTED_RUN,
  ...(image !== undefined && { tty: ownsTerminal() }),
});

/** The API takes only IDs for `after`. */
export async function termsOf(to: Transport, options: TaskOptions): Promise<Record<string, unknown>> {
  return { ...fieldsOf(options), after: options.after && (await idsOf(to, options.after)) };
}

export async function submit(to: Transport, fields: object, options: TaskOptions): Promise<ReceiptJson> {
  const terms = await termsOf(to, options);
  const receipt = await withConsent(options, (consent) =>
    to.ask<ReceiptJson>("POST", "/workloads", { ...terms, ...fields, ...consent }),
  );
  // In the foreground it is said when the job starts, with the exact size.
  if (receipt.notice && !("client_pid" in fields && receipt.workload.state !== "queued")) say(receipt.notice);
  return receipt;
}

/** Where no daemon runs, it starts a personal one, or waits for the system's. */
export async function submitToAny(to: Transport, fields: object, options: TaskOptions): Promise<ReceiptJson> {
  for (let tries = 0; ; tries++) {
    try {
      return await submit(to, fields, options);
    } catch (error) {
      if (!(error instanceof NoDaemon) || to.remote || (tries > 0 && !to.isShared)) throw error;
      if (to.isShared) {
        if (tries === 0) say(`${error.message} Waiting for it.`);
        continue;
      }
      await (await import("./personal-daemon.js")).startPersonalDaemon(to);
      say(
        "No daemon was running, so a personal one was started, with no gateway. `hotdesk shutdown` ends it.",
      );
    }
  }
}
