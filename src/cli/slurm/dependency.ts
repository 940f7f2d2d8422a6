/** Turns `--dependency` into the API's lists of job IDs. */

import type { Transport } from "../../client/transport.js";
import type { JobFields } from "./fields.js";
import { type GivenOption, refuseOption } from "./getopt.js";
import { findEach, isNamed, liveJobs, ownName } from "./jobs.js";

type Field = "after" | "after_any" | "after_failure";

const FIELDS = new Map<string, Field>([
  ["afterok", "after"],
  ["afterany", "after_any"],
  ["afternotok", "after_failure"],
]);

/** `afterok:1:2,afterany:3`. IDs with no kind before them mean `afterany`, as in Slurm. */
function parseDependency(option: GivenOption) {
  const refuse = (cause: string, hint: string) => refuseOption(option, cause, hint);
  if (option.value.includes("?"))
    refuse(
      "cannot be honoured, as a job always waits for all of its dependencies.",
      "Name one of them, or join them with commas.",
    );
  const named: Record<Field, string[]> = { after: [], after_any: [], after_failure: [] };
  let [isSingleton, field]: [boolean, Field] = [false, "after_any"];
  for (const part of option.value.split(",").filter(Boolean)) {
    const [, kind, ids = ""] = part.toLowerCase().match(/^(?:([a-z]+):?)?(.*)$/s) ?? [];
    isSingleton ||= part === "singleton";
    if (part === "singleton") continue;
    if (kind)
      field =
        FIELDS.get(kind) ??
        refuse(
          "is a kind of dependency that hotdesk does not support.",
          "Use afterok, afterany, afternotok or singleton.",
        );
    if (!/^\d+(_(\d+|\*))?(:\d+(_(\d+|\*))?)*$/.test(ids))
      refuse(
        "does not name jobs by their IDs.",
        "Write it like afterok:12:13. `sbatch --parsable` prints an ID.",
      );
    named[field].push(...ids.split(":"));
  }
  const failures = named.after_failure.length;
  if (failures > 1 || (failures > 0 && (isSingleton || named.after_any.length > 0)))
    refuse("cannot be honoured.", "Give afternotok one job or array, and join it only with afterok.");
  return { named, isSingleton };
}

export async function dependencyFields(
  to: Transport,
  option: GivenOption,
  { name, isArray }: { name: string; isArray: boolean },
): Promise<JobFields> {
  const { named, isSingleton } = parseDependency(option);
  // The jobs of an array have one name, so `singleton` keeps them apart too.
  const fields: JobFields = isSingleton && isArray ? { array_limit: 1 } : {};
  for (const field of FIELDS.values()) {
    const found = await findEach(to, named[field], null);
    const unknown = named[field].find((_, nth) => found[nth]?.length === 0);
    if (unknown)
      refuseOption(option, `names ${unknown}, and there is no such job.`, "See the IDs with `sacct`.");
    const jobs = found.flat();
    if (field === "after_any" && isSingleton)
      jobs.push(...(await liveJobs(to, { owner: await ownName(to) })).filter((job) => isNamed(job, [name])));
    if (jobs.length > 0) fields[field] = [...new Set(jobs.map(({ id }) => id))];
  }
  return fields;
}
