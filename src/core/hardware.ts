/** What the hardware said, as the core takes it in. `null` is unknown, never zero. */

export interface DeviceProcess {
  pid: number;
  name: string;
  usedMib: number | null;
  /** Set when the pid is a live process that this daemon can see. */
  user?: string;
  /** Set when the process belongs to one of our attempts. */
  token?: string;
}

export interface Device {
  uuid: string;
  /** A MIG slice has the index of its card, and a `slice` number. */
  index: number;
  slice?: number;
  name: string;
  vendor: string;
  /** Its PCI address, where its device file has to be found by that. */
  bus?: string | undefined;
  /** What the vendor's runtime calls it in a list of visible devices. */
  runtimeId: string;
  /** It has no memory of its own, and draws on the host's. */
  unified: boolean;
  totalMib: number | null;
  usedMib: number | null;
  /** Less than total minus used: drivers reserve some. */
  freeMib: number | null;
  utilizationPercent: number | null;
  processes: DeviceProcess[] | null;
}

export interface GpuFault {
  vendor: string;
  message: string;
  /** It takes a person or a reboot to mend, as opposed to a slow or busy driver. */
  lasting: boolean;
}

export interface GpuReading {
  devices: Device[];
  faults: GpuFault[];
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
}

/** Signs of a person's work in one session or reservation. */
export interface Signs {
  /** CPU time so far. */
  cpuMs: number | null;
  /** The last input in its terminal, or the last time that a cell ran. */
  workAtMs: number | null;
  /** Its server should have said whether a cell runs, and did not. */
  unknown: boolean;
}

export const isReadable = (device: Device): boolean =>
  device.unified || (device.usedMib !== null && device.freeMib !== null);

export const indexOf = (device: Pick<Device, "index" | "slice">): string =>
  device.slice === undefined ? `${device.index}` : `${device.index}:${device.slice}`;

export const labelOf = (device: Device): string => `GPU ${indexOf(device)}`;
