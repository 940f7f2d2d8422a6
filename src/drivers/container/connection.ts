/** The connection to one container runtime, and its health. */
import { setMaxListeners } from "node:events";
import { formatDuration } from "../../common/format.js";
import { messageOf, type Problem } from "../../common/problem.js";
import type { RuntimeName, RuntimeReading } from "../../core/index.js";
import type { RuntimeHealth } from "../runtime.js";
import { EngineApi, type EngineCall } from "./api.js";
import { type Facts, factsOf, type Info } from "./facts.js";
import { type Installation, presenceOf, socketOf } from "./installations.js";

const PING_TIMEOUT_MS = 5000;
/** Podman asks the package manager before it answers `/info`. */
const INFO_TIMEOUT_MS = 30_000;

/** Aborts every call under way when the runtime stops answering. */
function newOutageSignal(): AbortController {
  const outage = new AbortController();
  setMaxListeners(0, outage.signal);
  return outage;
}

export class RuntimeConnection implements RuntimeHealth {
  api: EngineApi;
  facts: Facts | undefined;
  /** Why the runtime cannot be used, as of the last `check`. */
  fault: Problem | null = null;
  isAbsent = false;
  onChange: () => void = () => undefined;
  private outage = newOutageSignal();
  private checking: Promise<void> | undefined;

  constructor(private readonly installation: Installation) {
    this.api = new EngineApi(socketOf(installation));
  }

  get name(): RuntimeName {
    return this.installation.name;
  }

  get reading(): RuntimeReading {
    const { fault, facts } = this;
    return { fault, memoryMib: facts?.memoryMib ?? Infinity, centiCpus: facts?.centiCpus ?? Infinity };
  }

  get isUninstalled(): boolean {
    return this.isAbsent && !this.api.socket.includes("://") && presenceOf(this.installation) === "absent";
  }

  /** A call has no timeout, but is aborted once a check of the runtime fails. */
  ask<T>(method: "GET" | "POST" | "DELETE", path: string, call: EngineCall = {}): Promise<T> {
    const own = new AbortController();
    const abort = () => own.abort();
    const causes = [this.outage.signal, call.signal];
    for (const cause of causes) cause?.addEventListener("abort", abort);
    if (call.signal?.aborted) abort();
    return this.api.ask<T>(method, path, { ...call, signal: own.signal }).finally(() => {
      for (const cause of causes) cause?.removeEventListener("abort", abort);
    });
  }

  /** A runtime that has never answered may turn up at another of its sockets. */
  locate(): void {
    if (!this.facts) this.api = new EngineApi(socketOf(this.installation));
  }

  check(): Promise<void> {
    this.checking ??= this.probe().finally(() => {
      this.checking = undefined;
    });
    return this.checking;
  }

  async readAgain(): Promise<void> {
    await this.checking;
    this.checking = this.probe(true).finally(() => {
      this.checking = undefined;
    });
    await this.checking;
  }

  private async probe(isStale = this.fault !== null): Promise<void> {
    const before = JSON.stringify([this.fault, this.facts]);
    this.locate();
    try {
      const headers = await this.api.ping(AbortSignal.timeout(PING_TIMEOUT_MS));
      if (isStale || !this.facts) {
        const signal = AbortSignal.timeout(INFO_TIMEOUT_MS);
        const info = await this.api.ask<Info>("GET", "/info", { signal });
        this.facts = factsOf(info, "libpod-api-version" in headers);
      }
      this.fault = null;
      this.isAbsent = false;
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      this.isAbsent = !this.facts && (code === "ENOENT" || code === "EACCES");
      this.fault = this.faultOf(code, messageOf(error));
      this.outage.abort();
      this.outage = newOutageSignal();
    }
    if (JSON.stringify([this.fault, this.facts]) !== before) this.onChange();
  }

  private faultOf(code: string | undefined, said: string): Problem {
    const { api } = this;
    const { name, variable, unit, isPerUser } = this.installation;
    const systemctl = isPerUser && process.getuid?.() !== 0 ? "systemctl --user" : "sudo systemctl";
    const problem = (cause: string, hint: string): Problem => ({
      code: "runtime_unavailable",
      message: `${name} ${cause}.`,
      hint,
      retryAfterMs: 10_000,
    });
    if (/^\w+:\/\//.test(api.socket))
      return problem(
        `is set to ${api.socket}, which is not a socket on this machine`,
        `Set ${variable} to a unix:// address for the daemon.`,
      );
    if (code === "EACCES")
      return problem(
        `does not let this user open ${api.socket}`,
        "Join the group that owns it and start the daemon again, or use rootless Podman.",
      );
    if (code === "ENOENT" && this.isUninstalled)
      return problem(
        `is not installed: there is no ${api.socket}`,
        "Install Docker or Podman, or run it with no image.",
      );
    const start = `Start it with \`${systemctl} enable --now ${unit}\`.`;
    if (code === "ENOENT" || code === "ECONNREFUSED")
      return problem(`is not running at ${api.socket}`, start);
    const how = code === "ABORT_ERR" ? ` within ${formatDuration(PING_TIMEOUT_MS)}` : `: ${said}`;
    return problem(`does not answer at ${api.socket}${how}`, `See \`${systemctl} status ${unit}\`.`);
  }
}
