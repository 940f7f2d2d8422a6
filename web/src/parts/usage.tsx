/** GPU-hours by user, with a lease and without one. */
import type { UsageJson } from "../../../src/api/schemas/usage.js";
import { percent } from "../format.js";

type Measured = Pick<
  UsageJson["usage"][number],
  "gpu_hours_used" | "gpu_hours_busy" | "gpu_hours_busy_unknown"
>;

/** Less than this would show as nothing. */
const LEAST_HOURS = 0.005;

const hoursText = (hours: number): string => hours.toFixed(2);

function Figures({ gpu_hours_used: used, gpu_hours_busy: busy, gpu_hours_busy_unknown: unknown }: Measured) {
  return (
    <>
      <td class="figure">{hoursText(used)}</td>
      <td class="figure">
        {busy === null ? "–" : `${unknown >= LEAST_HOURS ? "≥ " : ""}${hoursText(busy)}`}
      </td>
    </>
  );
}

function LeasedUsage({ usage }: UsageJson) {
  const most = Math.max(...usage.map(({ gpu_hours_leased }) => gpu_hours_leased));
  return (
    <section class="panel" aria-label="GPU-hours">
      <h2>GPU-hours</h2>
      <table>
        <thead>
          <tr>
            <th>User</th>
            <th class="wide">Project</th>
            <th class="wide grows" aria-label="Used as a part of leased" />
            <th class="figure">Leased</th>
            <th class="figure">Used</th>
            <th class="figure">Busy</th>
          </tr>
        </thead>
        <tbody>
          {usage.map((row) => (
            <tr key={`${row.user} ${row.project}`}>
              <td>
                {row.user} <span class="narrow soft">{row.project}</span>
              </td>
              <td class="wide soft">{row.project ?? "–"}</td>
              <td class="wide">
                <span class="share" style={{ width: percent(row.gpu_hours_leased, most) }}>
                  <span style={{ width: percent(row.gpu_hours_used, row.gpu_hours_leased) }} />
                </span>
              </td>
              <td class="figure">{hoursText(row.gpu_hours_leased)}</td>
              <Figures {...row} />
            </tr>
          ))}
        </tbody>
      </table>
      <p class="foot">
        Leased is the VRAM that hotdesk set aside, and Used is the VRAM that was in use. Half of a GPU for two
        hours is one GPU-hour. Busy counts GPU utilization in the same way.
      </p>
    </section>
  );
}

function ForeignUsage({ foreign }: UsageJson) {
  return (
    <section class="panel" aria-label="Foreign use">
      <h2>
        Foreign use <span class="soft">in GPU-hours</span>
      </h2>
      <table>
        <thead>
          <tr>
            <th class="grows">User</th>
            <th class="figure">Used</th>
            <th class="figure">Busy</th>
          </tr>
        </thead>
        <tbody>
          {foreign.map((row) => (
            <tr key={row.user}>
              <td class="shrinks">{row.user ?? <span class="soft">unknown user</span>}</td>
              <Figures {...row} />
            </tr>
          ))}
        </tbody>
      </table>
      <p class="foot">These users ran programs on the GPUs without going through this daemon.</p>
    </section>
  );
}

export const Usage = (answer: UsageJson) => (
  <div class="usage">
    {answer.usage.length > 0 && <LeasedUsage {...answer} />}
    {answer.foreign.length > 0 && <ForeignUsage {...answer} />}
  </div>
);
