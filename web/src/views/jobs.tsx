import type { WorkloadJson } from "../../../src/api/answers.js";
import { END_REASONS, KINDS } from "../../../src/core/index.js";
import { formatMib, formatTime, ranFor, reasonText, sizeOf } from "../format.js";
import { useAnswer, useLive } from "../live.js";
import { Await, Empty, Prose } from "../parts/states.js";
import { Name, State } from "../parts/workload.js";
import { setQuery } from "../route.js";

const PAGE = 50;
const QUEUED = 25;
const FILTERS = ["name", "owner", "project", "kind", "reason"] as const;

function Filters({ query }: { query: URLSearchParams }) {
  const { me } = useLive();
  const field = (key: string) => ({
    defaultValue: query.get(key) ?? "",
    onInput: ({ currentTarget }: { currentTarget: { value: string } }) =>
      setQuery({ [key]: currentTarget.value.trim(), page: "" }),
  });
  const choice = (key: string, label: string, any: string, options: readonly string[]) => (
    <select aria-label={label} value={query.get(key) ?? ""} onChange={field(key).onInput}>
      <option value="">{any}</option>
      {options.map((option) => (
        <option key={option} value={option}>
          {reasonText(option)}
        </option>
      ))}
    </select>
  );
  return (
    <search class="filters">
      <input type="search" aria-label="Name or ID" placeholder="Name or ID" {...field("name")} />
      {me.system_wide && (
        <input
          type="search"
          aria-label="Owner"
          placeholder="Owner"
          autocapitalize="off"
          {...field("owner")}
        />
      )}
      <input
        type="search"
        aria-label="Project"
        placeholder="Project"
        autocapitalize="off"
        {...field("project")}
      />
      {choice("kind", "Kind", "Any kind", KINDS)}
      {choice("reason", "Outcome", "Any outcome", END_REASONS)}
    </search>
  );
}

function Table({ workloads }: { workloads: WorkloadJson[] }) {
  const { me } = useLive();
  return (
    <table class="jobs">
      <thead>
        <tr>
          <th class="grows">Name</th>
          {me.system_wide && <th>Owner</th>}
          <th class="wide">Project</th>
          <th>State</th>
          <th class="wide figure">Claim</th>
          <th class="wide figure">Peak VRAM</th>
          <th class="wide figure">Ran</th>
          <th class="wide figure">Ended</th>
        </tr>
      </thead>
      <tbody>
        {workloads.map((workload) => (
          <tr key={workload.id}>
            <td class="shrinks">
              <Name {...workload} />
            </td>
            {me.system_wide && <td>{workload.owner}</td>}
            <td class="wide soft">{workload.project}</td>
            <td>
              <State {...workload} />
            </td>
            <td class="wide figure">{sizeOf(workload.claim)}</td>
            <td class="wide figure">{workload.peak.vram_mib ? formatMib(workload.peak.vram_mib) : ""}</td>
            <td class="wide figure">{ranFor(workload, Date.now())}</td>
            <td class="wide figure soft">{workload.ended_at && formatTime(workload.ended_at)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export function Jobs({ query }: { query: URLSearchParams }) {
  const { revision } = useLive();
  const page = Math.max(0, Math.floor(Number(query.get("page"))) || 0);
  const filters = FILTERS.flatMap((key) =>
    query
      .getAll(key)
      .slice(0, 1)
      .map((value) => [key, value] as const),
  );
  // An extra row tells whether there is a next page.
  const path = `/history?${new URLSearchParams({ ...Object.fromEntries(filters), limit: `${PAGE + 1}`, offset: `${page * PAGE}` })}`;
  const asked = useAnswer<{ workloads: WorkloadJson[] }>(path, revision);
  const current = useAnswer<{ workloads: WorkloadJson[] }>(
    `/workloads?${new URLSearchParams({ ...Object.fromEntries(filters), max_queued: `${QUEUED + 1}` })}`,
    revision,
  );
  const found =
    page === 0 && !query.has("reason")
      ? (current.answer?.workloads ?? []).filter(({ kind }) => kind !== "model" || query.has("kind"))
      : [];
  const hasMore = found.filter(({ state }) => state === "queued").length > QUEUED;
  const live = hasMore ? found.slice(0, -1) : found;
  const turn = (to: number) => setQuery({ page: to > 0 ? `${to}` : "" });
  return (
    <>
      <div class="line heading">
        <h1>Jobs</h1>
        <Filters query={query} />
      </div>
      <section class={asked.isStale ? "panel stale" : "panel"}>
        <Await asked={asked} what="the history">
          {({ workloads }) =>
            live.length + workloads.length + page === 0 ? (
              filters.length > 0 ? (
                <Empty title="Nothing matches.">
                  An owner or a project has to be written in full. Try fewer filters.
                </Empty>
              ) : (
                <Empty title="Nothing has run yet.">
                  <Prose text="Queue a job with `hotdesk submit --vram 8G -- python train.py`." />
                </Empty>
              )
            ) : (
              <>
                {hasMore && (
                  <p class="aside">
                    Only the first {QUEUED} that wait are listed. A filter finds the others.
                  </p>
                )}
                <Table
                  workloads={[
                    ...live.filter(({ id }) => !workloads.some((one) => one.id === id)),
                    ...workloads.slice(0, PAGE),
                  ]}
                />
                {(page > 0 || workloads.length > PAGE) && (
                  <div class="line foot">
                    <span>Page {page + 1}</span>
                    <button
                      type="button"
                      class="end"
                      aria-disabled={page === 0}
                      onClick={() => turn(page - 1)}
                    >
                      Newer
                    </button>
                    <button
                      type="button"
                      aria-disabled={workloads.length <= PAGE}
                      onClick={() => workloads.length > PAGE && turn(page + 1)}
                    >
                      Older
                    </button>
                  </div>
                )}
              </>
            )
          }
        </Await>
      </section>
    </>
  );
}
