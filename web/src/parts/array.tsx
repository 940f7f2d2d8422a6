/** The parts of the row that stands for all the jobs of an array. */

import type { WorkloadJson } from "../../../src/api/answers.js";
import type { ArraySummaryJson } from "../../../src/api/schemas/arrays.js";
import { withoutIndex } from "../../../src/common/format.js";
import { groupedBy } from "../../../src/common/groups.js";
import { counted, formatSpan, percent } from "../format.js";

/** One group for each row: the jobs of an array, or any other workload alone. */
export const byArray = (workloads: WorkloadJson[]) =>
  groupedBy(workloads, ({ id, array_id }) => (array_id === null ? id : ["array", array_id]));

export const arrayNameOf = ({ name }: WorkloadJson): string => withoutIndex(name);

export const sizeOfArray = ({ done, failed, cancelled, running, waiting }: ArraySummaryJson): number =>
  done + failed + cancelled + running + waiting;

export function ArrayToggle(props: {
  job: WorkloadJson;
  summary: ArraySummaryJson | undefined;
  isOpen: boolean;
  toggle(): void;
}) {
  const { job, summary, isOpen, toggle } = props;
  return (
    <button type="button" class="name toggle" aria-expanded={isOpen} onClick={toggle}>
      <bdi>{arrayNameOf(job)}</bdi>{" "}
      <span class="soft">{summary ? counted(sizeOfArray(summary), "job") : "array"}</span>
    </button>
  );
}

export function ArrayProgress({ summary }: { summary: ArraySummaryJson }) {
  const { done, failed, cancelled, running, waiting, seconds_left } = summary;
  const counts = Object.entries({ completed: done, failed, cancelled, running, queued: waiting }).filter(
    ([, count]) => count > 0,
  );
  const words = counts.map(([state, count]) => `${count.toLocaleString()}\u00a0${state}`);
  return (
    <span class="array-progress">
      <span class="bar thin" aria-hidden="true">
        {counts.map(([state, count]) => (
          <span key={state} class={state} style={{ width: percent(count, sizeOfArray(summary)) }} />
        ))}
      </span>
      <span>
        {words.join(", ")}
        {seconds_left ? ` · about ${formatSpan(seconds_left * 1000)} left` : ""}
      </span>
    </span>
  );
}
