/** Placeholders for content that is loading, empty or unavailable. */
import type { ComponentChildren } from "preact";
import type { ErrorJson } from "../../../src/api/answers.js";
import type { Fetched } from "../live.js";

/** The daemon's sentences mark commands with backticks. */
export const Prose = ({ text }: { text: string }) => (
  <>{text.split(/`([^`]+)`/).map((part, nth) => (nth % 2 ? <code key={part}>{part}</code> : part))}</>
);

export const Loading = ({ what }: { what: string }) => (
  <p class="loading" role="status">
    Loading {what}…
  </p>
);

export const Empty = ({ title, children }: { title: string; children?: ComponentChildren }) => (
  <div class="empty">
    <strong>{title}</strong>
    {children && <p>{children}</p>}
  </div>
);

export const Failure = ({ error, more = "" }: { error: ErrorJson; more?: string }) => (
  <p class="notice bad" role="alert">
    <strong>{error.message}</strong> <Prose text={`${error.hint} ${more}`} />
  </p>
);

/** An unreachable daemon is not shown here, as the frame shows that for every view. */
export function Await<T>({
  asked,
  what,
  children,
}: {
  asked: Fetched<T>;
  what: string;
  children(answer: T): ComponentChildren;
}) {
  const { answer, error } = asked;
  return (
    <>
      {error && error.code !== "daemon_unreachable" && <Failure error={error} />}
      {answer !== undefined ? children(answer) : !error && <Loading what={what} />}
    </>
  );
}
