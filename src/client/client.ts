/** Talks to a daemon over its control socket. */
import { existsSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import type { ErrorJson, ModelJson, ProgressJson, StatusJson, WhyJson, WorkloadJson } from "../api/types.js";
import type { OnConflict } from "../core/workload.js";
import { controlSocket } from "../system/home.js";

export class HotdeskError extends Error {
  constructor(readonly detail: ErrorJson) {
    super(detail.message);
  }
}

const BROKE_OFF = new HotdeskError({
  code: "daemon_unreachable",
  message: "The daemon went away before it had answered.",
  hint: "See whether it runs with `hotdesk status`.",
});

const workloadPath = (id: string): string => `/workloads/${encodeURIComponent(id)}`;

export class Client {
  constructor(private readonly home: string) {}

  status(): Promise<StatusJson> {
    return this.ask("GET", "/status");
  }

  models(): Promise<{ models: ModelJson[] }> {
    return this.ask("GET", "/models");
  }

  show(id: string): Promise<WorkloadJson> {
    return this.ask("GET", workloadPath(id));
  }

  why(id: string): Promise<WhyJson> {
    return this.ask("GET", `${workloadPath(id)}/why`);
  }

  stop(id: string, options: { now: boolean }): Promise<{ workloads: WorkloadJson[] }> {
    return this.ask("POST", `${workloadPath(id)}/stop`, options);
  }

  pause(options: { devices: string[]; for_seconds?: number }): Promise<StatusJson> {
    return this.ask("POST", "/pause", options);
  }

  resume(options: { devices: string[] }): Promise<StatusJson> {
    return this.ask("POST", "/resume", options);
  }

  shutDown(options: { now: boolean; all: boolean }): Promise<{ pid: number }> {
    return this.ask("POST", "/shutdown", options);
  }

  /** With no ID, the daemon's own log. */
  async *logs(id: string | undefined, follow: boolean): AsyncGenerator<Buffer> {
    const response = await this.send(
      "GET",
      `${id === undefined ? "" : workloadPath(id)}/logs?follow=${follow}`,
    );
    try {
      yield* response;
    } catch {
      throw BROKE_OFF;
    }
  }

  async load(
    model: string,
    onConflict: OnConflict,
    onProgress: (progress: ProgressJson) => void,
  ): Promise<WorkloadJson> {
    const response = await this.send(
      "POST",
      `/models/${encodeURIComponent(model)}/load`,
      { on_conflict: onConflict },
      "text/event-stream",
    );
    for await (const { event, data } of eventsOf(response)) {
      if (event === "result") return JSON.parse(data);
      if (event === "error") throw new HotdeskError(JSON.parse(data).error);
      onProgress(JSON.parse(data));
    }
    throw BROKE_OFF;
  }

  private async ask<T>(method: string, path: string, body?: object): Promise<T> {
    return readJson(await this.send(method, path, body));
  }

  private async send(
    method: string,
    path: string,
    body?: object,
    accept = "application/json",
  ): Promise<IncomingMessage> {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      if (!existsSync(this.home)) throw this.unreachable("ENOENT");
      const headers = { accept, ...(body && { "content-type": "application/json" }) };
      request(
        { socketPath: controlSocket(this.home), method, path: `/api/v1${path}`, headers, agent: false },
        resolve,
      )
        .on("error", ({ code }: NodeJS.ErrnoException) => reject(this.unreachable(code)))
        .end(body && JSON.stringify(body));
    });
    if (response.statusCode === 200) return response;
    throw new HotdeskError((await readJson<{ error: ErrorJson }>(response)).error);
  }

  private unreachable(cause: string | undefined): HotdeskError {
    if (cause === "ECONNRESET" || cause === "EPIPE") return BROKE_OFF;
    const [message, hint] =
      cause === "EACCES"
        ? [`The daemon in ${this.home} belongs to another user.`, "Run the command as that user."]
        : [
            `No hotdesk daemon is running in ${this.home}.`,
            "Start one with `hotdesk serve`, or set HOTDESK_HOME to its state folder.",
          ];
    return new HotdeskError({ code: "daemon_unreachable", message, hint });
  }
}

function readJson<T>(response: IncomingMessage): Promise<T> {
  return json(response).catch(() => Promise.reject(BROKE_OFF)) as Promise<T>;
}

/** The daemon's events have one line of data each. A broken connection just ends them. */
async function* eventsOf(response: IncomingMessage): AsyncGenerator<{ event: string; data: string }> {
  let event = "";
  try {
    for await (const line of createInterface({ input: response })) {
      if (line.startsWith("event: ")) event = line.slice("event: ".length);
      if (line.startsWith("data: ")) yield { event, data: line.slice("data: ".length) };
    }
  } catch {
    return;
  }
}
