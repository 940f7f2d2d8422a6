/** Everything that the rest of the program may use of the core. */

export { advance, watchesActivity } from "./advance.js";
export { explain, verdictOf } from "./explain/explain.js";
export { describePartialCards } from "./explain/shortfall.js";
export { cpuBudgetOf, type HostBudget, memoryBudgetOf } from "./ledger/budget.js";
export { freeOf, type Ledger, leasedOf, leasesOn, ledgerOf, NO_FOREIGN_USE } from "./ledger/ledger.js";
export { ownGrants } from "./ledger/other-daemons.js";
export { amountFor, type Options, type Part, place } from "./ledger/placement.js";
export { AS_IT_IS, asTasksSee, type Rooms, roomsOf } from "./ledger/room.js";
export { spareHostMibOf } from "./ledger/spare-memory.js";
export { admissionOf } from "./policy/admission.js";
export {
  AVAILABILITIES,
  type Availability,
  availabilityOf,
  prospectOf,
  setsThatFit,
} from "./policy/availability.js";
export { describeCaps } from "./policy/caps.js";
export { containersOf, modelsLaunchedWith } from "./policy/containers.js";
export { expiryOf, lapseOf, ttlOf } from "./policy/deadlines.js";
export { claimFor, demandOf } from "./policy/demand.js";
export { learnedSizeOf } from "./policy/learned-size.js";
export { fitsHost, freeRoomTestFor, hostRoomForCopy, sizeTestFor } from "./policy/model-room.js";
export { waitingSinceMs } from "./policy/order.js";
export { isOffCard, isRunningOrParked, parkObstacleOf } from "./policy/parking.js";
export { describeClaim, pausedProblem, SHUTTING_DOWN } from "./policy/problems.js";
export { mayLengthen, mayShorten } from "./policy/reloads.js";
export { victimsOfPause } from "./policy/victims.js";
export { failedTeardownsOf } from "./rules/barrier.js";
export { mayRequeue } from "./rules/tasks.js";
export { describeXid, lastXidNote } from "./rules/xid.js";
export { type BacklogEntry, JOBS_PER_TURN } from "./state/backlog.js";
export {
  amountOf,
  type Claim,
  CPU,
  isCard,
  MEMORY,
  type PoolId,
  type Portion,
  resized,
  type Share,
  type SizeChange,
} from "./state/claim.js";
export {
  type Container,
  type ContainerOptions,
  DRIVERS,
  imageKeyOf,
  type Mount,
  RUNTIMES,
  type RuntimeName,
  type RuntimeReading,
} from "./state/containers.js";
export {
  type Changes,
  type Effect,
  type EndedAttempt,
  NOTICE_TYPES,
  type Notice,
  PROGRESS_PHASES,
  type Progress,
} from "./state/effects.js";
export { END_REASONS, type EndReason, RETRIED, satisfiesAfter } from "./state/end.js";
export type {
  ClientState,
  Event,
  EventOf,
  Exit,
  MemoryKill,
  OutOfMemory,
} from "./state/events.js";
export {
  bestClassOf,
  type Device,
  type DeviceClass,
  type DeviceProcess,
  deviceIndexOf,
  type GpuFault,
  type GpuReading,
  type HostReading,
  isReadable,
  labelOf,
  NO_FIGURES,
  NOISE_MIB,
  type SessionActivity,
  type XidError,
} from "./state/hardware.js";
export {
  countedOn,
  type IdleClock,
  type Lease,
  leaseDefaultFields,
  type NestedRun,
  type NestedShare,
  type ServiceState,
  type Suspension,
} from "./state/lease.js";
export {
  type Estimate,
  exclusionsOf,
  type LearnedSize,
  type ModelSpec,
  modelFieldsOf,
  type Weights,
} from "./state/model.js";
export type { CheckpointCall, CheckpointResult } from "./state/parking.js";
export { selects, unknownDevice } from "./state/selectors.js";
export { hasReached, type Sensor, type SensorName } from "./state/sensors.js";
export { type Budget, type Caps, NO_CAPS, type Settings } from "./state/settings.js";
export {
  type CardGrant,
  holderOf,
  isKernelOf,
  jobsNeeding,
  liveWorkload,
  liveWorkloads,
  managedDevices,
  modelOf,
  nameableDevices,
  newState,
  type OtherGrant,
  type Pause,
  pauseOf,
  queuedCount,
  queuedWorkloads,
  type State,
  straySelectors,
} from "./state/state.js";
export type { Submission, TermChanges } from "./state/submission.js";
export {
  accountKey,
  arrayIdOf,
  ON_CONFLICT,
  type OnConflict,
  type Params,
  PLAIN_TASK,
  SIGNAL_TARGETS,
  type SignalTarget,
  type Task,
} from "./state/task.js";
export {
  type Holder,
  idOf,
  isConflict,
  isEnding,
  isHolder,
  isMakingRoom,
  isParkedTask,
  isUp,
  isWaiter,
  KINDS,
  type Kind,
  mayBeOffCard,
  nameOf,
  newQueueEntry,
  type Phase,
  STATES,
  type StopRequest,
  Workload,
  type WorkloadState,
} from "./state/workload.js";
