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
import { Transport, waitForEnd, workloadPath } from "./transport.js";

type RequestFields<Kind> = Omit<
  Extract<SubmitRequest, { kind: Kind }>,
  "kind" | "add_env" | "client_pid" | "tty" | "within" | "within_run" | "pid"
>;
export type JobRequest = RequestFields<"job">;
export type LeaseRequest = Partial<RequestFields<"reservation">>;

export type { ClientLease as Lease };

/** Room for this program, until the lease is released or lapses, or the program exits. */
interface ClientLease extends AsyncDisposable {
  readonly id: string;
  /** The UUIDs of the leased cards. */
  readonly gpus: string[];
  /** Add these variables to a child's environment, or to this program's before it first uses the GPU. */
  readonly env: Record<string, string>;
  /** Counts as activity, and with a duration keeps the lease that much longer. */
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
      may_park?: string[];
      onProgress?: (progress: ProgressJson) => void;
    },
  ): Promise<WorkloadJson>;
  /** Resolves to the IDs once stored. The job runs in this program's folder, and `env` adds to this program's environment, or to its image's. */
  submit(job: JobRequest): Promise<[string, ...string[]]>;
  /** Resolves once the workload has ended, through any restart of the daemon. */
  wait(id: string): Promise<WorkloadJson>;
  /** Resolves once the workload is gone. */
  stop(id: string): Promise<void>;
  /** Resolves once its card is free. It stays parked until `unpark`. */
  park(id: string): Promise<WorkloadJson>;
  /** Resolves at once. The workload stays `parked` until there is room for it. */
  unpark(id: string): Promise<WorkloadJson>;
  logs(id: string, options?: { follow?: boolean }): AsyncGenerator<Uint8Array>;
  /** Resolves once the event stream is open. */
  events(options?: { signal?: AbortSignal }): Promise<AsyncGenerator<ProgressJson>>;
  /** Waits for room, unless `on_conflict` says otherwise or `signal` aborts. */
  lease(size: LeaseRequest, options?: { signal?: AbortSignal }): Promise<ClientLease>;
}

/** A client of the daemon in the state folder `home`, or at the control address `url`. By default, the CLI's daemon. */
export function connect(address: { home?: string; url?: string; token?: string } = {}): Client {
  const daemon = Transport.to(address);
  const stop = async (id: string) => void (await daemon.post(workloadPath(id, "/stop")));
  return {
    status: () => daemon.get("/status"),
    models: async () => (await daemon.get<{ models: ModelJson[] }>("/models")).models,
    show: (id) => daemon.get(workloadPath(id)),
    why: (id) => daemon.get(workloadPath(id, "/why")),
    stop,
    park: (id) => daemon.post(workloadPath(id, "/park")),
    unpark: (id) => daemon.post(workloadPath(id, "/unpark")),

    async load(model, { onProgress, ...body } = {}) {
      const path = `/models/${encodeURIComponent(model)}/load`;
      for await (const { event, data } of await daemon.events("POST", path, { body })) {
        if (event === "result") return data as WorkloadJson;
        if (event === "error") throw new HotdeskError((data as { error: ErrorJson }).error);
        onProgress?.(data as ProgressJson);
      }
      throw connectionLost();
    },

    async submit(job) {
      const request = { ...job, ...jobContextOf(daemon, job), kind: "job" };
      return (await daemon.post<ReceiptJson>("/workloads", request)).ids as [string, ...string[]];
    },

    async wait(idOrName) {
      const { id } = await daemon.get<WorkloadJson>(workloadPath(idOrName, "?own=true"));
      return waitForEnd(daemon, id);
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
      const pid = daemon.remote ? {} : { pid: process.pid };
      const request = { name, on_conflict: "wait", ...size, kind: "reservation", ...pid };
      const { id, gpus } = (await daemon.post<ReceiptJson>("/workloads", request, signal)).workload;
      const env = variablesOf(await daemon.get(workloadPath(id, "/launch")));
      return {
        id,
        gpus,
        env,
        extend: (by) => daemon.post(workloadPath(id, "/extend"), { by }),
        release: () => stop(id),
        [Symbol.asyncDispose]: () => stop(id),
      };
    },
  };
}
