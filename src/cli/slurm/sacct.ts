import { refuse } from "../../client/errors.js";
import { CLUSTER } from "../../common/slurm.js";
import { fitted } from "./columns.js";
import { type Call, printLines, type SlurmCommand } from "./command.js";
import { type Options, quoted, splitList, usages } from "./getopt.js";
import {
  byId,
  cpusOf,
  elapsedSecondsOf,
  exitCodeOf,
  findJobs,
  isNamed,
  isOwnedBy,
  type Job,
  liveAndEndedJobs,
  nodeOf,
  ownName,
  PARTITION,
  reasonOf,
  slurmIdOf,
  slurmNameOf,
  startOf,
  stateOf,
  statesNamed,
  tresOf,
  uidOf,
  withDetails,
} from "./jobs.js";
import {
  formatMemory,
  inMemoryUnit,
  localTime,
  longDuration,
  parseMemoryUnit,
  parseMoment,
} from "./units.js";

/** A job has a second row for its batch step, as that is where tools look for `MaxRSS`. */
interface Row extends Job {
  step: "" | ".batch";
}

/** submitit takes a SUSPENDED job to have ended, and a parked job goes on later. */
const accountedState = (job: Job): string => stateOf(job).replace("SUSPENDED", "RUNNING");

const ofJob = (value: (job: Job) => string | number) => (row: Row) => (row.step ? "" : value(row));

/** hotdesk does not record these. They are left empty, as an error would fail a job whose last command is sacct. */
const UNRECORDED = [
  ...["TotalCPU", "UserCPU", "SystemCPU", "AveCPU", "MinCPU", "AveRSS", "MaxVMSize", "AveVMSize"],
  ...["MaxDiskRead", "MaxDiskWrite", "AveDiskRead", "AveDiskWrite", "ConsumedEnergy"],
  ...["TRESUsageInTot", "TRESUsageInMax", "TRESUsageInAve", "NTasks", "Group", "Comment"],
];

/** Each field's width, which is negative to align it on the left. Of those that a prefix fits, the first is meant. */
const FIELDS: Record<string, [width: number, value: (row: Row) => string | number]> = {
  JobID: [-12, (row) => slurmIdOf(row) + row.step],
  JobIDRaw: [-12, ({ id, step }) => id + step],
  JobName: [10, (row) => (row.step ? "batch" : slurmNameOf(row))],
  User: [9, ofJob(({ owner }) => owner)],
  UID: [6, ofJob(uidOf)],
  Account: [10, ({ project }) => project ?? ""],
  Partition: [10, ofJob(() => PARTITION)],
  QOS: [10, ofJob(() => "normal")],
  Cluster: [10, () => CLUSTER],
  State: [10, accountedState],
  Reason: [22, ofJob(reasonOf)],
  ExitCode: [8, exitCodeOf],
  DerivedExitCode: [15, ofJob(exitCodeOf)],
  Submit: [19, ({ created_at }) => localTime(created_at, "Unknown")],
  Start: [19, (job) => localTime(startOf(job), job.state === "ended" ? "None" : "Unknown")],
  End: [19, ({ ended_at }) => localTime(ended_at, "Unknown")],
  Elapsed: [10, (job) => longDuration(elapsedSecondsOf(job))],
  ElapsedRaw: [10, elapsedSecondsOf],
  Timelimit: [10, ofJob(({ time_limit_seconds }) => longDuration(time_limit_seconds))],
  TimelimitRaw: [10, ofJob(({ time_limit_seconds: limit }) => (limit ? Math.ceil(limit / 60) : "UNLIMITED"))],
  CPUTime: [10, (job) => longDuration(elapsedSecondsOf(job) * cpusOf(job))],
  CPUTimeRAW: [10, (job) => elapsedSecondsOf(job) * cpusOf(job)],
  NodeList: [15, (job) => nodeOf(job) || "None assigned"],
  NNodes: [8, () => 1],
  AllocNodes: [10, () => 1],
  AllocCPUS: [10, cpusOf],
  NCPUS: [10, cpusOf],
  ReqCPUS: [8, cpusOf],
  ReqMem: [10, ofJob(({ claim }) => formatMemory(claim.memory_mib))],
  MaxRSS: [10, ({ peak }) => (peak.memory_mib === null ? "" : `${Math.round(peak.memory_mib * 1024)}K`)],
  AllocTRES: [10, (job) => (startOf(job) === null ? "" : tresOf(job))],
  ReqTRES: [10, ofJob(tresOf)],
  Priority: [10, ofJob(({ priority }) => priority)],
  WorkDir: [20, ofJob(({ cwd }) => cwd ?? "")],
  ...Object.fromEntries(UNRECORDED.map((name) => [name, [Math.max(10, name.length), () => ""]])),
};

const DEFAULT_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";

/** `JobName%30`, or `JobName%-30` to align it on the left. */
function columnOf(text: string) {
  const [, typed = "", stated] = text.trim().match(/^(.*?)(?:%(-?\d{1,4}))?$/s) ?? [];
  const [name, field] =
    Object.entries(FIELDS).find(
      ([one]) => typed !== "" && one.toLowerCase().startsWith(typed.toLowerCase()),
    ) ??
    refuse(
      `hotdesk has no field ${quoted(typed)} here.`,
      `The supported fields are ${Object.keys(FIELDS).join(", ")}.`,
    );
  return { name, width: Number(stated ?? field[0]), value: field[1] };
}

function columnsOf(options: Options) {
  const byDefault = options.has("brief")
    ? "JobID,State,ExitCode"
    : process.env.SACCT_FORMAT || DEFAULT_FORMAT;
  return (options.list("format") ?? splitList(byDefault)).map(columnOf);
}

function accountingLines(options: Options, jobs: Job[]): string[] {
  const columns = columnsOf(options);
  const rows = jobs.flatMap((job): Row[] => {
    const hasStep = !options.has("allocations") && job.kind === "job" && startOf(job) !== null;
    return [{ ...job, step: "" }, ...(hasStep ? [{ ...job, step: ".batch" as const }] : [])];
  });
  const unit = options.read("units", parseMemoryUnit);
  const textOf = (name: string, text: string) =>
    unit && text && ["MaxRSS", "ReqMem"].includes(name) ? inMemoryUnit(text, unit) : text;
  const cells = rows.map((row) => columns.map(({ name, value }) => textOf(name, `${value(row)}`)));
  const header = options.has("noheader") ? [] : [columns.map(({ name }) => name)];
  const style = options.last("parsable", "parsable2")?.name;
  if (style) {
    const delimiter = options.text("delimiter") || "|";
    // A name with the delimiter in it would shift the fields after it.
    const lineOf = (texts: string[]) => texts.map((text) => text.replaceAll("|", "_")).join(delimiter);
    return [...header, ...cells].map((texts) => lineOf(style === "parsable" ? [...texts, ""] : texts));
  }
  const rule = header.map(() => columns.map(({ width }) => "-".repeat(Math.abs(width))));
  const cellOf = (text: string, nth: number) => {
    const signed = columns[nth]?.width ?? 0;
    const width = Math.abs(signed);
    const cut = width > 1 && [...text].length > width ? `${fitted(text, width - 1, false)}+` : text;
    return `${fitted(cut, width, signed > 0)} `;
  };
  return [...header, ...rule, ...cells].map((texts) => texts.map(cellOf).join(""));
}

async function chosenJobs({ to, options }: Call): Promise<Job[]> {
  const ids = options.list("jobs");
  const moment = (text: string) => parseMoment(text, "this").toISOString();
  const since = options.read("starttime", moment) ?? (ids ? "" : moment("midnight"));
  const until = options.read("endtime", moment);
  const [names, accounts] = [options.list("name"), options.list("accounts")];
  const states = options.has("state") ? statesNamed(options.list("state") ?? []) : undefined;
  const isEveryones = options.has("allusers") || ids !== undefined;
  const users = options.list("user") ?? (isEveryones ? undefined : [await ownName(to)]);
  const [owner] = users?.length === 1 && /\D/.test(`${users}`) ? users : [];
  const [name] = names?.length === 1 ? names : [];
  const filter = { since, ...(until && { until }), ...(owner && { owner }), ...(name && { name }) };
  const withoutSteps = ids?.map((id) => id.replace(/\.batch$/, ""));
  const jobs = withoutSteps ? await findJobs(to, withoutSteps) : await liveAndEndedJobs(to, filter);
  return jobs.filter(
    (job) =>
      (job.ended_at === null || job.ended_at >= since) &&
      (until === undefined || job.created_at <= until) &&
      (!states || states.includes(accountedState(job))) &&
      (!users || isOwnedBy(job, users)) &&
      (!names || isNamed(job, names)) &&
      (!accounts || accounts.includes(job.project ?? "")),
  );
}

async function run(call: Call): Promise<undefined> {
  const { to, options, operands } = call;
  if (operands[0] !== undefined) refuse(`${quoted(operands[0])} is not an option.`, "Name jobs with -j.");
  if (options.has("helpformat")) return printLines(Object.keys(FIELDS));
  const hasFolder = columnsOf(options).some(({ name }) => name === "WorkDir");
  const jobs = (await chosenJobs(call)).sort(byId);
  if (hasFolder) for (const [nth, job] of jobs.entries()) jobs[nth] = await withDetails(to, job);
  printLines(accountingLines(options, jobs));
}

export const sacct: SlurmCommand = {
  operands: "",
  usages: usages(`
    -j --jobs=, -o --format --fields=, -b --brief, -e --helpformat, -n --noheader, -P --parsable2, -p --parsable,
    --delimiter=, -X --allocations, -S --starttime=, -E --endtime=, -s --state=, -u --user --uid=, -a --allusers,
    --name=, -A --accounts=, -r --partition=, -M --clusters=, -L --allclusters, --local, --array, --noconvert, --units=`),
  run,
};
