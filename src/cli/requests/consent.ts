import { HotdeskError } from "../../client/errors.js";
import { formatList } from "../../common/format.js";
import type { OnConflict } from "../../core/index.js";
import { printable } from "../output/print.js";

/**
 * Makes a request. If `replace` would end someone's work, asks the user, and retries with consent to end only the
 * work that was shown. If other work is in the way by then, the user is asked again.
 */
export async function withConsent<T>(
  { onConflict, yes = false }: { onConflict?: OnConflict; yes?: boolean },
  attempt: (consent: { yes: boolean } | { may_end: string[] }) => Promise<T>,
): Promise<T> {
  let shown: string[] | undefined;
  for (;;) {
    try {
      return await attempt(shown ? { may_end: shown } : { yes });
    } catch (error) {
      const { holders = [], recommended_actions = [] } = error instanceof HotdeskError ? error.detail : {};
      const wouldHelp =
        onConflict === "replace" && !yes && recommended_actions.some(({ type }) => type === "replace");
      if (!wouldHelp || !process.stdin.isTTY) throw error;
      const victims = formatList(holders.map(({ kind, name, id }) => `the ${kind} ${name} (${id})`));
      if (!(await confirm(`${shown ? "What is in the way has changed. " : ""}End ${victims}?`))) throw error;
      shown = holders.map(({ id }) => id);
    }
  }
}

async function confirm(question: string): Promise<boolean> {
  const { createInterface } = await import("node:readline/promises");
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal.question(printable(`${question} [y/N] `)).catch(() => "");
  terminal.close();
  return /^y(es)?$/i.test(answer.trim());
}
