import { cardsOf, formatSpan, formatTime, plural } from "../format.js";
import { useLive } from "../live.js";
import { Prose } from "./states.js";

/** Problems of the machine as a whole. */
export function Notices() {
  const { status, me } = useLive();
  const resume =
    me.scope === "admin" ? "Resume it under Models, or with `hotdesk resume`." : "An admin can resume it.";
  const notices = [
    ...status.pauses.map(({ device, until }) => {
      const what = device === null ? "The machine" : cardsOf([device], status.gpus);
      return `${what} is paused${until ? ` until ${formatTime(until)}` : ""}, so nothing new starts there. ${resume}`;
    }),
    status.gpus_stale_seconds !== null &&
      `The GPU tool is not answering, so the GPUs' figures are ${formatSpan(status.gpus_stale_seconds * 1000)} old.`,
    ...status.gpu_errors,
    ...status.runtime_errors,
    status.config_error && `The edited config is not in force. ${status.config_error}`,
    status.storage_error,
    ...status.notify
      .filter(({ cause }) => cause)
      .slice(0, 1)
      .map(
        ({ name, cause, unconfirmed }) =>
          cause &&
          `Notifications to ${name} are held up (${plural(unconfirmed, "event")}): ${cause}. \`hotdesk status\` shows every target that is, and \`hotdesk notify remove\` takes away one of yours.`,
      ),
  ];
  return (
    <>
      {notices.map(
        (text) =>
          text && (
            <p key={text} class="notice" role="status">
              <Prose text={text} />
            </p>
          ),
      )}
    </>
  );
}
