import type { ReceiptJson } from "../../api/answers.js";
import { NoDaemon } from "../../client/errors.js";
import { jobContextOf } from "../../client/job-context.js";
import type { Transport } from "../../client/transport.js";
import { daemon } from "../commands/options.js";
import { fieldsOf, type TaskOptions } from "../commands/task-options.js";
import { ownsTerminal } from "../foreground/signals.js";
import { print, say } from "../output/print.js";
import { withConsent } from "./consent.js";
import { idsOf } from "./names.js";

export const envOf = (options: TaskOptions) => jobContextOf(daemon(), options).env ?? {};
export const commandFields = (kind: string, command: string[], options: TaskOptions) => ({
  kind,
  command,
  ...jobContextOf(daemon(), options),
});
export const foregroundFields = ({ image }: TaskOptions) => ({
  client_pid: process.pid,
  within: process.env.HOTDESK_ATTEMPT,
  within_run: process.env.HOTDESK_NESTED_RUN,
  ...(image !== undefined && { tty: ownsTerminal() }),
});

/** The API takes only IDs for `after` and `after_any`. */
export async function flagFields(to: Transport, options: TaskOptions): Promise<object> {
  const idsIn = async (words: string[] | undefined) => words && (await idsOf(to, words));
  return {
    ...fieldsOf(options),
    after: await idsIn(options.after),
    after_any: await idsIn(options.afterAny),
  };
}

export const submit = async (to: Transport, fields: object, options: TaskOptions): Promise<ReceiptJson> =>
  submitFields(to, { ...(await flagFields(to, options)), ...fields }, options);

/** `fields` are the whole request, with those of the flags. */
export async function submitFields(
  to: Transport,
  fields: object,
  options: TaskOptions,
): Promise<ReceiptJson> {
  const receipt = await withConsent(options, (consent) =>
    to.post<ReceiptJson>("/workloads", { ...fields, ...consent }),
  );
  // A foreground job gets the notice as it starts, with the exact size.
  if (receipt.notice && !("client_pid" in fields && receipt.workload.state !== "queued")) say(receipt.notice);
  return receipt;
}

/** Where no daemon runs, starts a personal one, or waits for the system-wide one. */
export async function ensuringDaemon<T>(to: Transport, ask: () => Promise<T>): Promise<T> {
  for (let tries = 0; ; tries++) {
    try {
      return await ask();
    } catch (error) {
      if (!(error instanceof NoDaemon) || to.remote || (tries > 0 && !to.isShared)) throw error;
      if (to.isShared) {
        if (tries === 0) say(`${error.message} Waiting for it to come back.`);
        continue;
      }
      await (await import("./local-daemon.js")).startPersonalDaemon(to);
      say(
        "No daemon was running, so a personal one was started, with no gateway. `hotdesk shutdown` ends it.",
      );
    }
  }
}

export const submitEnsuringDaemon = (to: Transport, fields: object, options: TaskOptions) =>
  ensuringDaemon(to, () => submit(to, fields, options));

export const printReceipt = (options: TaskOptions, { ids, workload }: ReceiptJson, more = {}): void =>
  print(options, { ...workload, ids, ...more }, () => ids.join("\n"));

/** An image may have bash, or only sh. */
export const ANY_SHELL = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];
