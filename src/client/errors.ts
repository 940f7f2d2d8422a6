import type { ErrorJson } from "../api/answers.js";

export class HotdeskError extends Error {
  override readonly name = "HotdeskError";
  /** A code such as `never_fits` or `gpu_lease_conflict`; `daemon_unreachable` if there was no answer. */
  readonly code: string;

  constructor(readonly detail: ErrorJson) {
    super(detail.message);
    this.code = detail.code;
  }
}

/** No connection was made, so nothing was asked. */
export class NoDaemon extends HotdeskError {}

export function refuse(message: string, hint: string): never {
  throw new HotdeskError({ code: "invalid_request", message, hint });
}

export const connectionLost = (): HotdeskError =>
  new HotdeskError({
    code: "daemon_unreachable",
    message: "The daemon went away before it had answered.",
    hint: "See whether it runs with `hotdesk status`.",
  });

export const isUnreachable = (error: unknown): boolean =>
  error instanceof HotdeskError && error.code === "daemon_unreachable";
