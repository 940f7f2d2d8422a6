/** Readings of the hardware, as the core takes them in. `null` is unknown, never zero. */

export interface DeviceProcess {
  pid: number;
  name: string;
  usedMib: number | null;
  /** The process is not known to compute: it may be a desktop, or a Vulkan program. */
  graphics?: true;
  /** The process's own part of the card's utilization, where the driver can tell. */
  busyPercent?: number;
  /** Set when the pid is a live process that this daemon can see. */
  user?: string;
  /** Set when the process belongs to one of this daemon's attempts. */
  token?: string;
  /** Why that attempt cannot be parked while it has this process, as a clause. */
  parkObstacle?: string;
}

/** Best first. `compute` has its maker's own runtime: CUDA, ROCm or Metal. `vulkan` is any other card. */
const DEVICE_CLASSES = ["compute", "vulkan", "built-in"] as const;
export type DeviceClass = (typeof DEVICE_CLASSES)[number];

export interface Device {
  uuid: string;
  /** A MIG slice has the index of its card, and a `slice` number. */
  index: number;
  slice?: number;
  /** The UUID of a MIG slice's card. */
  cardUuid?: string;
  name: string;
  vendor: string;
  /** The PCI address, as `0000:01:00.0`. */
  bus?: string | undefined;
  driverVersion?: string | undefined;
  /** The device's name in its vendor's list of visible devices, such as CUDA_VISIBLE_DEVICES. */
  runtimeId: string;
  /** The device's place in Vulkan's list. `null` if Vulkan does not list it, and unset if Vulkan was not asked. */
  vulkanIndex?: number | null;
  /** The device has no memory of its own, and draws on the host's. */
  unified: boolean;
  /** The most host memory that a unified device can use, where its driver sets a limit. */
  sharedLimitMib?: number;
  class?: DeviceClass;
  /** Why only work that names the device is placed on it, as a clause. */
  namedOnly?: string;
  /** In exclusive compute mode, the card takes one process at a time. */
  exclusive?: boolean;
  /** An MPS server runs the work of the card's processes. */
  mps?: boolean;
  /** The process list comes from this daemon's /proc, so an attempt that is not in it holds nothing. */
  listsOwnProcesses?: true;
  /** The driver gives no total use, so `usedMib` leaves out every process whose own use is unknown. */
  countsOnlyListed?: boolean;
  /** Why nothing on the device can be parked, as a clause, or `null` if it can. Unset if its vendor has no parking. */
  parkObstacle?: string | null;
  /** `doctor --gpu` has failed on this card with this driver. */
  hasFailedRehearsal?: boolean;
  totalMib: number | null;
  usedMib: number | null;
  /** Less than total minus used, as drivers reserve some. */
  freeMib: number | null;
  utilizationPercent: number | null;
  powerWatts?: number | null;
  temperatureCelsius?: number | null;
  processes: DeviceProcess[] | null;
}

/** An error that NVIDIA's driver has reported for a card. */
export interface XidError {
  uuid: string;
  xid: number;
}

export interface GpuFault {
  vendor: string;
  message: string;
  /** The fault takes a person or a reboot to mend, unlike a slow or busy driver. */
  lasting: boolean;
}

export interface GpuReading {
  devices: Device[];
  faults: GpuFault[];
  /** The errors since the last reading. */
  xidErrors?: XidError[];
}

export interface HostReading {
  totalMib: number;
  availableMib: number | null;
  /** The least of the machine's size and the limits set above the daemon. */
  limitMib: number;
  limitCentiCpus: number;
  /** The wall clock's time, less the core's. */
  wallOffsetMs: number;
  /** Anonymous and shared memory of each attempt, by token. */
  attemptMib: ReadonlyMap<string, number>;
  /** The tokens of attempts whose processes do not show here, so that no card can tell what they use. */
  hidden?: ReadonlySet<string>;
  /** By pid: the parked processes that have ended, or that someone has frozen. */
  parkedProcesses?: ReadonlyMap<number, "ended" | "frozen">;
}

/** Evidence of a person's work in one session or reservation. */
export interface SessionActivity {
  /** CPU time so far. */
  cpuMs: number | null;
  /** The last input in the session's terminal, or the last time that a cell ran. */
  workAtMs: number | null;
  /** The notebook server should have said whether a cell runs, and did not. */
  unknown: boolean;
}

export const NO_FIGURES = {
  usedMib: null,
  freeMib: null,
  utilizationPercent: null,
  powerWatts: null,
  temperatureCelsius: null,
  processes: null,
} as const;

/** Work that names no device goes only to this class: a CUDA job would fail on the others, and a built-in GPU is slow. */
export const bestClassOf = (devices: readonly Device[]): DeviceClass | undefined =>
  DEVICE_CLASSES.find((one) => devices.some((device) => device.class === one && !device.namedOnly));

export const isReadable = (device: Device): boolean =>
  device.unified || (device.usedMib !== null && device.freeMib !== null);

/** A whole card has no `slice` in the core, and `null` in the API's answers. */
export type DeviceNumbers = { index: number; slice?: number | null };

export const deviceIndexOf = ({ index, slice }: DeviceNumbers): string =>
  slice == null ? `${index}` : `${index}:${slice}`;

export const labelOf = (device: Device): string => `GPU ${deviceIndexOf(device)}`;

/** A desktop's use of a card varies by this much. */
export const NOISE_MIB = 64;
