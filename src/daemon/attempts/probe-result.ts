/** What a health check shows of a server that is not ready: that it loads, or that its config is wrong. */
import type { Run } from "../../drivers/driver.js";
import { sizingEngineOf } from "../../engines/index.js";
import { addressesOfListeners } from "../../system/ports.js";
import { socketsOf } from "../../system/proc.js";
import { tryGet } from "../../system/try.js";
import type { Backend } from "../backends/backend.js";

export interface ProbeResult {
  status?: number;
  errorCode?: string | undefined;
}

/** The statuses below 500 that may mean "not yet". */
const NOT_YET = [202, 408, 409, 423, 425, 429];
const TLS_ERROR = /CERT|SSL|TLS/;
const MAX_NAMED = 3;

export const isReady = ({ status }: ProbeResult): boolean => status === 200 || status === 204;

/** Completes a sentence that starts with the health check's address. */
export function mistakeShownBy(
  result: ProbeResult,
  { recipe, socket }: Backend,
  run: Run,
): string | undefined {
  const { status, errorCode = "" } = result;
  if (status === 401 || status === 403)
    return `answered ${status}. Set its checkEndpoint to a path that needs no key, or to none`;
  if (status !== undefined) {
    const isWrongPath = status < 500 && !isReady(result) && !NOT_YET.includes(status);
    return isWrongPath ? `answered ${status}. Set its checkEndpoint to a path that it has` : undefined;
  }
  if (TLS_ERROR.test(errorCode))
    return `failed with ${errorCode}. Have it use plain HTTP, and write http:// in its proxy`;
  // vLLM and SGLang open ports of their own long before they serve.
  if (
    socket !== undefined ||
    sizingEngineOf(recipe)?.startsAlone ||
    !["", "ECONNREFUSED"].includes(errorCode)
  )
    return undefined;
  const addresses =
    tryGet(() => addressesOfListeners(run.pids().flatMap((pid) => socketsOf(pid) ?? []))) ?? [];
  if (addresses.length === 0) return undefined;
  return `did not answer, as it listens on ${addresses.slice(0, MAX_NAMED).join(" and ")}. Have it listen on 127.0.0.1 and \${PORT}, or give that address as its proxy`;
}

/** An unknown program may open its port or its route late, whatever else it shows. */
export const isCertainMistake = ({ status, errorCode = "" }: ProbeResult, { recipe }: Backend): boolean =>
  status === 401 || status === 403 || TLS_ERROR.test(errorCode) || sizingEngineOf(recipe) !== undefined;
