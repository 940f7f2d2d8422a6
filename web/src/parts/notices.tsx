import { cardsOf, counted, formatSpan, formatTime } from "../format.js";
import { useLive } from "../live.js";
import { Prose } from "./states.js";

/** Problems of the machine as a whole. */
export function Notices() {
  const { status, me } = useLive();
  const resume =
    me.scope === "admin"
      ? "Press Resume under Models, or run `hotdesk resume`."
      : "An admin can end the pause.";
  const notices = [
    ...status.pauses.map(({ device, until }) => {
      const what = device === null ? "The machine" : cardsOf([device], status.gpus);
      return `${what} is paused${until ? ` until ${formatTime(until)}` : ""}, so nothing new starts on it. ${resume}`;
    }),
    status.gpus_stale_seconds !== null &&
      `The GPU driver is not answering, so the figures for the GPUs are ${formatSpan(status.gpus_stale_seconds * 1000)} old.`,
    ...status.gpu_errors,
    ...status.runtime_errors,
    status.config_error &&
      `The config was edited, but hotdesk cannot use it and keeps the previous one. ${status.config_error}`,
    status.storage_error,
    ...status.notify
      .filter(({ cause }) => cause)
      .slice(0, 1)
      .map(
        ({ name, cause, unconfirmed }) =>
          cause &&
          `Notifications to ${name} cannot be delivered (${counted(unconfirmed, "event")} waiting): ${cause}. \`hotdesk status\` lists every failing target, and \`hotdesk notify remove\` removes one of yours.`,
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
