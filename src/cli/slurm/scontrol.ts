import { refuse } from "../../client/errors.js";
import { type Transport, workloadPath } from "../../client/transport.js";
import { groupedBy } from "../../common/groups.js";
import { parseCount } from "../../config/units.js";
import { type Call, printLines, type SlurmCommand } from "./command.js";
import { quoted, splitList, usages } from "./getopt.js";
import { distinct, findEach, isLive, type Job, refuseUnknownJob } from "./jobs.js";
import { readNode } from "./node.js";
import { show } from "./scontrol-show.js";
import { parseMemory, parsePositive, parseTimeLimit, priorityOfNice } from "./units.js";

/** The live jobs that `words` name, as in `12,13` or `JobId=12`. */
async function liveJobsOf(to: Transport, words: string[]): Promise<Job[]> {
  const ids = words.flatMap((word) => splitList(word.replace(/^job(id)?=/i, "")));
  if (ids.length === 0) refuse("No job is named.", "Give its ID, such as 12 or 12_3.");
  const found = await findEach(to, ids);
  for (const [nth, jobs] of found.entries()) {
    if (jobs.length === 0) refuseUnknownJob(`${ids[nth]}`);
    if (!jobs.some(isLive))
      refuse(`Job ${ids[nth]} has already finished.`, `\`hotdesk rerun ${jobs[0]?.id}\` queues it again.`);
  }
  return distinct(found.flat()).filter(isLive);
}

const idsOf = (jobs: Job[]): string[] => jobs.map(({ id }) => id);

async function setHold({ to }: Call, words: string[], hold: boolean): Promise<undefined> {
  await to.post("/update", { ids: idsOf(await liveJobsOf(to, words)), hold });
}

/** A job that is queued already needs no requeue. */
async function requeue({ to }: Call, words: string[], hold: boolean): Promise<undefined> {
  const jobs = await liveJobsOf(to, words);
  const queued = jobs.filter(({ state }) => state === "queued");
  if (hold && queued.length > 0) await to.post("/update", { ids: idsOf(queued), hold });
  for (const { id, state } of jobs)
    if (state !== "queued") await to.post(workloadPath(id, "/requeue"), { hold });
}

/** `TimeLimit=+30` and `TimeLimit+=30` add to the job's limit. */
function timeOf(text: string, { id, time_limit_seconds: limit }: Job): string {
  const [, sign, amount = text] = text.match(/^([+-])(.*)$/s) ?? [];
  const change = parseTimeLimit(amount);
  if (sign && (limit === null || change === Infinity))
    refuse(`The time limit of job ${id} cannot be changed by ${text}.`, "Give the whole limit.");
  const seconds = sign ? (limit ?? 0) + (sign === "+" ? change : -change) : change;
  return seconds === Infinity ? "off" : `${Math.max(1, seconds)}s`;
}

const CHANGES: Record<string, (text: string, job: Job) => object> = {
  TimeLimit: (text, job) => ({ time: timeOf(text, job) }),
  ArrayTaskThrottle: (text) => ({ array_limit: parseCount(text) || null }),
  Nice: (text) => ({ priority: priorityOfNice(text) }),
  NumCPUs: (text) => ({ cpus: parsePositive(text) }),
  MinMemoryNode: (text) => ({ memory: `${parseMemory(text)}M` }),
};

async function update({ to }: Call, words: string[]): Promise<undefined> {
  const pairs = words
    .join(" ")
    .replace(/^(job(?:id)?) /i, "$1=")
    .split(" ");
  const isJob = (word: string) => /^job(id)?=/i.test(word);
  const known = `It takes JobId= with ${Object.keys(CHANGES).join("=, ")}=.`;
  const changes = pairs
    .filter((word) => !isJob(word))
    .map((word) => {
      const [, key = "", sign = "", value = ""] = word.match(/^(\w+)([+-]?)=(.*)$/s) ?? [];
      const [, change] =
        Object.entries(CHANGES).find(
          ([name]) => key.length > 2 && name.toLowerCase().startsWith(key.toLowerCase()),
        ) ?? refuse(`hotdesk's scontrol cannot update ${quoted(word)}.`, known);
      return (job: Job) => change(sign + value, job);
    });
  if (changes.length === 0) refuse("No change is given.", known);
  // Jobs with different limits get different ones from `TimeLimit=+30`.
  const fieldsOf = (job: Job): object => Object.assign({}, ...changes.map((change) => change(job)));
  for (const group of groupedBy(await liveJobsOf(to, pairs.filter(isJob)), fieldsOf))
    await to.post("/update", { ids: idsOf(group), ...fieldsOf(group[0]) });
}

const ACTIONS = new Map<string, (call: Call, words: string[]) => Promise<undefined>>([
  ["show", show],
  ["hold", (call, words) => setHold(call, words, true)],
  ["uhold", (call, words) => setHold(call, words, true)],
  ["release", (call, words) => setHold(call, words, false)],
  ["requeue", (call, words) => requeue(call, words, false)],
  ["requeuehold", (call, words) => requeue(call, words, true)],
  ["update", update],
  ["ping", async ({ to }) => printLines([`Slurmctld(primary) at ${(await readNode(to)).name} is UP`])],
]);

export const scontrol: SlurmCommand = {
  operands: `${[...ACTIONS.keys()].join("|")} ...`,
  usages: usages("-o --oneliner, -d --details, -a --all, -Q --quiet, -M --clusters=, --local"),
  run(call) {
    const [name = "", ...words] = call.operands;
    const action =
      ACTIONS.get(name.toLowerCase()) ??
      refuse(
        `hotdesk's scontrol has no command ${quoted(name)}.`,
        `The supported commands are ${[...ACTIONS.keys()].join(", ")}.`,
      );
    return action(call, words);
  },
};
