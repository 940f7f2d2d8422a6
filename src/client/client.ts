/// <reference lib="esnext.disposable" preserve="true" />
import type {
  DetailsJson,
  ErrorJson,
  ModelJson,
  ProgressJson,
  ReceiptJson,
  StatusJson,
  WhyJson,
  WorkloadJson,
} from "../api/answers.js";
import type { SubmitRequest } from "../api/requests.js";
import type { OnConflict } from "../core/index.js";
import { connectionLost, HotdeskError } from "./errors.js";
import { jobContextOf, variablesOf } from "./job-context.js";
import { readLog } from "./read-log.js";
import { Transport, throughRestarts, workloadPath } from "./transport.js";

type RequestFields<Kind> = Omit<
  Extract<SubmitRequest, { kind: Kind }>,
  "kind" | "add_env" | "client_pid" | "tty" | "within" | "within_run" | "pid"
>;
export type JobRequest = RequestFields<"job">;
export type LeaseRequest = Partial<RequestFields<"reservation">>;

/** Room for this program. It ends when it is released, when the program exits, or when it lapses. */
export interface Lease extends AsyncDisposable {
  readonly id: string;
  /** The UUIDs of its cards. */
  readonly gpus: string[];
  /** Add these to a child's environment, or to this program's before it first uses the GPU. */
  readonly env: Record<string, string>;
  /** Counts as activity, and with a duration keeps it that much longer. */
  extend(by?: string): Promise<WorkloadJson>;
  release(): Promise<void>;
}

/** An `id` is a workload's ID or a model's name. Every method rejects with a `HotdeskError`. */
export interface Client {
  status(): Promise<StatusJson>;
  models(): Promise<ModelJson[]>;
  show(id: string): Promise<DetailsJson>;
  why(id: string): Promise<WhyJson>;
  /** Resolves once the model is ready. */
  load(
    model: string,
    options?: {
      on_conflict?: OnConflict;
      yes?: boolean;
      may_end?: string[];
      onProgress?: (progress: ProgressJson) => void;
    },
  ): Promise<WorkloadJson>;
  /** Resolves to the IDs once the job is stored. It runs in this program's folder, and `env` adds to this program's environment, or to its image's. */
  submit(job: JobRequest): Promise<[string, ...string[]]>;
  /** Resolves once it has ended, through any restart of the daemon. */
  wait(id: string): Promise<WorkloadJson>;
  /** Resolves once it is gone. */
  stop(id: string): Promise<void>;
  logs(id: string, options?: { follow?: boolean }): AsyncGenerator<Uint8Array>;
  /** Resolves once it is listening. */
  events(options?: { signal?: AbortSignal }): Promise<AsyncGenerator<ProgressJson>>;
  /** Waits for room, unless `on_conflict` says otherwise or `signal` aborts. */
  lease(size: LeaseRequest, options?: { signal?: AbortSignal }): Promise<Lease>;
}

/** A client of the daemon in the state folder `home`, or at the control address `url`. By default it is the CLI's. */
export function connect(address: { home?: string; url?: string; token?: string } = {}): Client {
  const daemon = Transport.to(address);
  const stop = async (id: string) => void (await daemon.ask("POST", workloadPath(id, "/stop"), {}));
  return {
    status: () => daemon.ask("GET", "/status"),
    models: async () => (await daemon.ask<{ models: ModelJson[] }>("GET", "/models")).models,
    show: (id) => daemon.ask("GET", workloadPath(id)),
    why: (id) => daemon.ask("GET", workloadPath(id, "/why")),
    stop,

    async load(model, { onProgress, ...body } = {}) {
      for await (const { event, data } of await daemon.events(
        "POST",
        `/models/${encodeURIComponent(model)}/load`,
        { body },
      )) {
        if (event === "result") return data as WorkloadJson;
        if (event === "error") throw new HotdeskError((data as { error: ErrorJson }).error);
        onProgress?.(data as ProgressJson);
      }
      throw connectionLost();
    },

    async submit(job) {
      return (
        await daemon.ask<ReceiptJson>("POST", "/workloads", {
          ...job,
          ...jobContextOf(daemon, job),
          kind: "job",
        })
      ).ids as [string, ...string[]];
    },

    async wait(idOrName) {
      const { id } = await daemon.ask<WorkloadJson>("GET", workloadPath(idOrName, "?own=true"));
      return throughRestarts(() => daemon.ask("GET", workloadPath(id, "/wait")));
    },

    logs: (id, { follow = false } = {}) => readLog(daemon, workloadPath(id, "/logs"), follow),

    async events({ signal } = {}) {
      const events = await daemon.events<ProgressJson>("GET", "/events", { signal });
      return (async function* () {
        for await (const { data } of events) yield data;
      })();
    },

    async lease(size, { signal } = {}) {
      const name = `lease-${process.pid}-${crypto.randomUUID().slice(0, 8)}`;
      const request = {
        name,
        on_conflict: "wait",
        ...size,
        kind: "reservation",
        ...(!daemon.remote && { pid: process.pid }),
      };
      const { id, gpus } = (await daemon.ask<ReceiptJson>("POST", "/workloads", request, signal)).workload;
      const env = variablesOf(await daemon.ask("GET", workloadPath(id, "/launch")));
      return {
        id,
        gpus,
        env,
        extend: (by) => daemon.ask("POST", workloadPath(id, "/extend"), { by }),
        release: () => stop(id),
        [Symbol.asyncDispose]: () => stop(id),
      };
    },
  };
}
