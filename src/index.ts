/** The package's whole public interface. */
export type {
  DetailsJson as WorkloadDetails,
  ErrorJson as ErrorDetail,
  ModelJson as Model,
  ProgressJson as Progress,
  StatusJson as Status,
  WhyJson as Why,
  WorkloadJson as Workload,
} from "./api/answers.js";
export { type Client, connect, type JobRequest, type Lease, type LeaseRequest } from "./client/client.js";
export { HotdeskError } from "./client/errors.js";
export type { OnConflict } from "./core/index.js";
