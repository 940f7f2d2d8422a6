import type { DownloadsJson } from "../../../src/api/answers.js";
import { formatBytes } from "../../../src/common/format.js";
import { useTick } from "../clock.js";
import { useAnswer } from "../live.js";

/** A download's progress is no event of the daemon's. */
const REFRESH_MS = 1000;

export function Downloads() {
  const { downloads = [] } = useAnswer<DownloadsJson>("/downloads", useTick(REFRESH_MS)).answer ?? {};
  if (downloads.length === 0) return null;
  return (
    <section class="panel" aria-label="Downloads">
      <h2>Downloads</h2>
      <ul class="rows">
        {downloads.map(({ name, progress }) => (
          <li key={name} class="download">
            <span class="line">
              <bdi class="name">{name}</bdi>
              <span class="soft small">{progress?.file}</span>
              <span class="end small">
                {progress?.total_bytes
                  ? `${Math.floor((100 * progress.done_bytes) / progress.total_bytes)}% · ${formatBytes(progress.done_bytes)} of ${formatBytes(progress.total_bytes)}`
                  : "starting"}
              </span>
            </span>
            <progress aria-label={name} value={progress?.done_bytes ?? 0} max={progress?.total_bytes || 1} />
          </li>
        ))}
      </ul>
    </section>
  );
}
