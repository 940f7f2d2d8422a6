/** Everything that the rest of the program may use of the core. */

export { advance, watchesActivity } from "./advance.js";
export { cpuBudgetOf, type HostBudget, memoryBudgetOf } from "./budget.js";
export { type Caps, describeCaps, NO_CAPS } from "./caps.js";
export { amountOf, type Claim, CPU, isCard, MEMORY, type PoolId, type Portion, type Share } from "./claim.js";
export { lapseOf } from "./clocks.js";
export { claimFor, demandOf, describeClaim } from "./demand.js";
export {
  type Changes,
  type ClientState,
  type Effect,
  type Event,
  type EventOf,
  type Exit,
  type MemoryKill,
  NOTICE_TYPES,
  type Notice,
  type OutOfMemory,
  PROGRESS_PHASES,
  type Progress,
  type Submission,
} from "./events.js";
export { explain, verdictOf } from "./explain.js";
export { countedOn, NOISE_MIB } from "./foreign.js";
export type { Sensor, SensorName } from "./gauges.js";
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
  type SessionActivity,
  type XidError,
} from "./hardware.js";
export { type Ledger, leasedOf, leasesOn, ledgerOf, NO_FOREIGN_USE } from "./ledger.js";
export { exclusionsOf, expiryOf } from "./models.js";
export { waitingSinceMs } from "./order.js";
export { type CardGrant, type OtherGrant, ownGrants } from "./other-daemons.js";
export { isOnAnyOf, pausedProblem, pauseOf } from "./pause.js";
export { amountFor, type Options, type Part, place } from "./placement.js";
export { launchRefusal, SHUTTING_DOWN } from "./refusal.js";
export {
  CHECK_RESULTS,
  MAX_CHECK_MESSAGE,
  REHEARSAL_CHECKS,
  type Rehearsal,
  type RehearsalCheck,
} from "./rehearsal.js";
export { isKernelOf } from "./restarts.js";
export { AS_IT_IS, asTasksSee, type Rooms, roomsOf } from "./room.js";
export {
  type Container,
  type ContainerOptions,
  containersOf,
  DRIVERS,
  imageKeyOf,
  type Mount,
  RUNTIMES,
  type RuntimeName,
  type RuntimeReading,
} from "./runtimes.js";
export { selects, straySelectors, unknownDevice } from "./selectors.js";
export { describePartialCards } from "./shortfall.js";
export { learnedSizeOf } from "./sizes.js";
export { spareHostMibOf } from "./spare-memory.js";
export {
  type Budget,
  type Estimate,
  holderOf,
  jobsNeeding,
  type LearnedSize,
  liveWorkload,
  type ModelSpec,
  managedDevices,
  modelOf,
  nameableDevices,
  newState,
  type Pause,
  type Settings,
  type State,
  type Weights,
} from "./state.js";
export { AVAILABILITIES, type Availability, availabilityOf, prospectOf, setsThatFit } from "./together.js";
export {
  accountKey,
  arrayIdOf,
  END_REASONS,
  type End,
  type EndReason,
  type Holder,
  type IdleClock,
  idOf,
  isConflict,
  isHolder,
  isUp,
  KINDS,
  type Kind,
  type Lease,
  type NestedRun,
  type NestedShare,
  nameOf,
  ON_CONFLICT,
  type OnConflict,
  PLAIN_TASK,
  RETRIED,
  type ServiceState,
  STATES,
  type StopRequest,
  satisfiesAfter,
  type Task,
  type Workload,
  type WorkloadState,
} from "./workload.js";
export { describeXid, lastXidNote } from "./xid.js";
