import { useLayoutEffect, useRef } from "preact/hooks";
import type { WorkloadJson } from "../../../src/api/answers.js";
import { END_REASONS, KINDS } from "../../../src/core/index.js";
import { reasonText } from "../format.js";
import { useAnswer, useLive } from "../live.js";
import { JobTable } from "../parts/job-table.js";
import { Pager } from "../parts/pager.js";
import { Await, Empty, Prose } from "../parts/states.js";
import { currentQuery, setQuery } from "../route.js";

const PAGE = 50;
const QUEUED = 25;
const CHOICES: Record<string, readonly string[]> = { kind: KINDS, reason: END_REASONS };

type Filters = Record<string, string>;
type Listing = { workloads: WorkloadJson[] };

/** The filters that the address names. A choice that the page does not offer is left out, as it could not be shown. */
function filtersIn(query: URLSearchParams): Filters {
  const named = ["name", "owner", "project", "kind", "reason"].map(
    (key) => [key, query.get(key) ?? ""] as const,
  );
  return Object.fromEntries(named.filter(([key, value]) => CHOICES[key]?.includes(value) ?? value !== ""));
}

const setFilter = (key: string, value: string) => setQuery({ [key]: value.trim(), page: "" });

function TextFilter({ name, label }: { name: string; label: string }) {
  const box = useRef<HTMLInputElement>(null);
  // The box follows the address itself. A render's own query can be a keystroke behind, and would undo that.
  useLayoutEffect(() => {
    const wanted = currentQuery().get(name) ?? "";
    if (box.current && box.current.value.trim() !== wanted) box.current.value = wanted;
  });
  return (
    <input
      ref={box}
      type="search"
      aria-label={label}
      placeholder={label}
      autocapitalize="off"
      autocomplete="off"
      maxLength={200}
      onInput={({ currentTarget }) => setFilter(name, currentTarget.value)}
    />
  );
}

function FilterBar({ filters }: { filters: Filters }) {
  const { me } = useLive();
  const choice = (key: string, label: string) => (
    <select
      aria-label={label}
      value={filters[key] ?? ""}
      onChange={({ currentTarget }) => setFilter(key, currentTarget.value)}
    >
      <option value="">Any {label.toLowerCase()}</option>
      {CHOICES[key]?.map((option) => (
        <option key={option} value={option}>
          {reasonText(option)}
        </option>
      ))}
    </select>
  );
  return (
    <search class="filters">
      <TextFilter name="name" label="Name or ID" />
      {(me.system_wide || filters.owner) && <TextFilter name="owner" label="Owner" />}
      <TextFilter name="project" label="Project" />
      {choice("kind", "Kind")}
      {choice("reason", "Outcome")}
    </search>
  );
}

export function Jobs({ query }: { query: URLSearchParams }) {
  const { revision } = useLive();
  const page = Math.max(0, Math.floor(Number(query.get("page"))) || 0);
  const filters = filtersIn(query);
  const isFiltered = Object.keys(filters).length > 0;
  // The jobs of an array differ in these two, so a search by either lists single jobs.
  const foldsArrays = !filters.name && !filters.reason;
  const queryWith = (more: Filters) =>
    new URLSearchParams({ ...filters, fold_arrays: `${foldsArrays}`, ...more });
  // An extra row tells whether there are more.
  const ended = useAnswer<Listing>(
    `/history?${queryWith({ limit: `${PAGE + 1}`, offset: `${page * PAGE}` })}`,
    revision,
  );
  const current = useAnswer<Listing>(
    page === 0 && !filters.reason ? `/workloads?${queryWith({ max_queued: `${QUEUED + 1}` })}` : undefined,
    revision,
  );
  const found = current.answer?.workloads ?? [];
  const extraQueued = found.filter(({ state }) => state === "queued")[QUEUED];
  const live = found.filter((one) => one !== extraQueued && (one.kind !== "model" || isFiltered));
  const empty = isFiltered ? (
    <Empty title="Nothing matches these filters.">An owner or a project has to be typed in full.</Empty>
  ) : (
    <Empty title="Nothing has run yet.">
      <Prose text="Queue a job with `hotdesk submit --vram 8G -- python train.py`." />
    </Empty>
  );
  return (
    <>
      <div class="line heading">
        <h1>Jobs</h1>
        <FilterBar filters={filters} />
      </div>
      <section class={ended.isStale || current.isStale ? "panel stale" : "panel"}>
        <Await asked={ended} what="the jobs">
          {({ workloads }) =>
            live.length + workloads.length + page === 0 ? (
              empty
            ) : (
              <>
                {extraQueued && (
                  <p class="aside">
                    Only the first {QUEUED} queued jobs are listed. Use a filter to find the others.
                  </p>
                )}
                <JobTable
                  foldsArrays={foldsArrays}
                  workloads={[
                    ...live.filter(({ id }) => !workloads.some((one) => one.id === id)),
                    ...workloads.slice(0, PAGE),
                  ]}
                />
                <Pager
                  page={page}
                  hasNext={workloads.length > PAGE}
                  caption={`Page ${page + 1}`}
                  labels={["Newer", "Older"]}
                  turnTo={(to) => setQuery({ page: to > 0 ? `${to}` : "" })}
                />
              </>
            )
          }
        </Await>
      </section>
    </>
  );
}
