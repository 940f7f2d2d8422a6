/** Takes in what the hardware said, and decides how soon to ask again. */
import { MEMORY } from "./claim.js";
import { attribute, recordUse } from "./foreign.js";
import { finishRead } from "./gauges.js";
import type { Device, DeviceProcess, GpuReading, HostReading } from "./hardware.js";
import { sum } from "./numbers.js";
import type { State } from "./state.js";
import type { Step } from "./step.js";
import type { Lease } from "./workload.js";

const usedBy = (device: Device, pick: (process: DeviceProcess) => boolean): number =>
  sum((device.processes ?? []).filter(pick), ({ usedMib }) => usedMib ?? 0);

/** Whether the devices list the lease's processes, so that a card that does not holds none. */
const isListed = (devices: Device[], lease: Lease): boolean =>
  !lease.outside && devices.some((device) => usedBy(device, ({ token }) => token === lease.token) > 0);

export function takeGpuReading(step: Step, { devices, faults }: GpuReading): void {
  const { state } = step;
  finishRead(step, "gpu");
  // A card that cannot be read has not gone away: it stays, with unknown use.
  const unread = state.devices
    .filter((old) => faults.some(({ vendor }) => vendor === old.vendor))
    .filter((old) => !devices.some(({ uuid }) => uuid === old.uuid))
    .map((old) => ({ ...old, usedMib: null, freeMib: null, utilizationPercent: null, processes: null }));
  state.devices = [...devices, ...unread].sort(
    (a, b) => a.vendor.localeCompare(b.vendor) || a.index - b.index,
  );
  state.faults = faults;
  state.faultySinceMs = faults.length > 0 ? (state.faultySinceMs ?? step.nowMs) : null;
}

export function measureDevices(state: State): void {
  const tokens = new Set([...state.holders].map(({ lease }) => lease.token));
  const isUnowned = ({ token }: DeviceProcess) => token === undefined || !tokens.has(token);
  for (const device of state.devices) {
    const ownMib = (lease: Lease) => usedBy(device, ({ token }) => token === lease.token);
    if (device.unified) {
      for (const { lease } of state.holders) recordUse(lease, device.uuid, ownMib(lease));
    } else if (device.usedMib !== null) {
      attribute(state, device.uuid, {
        usedMib: device.usedMib,
        useOf: (lease) => (isListed(state.devices, lease) ? ownMib(lease) : null),
        strangersMib: usedBy(device, ({ token, user }) => token === undefined && user !== undefined),
        unownedMib: usedBy(device, isUnowned),
      });
    }
  }
}

export function takeHostReading(step: Step, reading: HostReading): void {
  finishRead(step, "host");
  step.state.host = reading;
}

export function measureHost(state: State): void {
  const { host } = state;
  if (!host) return;
  const unified = state.devices.filter((device) => device.unified);
  const useOf = (lease: Lease) => {
    const ownMib = host.attemptMib.get(lease.token);
    const onGpu = unified.some(({ uuid }) => lease.devices.includes(uuid));
    if (ownMib === undefined || lease.outside || (onGpu && !isListed(unified, lease))) return null;
    return ownMib + sum(unified, ({ uuid }) => lease.measured.get(uuid) ?? 0);
  };
  const usedMib = host.totalMib - (host.availableMib ?? host.totalMib);
  attribute(state, MEMORY, { usedMib, useOf, strangersMib: 0, unownedMib: 0 });
}

/** Often while a reading could change a decision, and rarely otherwise. */
export function readingPeriodMs(state: State): number {
  const holders = [...state.holders];
  if ([...state.waiters].some(({ queue }) => queue.onConflict !== "spare")) {
    return [...state.foreign.values()].some(({ awaitedMib }) => awaitedMib > 0) ? 100 : 1000;
  }
  if (holders.some(({ lease }) => !lease.service || (lease.unsized && lease.service.inFlight > 0)))
    return 1000;
  return holders.length > 0 || state.waiters.size > 0 ? 15_000 : 60_000;
}
