import type { WorkloadJson } from "../../api/answers.js";
import { HotdeskError } from "../../client/errors.js";
import { formatList } from "../../common/format.js";
import type { OnConflict } from "../../core/index.js";
import { printable } from "../output/print.js";

type Consent = { may_end: string[]; may_park: string[] };

/**
 * Makes a request. If `replace` would end or park someone's work, asks the user, and retries with consent to only what
 * was shown. If other work is in the way by then, or has to be ended after all, the user is asked again.
 */
export async function withConsent<T>(
  { onConflict, yes = false }: { onConflict?: OnConflict; yes?: boolean },
  attempt: (consent: { yes: boolean } | Consent) => Promise<T>,
): Promise<T> {
  let shown: Consent | undefined;
  for (;;) {
    try {
      return await attempt(shown ?? { yes });
    } catch (error) {
      const {
        holders = [],
        would_park = [],
        recommended_actions = [],
      } = error instanceof HotdeskError ? error.detail : {};
      const wouldHelp =
        onConflict === "replace" && !yes && recommended_actions.some(({ type }) => type === "replace");
      if (!wouldHelp || !process.stdin.isTTY) throw error;
      const toEnd = holders.filter(({ id }) => !would_park.includes(id));
      const toPark = holders.filter(({ id }) => would_park.includes(id));
      if (!(await confirm(`${shown ? describeChange(shown, toEnd) : ""}${questionOf(toEnd, toPark)}`)))
        throw error;
      shown = { may_end: toEnd.map(({ id }) => id), may_park: would_park };
    }
  }
}

function describeChange({ may_park }: Consent, toEnd: WorkloadJson[]): string {
  const unparkable = toEnd.filter(({ id }) => may_park.includes(id)).map(({ name }) => name);
  return unparkable.length > 0
    ? `${formatList(unparkable)} could not be parked. `
    : "The workloads in the way have changed. ";
}

function questionOf(toEnd: WorkloadJson[], toPark: WorkloadJson[]): string {
  const [ended, parked] = [toEnd, toPark].map((victims) =>
    formatList(victims.map(({ kind, name, id }) => `the ${kind} ${name} (${id})`)),
  );
  if (!parked) return `End ${ended}?`;
  return `${ended ? `End ${ended}, and park` : "Park"} ${parked}, to continue once the GPU is free?`;
}

export async function confirm(question: string, byDefault: "y" | "n" = "n"): Promise<boolean> {
  const { createInterface } = await import("node:readline/promises");
  // Without line editing, Ctrl-C ends the command, and is not taken for a no.
  const terminal = createInterface({ input: process.stdin, output: process.stderr, terminal: false });
  const noAnswer = new Promise<string>((resolve) => terminal.once("close", () => resolve("n")));
  const answer = await Promise.race([
    terminal.question(printable(`${question} ${byDefault === "y" ? "[Y/n]" : "[y/N]"} `)).catch(() => "n"),
    noAnswer,
  ]);
  terminal.close();
  return /^y(es)?$/i.test(answer.trim() || byDefault);
}
