import { type Command, Option } from "commander";
import type { UsageJson } from "../../api/schemas/usage.js";
import { refuse } from "../../client/errors.js";
import { faultOfRange, type Period, parsePeriod } from "../../config/period.js";
import { parseLimit } from "../../config/units.js";
import { print, say } from "../output/print.js";
import { csvOfUsage, describeMissingRecords, renderUsage, type UsageView } from "../output/usage.js";
import { checked, daemon, type JsonFlag, parsedBy, reportingCommands } from "./options.js";

interface UsageOptions extends JsonFlag, UsageView {
  since: string;
  from?: Period;
  to?: Period;
  csv?: boolean;
}

async function printUsage(options: UsageOptions, command: Command) {
  const { since, from, to, by, csv, json, foreign } = options;
  const fault = faultOfRange(from, to, Date.now());
  if (fault) command.error(`error: ${fault}`);
  // The daemon is sent moments and not dates, as it may be in another time zone.
  const query = new URLSearchParams({
    ...(!from && !to && { since }),
    ...(from && { from: new Date(from.startAt).toISOString() }),
    ...(to && { to: new Date(to.endAt).toISOString() }),
    ...(by && { by }),
  });
  const usage = await daemon().get<UsageJson>(`/usage?${query}`);
  // After an upgrade, the records of foreign use begin later than those that the daemon checks the range against.
  if (foreign && to && usage.to <= usage.foreign_recorded_from && usage.foreign.length === 0)
    refuse(
      `That range ends before the records of foreign use begin, at ${usage.foreign_recorded_from}.`,
      "Ask for a later time.",
    );
  if (csv) process.stdout.write(csvOfUsage(usage, options));
  else print(options, usage, () => renderUsage(usage, options));
  if (!json) for (const line of describeMissingRecords(usage, options)) say(line);
}

export function addUsageCommand(program: Command): void {
  const period = (flags: string, description: string) =>
    new Option(flags, description).argParser(parsedBy((text) => parsePeriod(text))).conflicts("since");
  reportingCommands(program)(
    "usage",
    "report GPU-hours leased, used and busy, and each user's GPU use outside hotdesk",
    ["usage", "usage --since 7d --by user --csv > week.csv", "usage --from 2026-07 --foreign"],
  )
    .option("--since <duration>", "how far back to report", checked(parseLimit), "30d")
    .addOption(period("--from <date>", "start at the beginning of this year, month or day, or at this time"))
    .addOption(period("--to <date>", "stop at the end of this year, month or day, or at this time"))
    .addOption(
      new Option("--by <group>", "group only by user, or only by project").choices(["user", "project"]),
    )
    .addOption(
      new Option("--foreign", "report only GPU use outside hotdesk (foreign use), by user").conflicts("by"),
    )
    .addOption(
      new Option("--csv", "print CSV for a spreadsheet: leased use, or foreign use with --foreign").conflicts(
        "json",
      ),
    )
    .action(printUsage);
}
