import { HotdeskError } from "../client/errors.js";
import { formatList } from "../core/format.js";
import type { OnConflict } from "../core/workload.js";
import { plain } from "./output.js";

/** Tries as asked. If `replace` would have to end someone's work, asks, and tries again with a yes. */
export async function withConsent<T>(
  { onConflict, yes = false }: { onConflict?: OnConflict; yes?: boolean },
  attempt: (yes: boolean) => Promise<T>,
): Promise<T> {
  try {
    return await attempt(yes);
  } catch (error) {
    const { holders = [], recommended_actions = [] } = error instanceof HotdeskError ? error.detail : {};
    const wouldHelp =
      onConflict === "replace" && !yes && recommended_actions.some(({ type }) => type === "replace");
    if (!wouldHelp || !process.stdin.isTTY) throw error;
    const { createInterface } = await import("node:readline/promises");
    const terminal = createInterface({ input: process.stdin, output: process.stderr });
    const victims = formatList(holders.map(({ kind, name, id }) => `the ${kind} ${name} (${id})`));
    const answer = await terminal.question(plain(`End ${victims}? [y/N] `)).catch(() => "");
    terminal.close();
    if (!/^y(es)?$/i.test(answer.trim())) throw error;
    return attempt(true);
  }
}
