/** The table of the Jobs view. */
import { useState } from "preact/hooks";
import type { WorkloadJson } from "../../../src/api/answers.js";
import type { ArraySummaryJson } from "../../../src/api/schemas/arrays.js";
import { workloadPath } from "../api.js";
import { daemonNow, useTick } from "../clock.js";
import { formatMib, formatTime, ranFor, sizeOf } from "../format.js";
import { useAnswer, useLive } from "../live.js";
import { ArrayProgress, ArrayToggle, byArray, sizeOfArray } from "./array.js";
import { Pager } from "./pager.js";
import { Await } from "./states.js";
import { Name, State } from "./workload.js";

const ARRAY_PAGE = 20;
/** The daemon reads all of an array to answer, so a live one is not asked for at every change. */
const ARRAY_REFRESH_MS = 2000;

/** Which arrays are open, and at which page. It outlasts the view, so that Back finds an array as it was left. */
const openPages = new Map<string, number>();

function Row({ workload, isInArray = false }: { workload: WorkloadJson; isInArray?: boolean }) {
  const { me } = useLive();
  const params = Object.entries(workload.params ?? {}).map(([name, value]) => `${name}=${value}`);
  return (
    <tr class={isInArray ? "member" : ""}>
      <td class="shrinks">
        <Name {...workload} /> <span class="params">{params.join(" ")}</span>
      </td>
      {me.system_wide && <td>{workload.owner}</td>}
      <td class="wide soft">{workload.project}</td>
      <td>
        <State {...workload} />
      </td>
      <td class="wide figure">{sizeOf(workload.claim)}</td>
      <td class="wide figure">{workload.peak.vram_mib ? formatMib(workload.peak.vram_mib) : ""}</td>
      <td class="wide figure">{ranFor(workload, daemonNow())}</td>
      <td class="wide figure soft">{workload.ended_at && formatTime(workload.ended_at)}</td>
    </tr>
  );
}

function stateOfArray({ running, waiting, failed, done }: ArraySummaryJson) {
  if (running + waiting > 0) return { state: running > 0 ? "running" : "queued" };
  return { state: "ended", reason: failed > 0 ? "failed" : done > 0 ? "completed" : "cancelled" };
}

/** `job` is a live job of the array if it has one, and otherwise its last. */
function ArrayRows({ id, job }: { id: string; job: WorkloadJson }) {
  const { me, status } = useLive();
  const [page, setPage] = useState(openPages.get(id));
  const turnTo = (next: number | undefined) => {
    if (next === undefined) openPages.delete(id);
    else openPages.set(id, next);
    setPage(next);
  };
  const tick = useTick(ARRAY_REFRESH_MS);
  const listed = status.arrays.find((array) => array.id === id);
  const revision = listed || job.state !== "ended" ? tick : `ended with ${job.id}`;
  // Any job stands for its array. `job` changes as jobs end, and each change would be a new request.
  const [anyJobId] = useState(job.id);
  const fetched = useAnswer<ArraySummaryJson>(
    listed ? undefined : workloadPath(anyJobId, "/summary"),
    revision,
  );
  const summary = listed ?? fetched.answer;
  const first = (page ?? 0) * ARRAY_PAGE;
  const members = useAnswer<{ workloads: WorkloadJson[] }>(
    page === undefined ? undefined : workloadPath(anyJobId, `/jobs?limit=${ARRAY_PAGE}&offset=${first}`),
    revision,
  );
  const size = summary ? sizeOfArray(summary) : 0;
  const columns = me.system_wide ? 8 : 7;
  return (
    <tbody aria-label={`Array ${id}`}>
      <tr>
        <td class="shrinks">
          <ArrayToggle
            job={job}
            summary={summary}
            isOpen={page !== undefined}
            toggle={() => turnTo(page === undefined ? 0 : undefined)}
          />
          {summary && <ArrayProgress summary={summary} />}
        </td>
        {me.system_wide && <td>{job.owner}</td>}
        <td class="wide soft">{job.project}</td>
        <td>{summary && <State {...stateOfArray(summary)} />}</td>
        <td class="wide figure">{sizeOf(job.claim)}</td>
        <td class="wide" colSpan={2} />
        <td class="wide figure soft">{job.ended_at && formatTime(job.ended_at)}</td>
      </tr>
      {members.answer?.workloads.map((member) => (
        <Row key={member.id} workload={member} isInArray />
      ))}
      {page !== undefined && (
        <tr class="member">
          <td class="across" colSpan={columns}>
            <Await asked={members} what="the array's jobs">
              {({ workloads }) => (
                <Pager
                  page={page}
                  hasNext={first + ARRAY_PAGE < size}
                  caption={`Jobs ${first + 1} to ${first + workloads.length} of ${size}`}
                  labels={["Previous", "Next"]}
                  turnTo={turnTo}
                />
              )}
            </Await>
          </td>
        </tr>
      )}
    </tbody>
  );
}

export function JobTable({ workloads, foldsArrays }: { workloads: WorkloadJson[]; foldsArrays: boolean }) {
  const { me } = useLive();
  const rows = foldsArrays ? byArray(workloads).map(([first]) => first) : workloads;
  return (
    <table class="jobs">
      <thead>
        <tr>
          <th class="grows">Name</th>
          {me.system_wide && <th>Owner</th>}
          <th class="wide">Project</th>
          <th>State</th>
          <th class="wide figure">Asked for</th>
          <th class="wide figure">Peak VRAM</th>
          <th class="wide figure">Run time</th>
          <th class="wide figure">Ended</th>
        </tr>
      </thead>
      {rows.map((workload) =>
        foldsArrays && workload.array_id !== null ? (
          <ArrayRows key={`array ${workload.array_id}`} id={workload.array_id} job={workload} />
        ) : (
          <tbody key={workload.id}>
            <Row workload={workload} />
          </tbody>
        ),
      )}
    </table>
  );
}
