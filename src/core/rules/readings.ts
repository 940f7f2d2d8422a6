/** Takes in what the hardware said, and decides how soon to ask again. */

import { clamp, sum } from "../../common/numbers.js";
import { MEMORY, SHARED_MEMORY } from "../state/claim.js";
import {
  type Device,
  type DeviceProcess,
  type GpuReading,
  type HostReading,
  NO_FIGURES,
} from "../state/hardware.js";
import type { Lease } from "../state/lease.js";
import type { SensorName } from "../state/sensors.js";
import type { State } from "../state/state.js";
import type { Step } from "../state/step.js";
import { type Holder, isSettling } from "../state/workload.js";
import { attribute, recordUse } from "./attribution.js";
import { finishRead } from "./sensors.js";
import { noteXidError } from "./xid.js";

const usedBy = (device: Device, pick: (process: DeviceProcess) => boolean): number =>
  sum(device.processes ?? [], (process) => (pick(process) ? (process.usedMib ?? 0) : 0));

const isListed = (devices: Device[], lease: Lease): boolean =>
  devices.some((device) => usedBy(device, ({ token }) => token === lease.token) > 0);

/** Whether a device that lists no process of the lease can be believed to hold nothing of it. */
function isVisible(state: State, { task, lease, parked }: Holder, device: Device): boolean {
  const { processes } = device;
  if (lease.outside || state.host?.hidden?.has(lease.token)) return false;
  if (processes && device.listsOwnProcesses)
    return processes.every(({ token, usedMib }) => token !== lease.token || usedMib !== null);
  if (!processes?.every(({ usedMib }) => usedMib !== null)) return false;
  // A ready model with nothing listed may be using Vulkan. A shell or a job may just not have begun.
  return ((task ?? parked) !== undefined && state.driverReportsOurPids) || isListed(state.devices, lease);
}

export function takeGpuReading(step: Step, { devices, faults, xidErrors = [] }: GpuReading): void {
  const { state } = step;
  finishRead(step, "gpu");
  // A card that cannot be read has not gone away: it stays, with unknown use.
  const unread = state.devices
    .filter((old) => faults.some(({ vendor }) => vendor === old.vendor))
    .filter((old) => !devices.some(({ uuid }) => uuid === old.uuid))
    .map((old) => ({ ...old, ...NO_FIGURES }));
  state.devices = [...devices, ...unread].sort((a, b) => a.index - b.index);
  for (const error of xidErrors) noteXidError(step, error);
  state.faults = faults;
  state.faultySinceMs = faults.length > 0 ? (state.faultySinceMs ?? step.nowMs) : null;
}

export function measureDevices(state: State): void {
  const tokens = new Set([...state.holders].map(({ lease }) => lease.token));
  // A desktop is on every card that has a screen, and is no reason to refuse that card whole.
  const isUnowned = ({ token, graphics }: DeviceProcess) =>
    !graphics && (token === undefined || !tokens.has(token));
  const listedByDriver = state.devices.filter((device) => !device.listsOwnProcesses);
  state.driverReportsOurPids ||= [...state.holders].some(({ lease }) => isListed(listedByDriver, lease));
  for (const device of state.devices) {
    const ownMib = (lease: Lease) => usedBy(device, ({ token }) => token === lease.token);
    if (device.unified) {
      for (const holder of state.holders) {
        recordUse(holder.lease, device.uuid, ownMib(holder.lease));
        if (device.sharedLimitMib) measureSharedMemory(state, holder, device);
      }
    } else if (device.usedMib !== null) {
      attribute(state, device.uuid, {
        sensor: "gpu",
        usedMib: device.usedMib,
        useOf: (holder) => (isVisible(state, holder, device) ? ownMib(holder.lease) : null),
        omitsUnseen: device.countsOnlyListed,
        foreignMib: usedBy(device, ({ token, user }) => token === undefined && user !== undefined),
        unownedMib: usedBy(device, isUnowned),
      });
    }
  }
}

/** A loaded model with no stated `vram` counts as what it has mapped, which on the CPU is nothing. */
function measureSharedMemory(state: State, holder: Holder, device: Device): void {
  const { lease, claim } = holder;
  if (!lease.devices.includes(device.uuid) || !isVisible(state, holder, device)) return;
  recordUse(lease, SHARED_MEMORY, lease.measured.get(device.uuid) ?? 0);
  if (claim.vram === null && state.sensors.gpu.finished >= (lease.readyMark?.gpu ?? Infinity))
    lease.portions = lease.portions.filter(({ pool }) => pool !== SHARED_MEMORY);
}

export function takeHostReading(step: Step, reading: HostReading): void {
  finishRead(step, "host");
  step.state.host = reading;
}

export function measureHost(state: State): void {
  const { host } = state;
  if (!host) return;
  const unified = state.devices.filter((device) => device.unified);
  const useOf = (holder: Holder) => {
    const { lease } = holder;
    const ownMib = host.attemptMib.get(lease.token);
    const hidden = unified.some(
      (device) => lease.devices.includes(device.uuid) && !isVisible(state, holder, device),
    );
    if (ownMib === undefined || lease.outside || hidden) return null;
    return ownMib + sum(unified, ({ uuid }) => lease.measured.get(uuid) ?? 0);
  };
  const usedMib = host.totalMib - (host.availableMib ?? host.totalMib);
  attribute(state, MEMORY, {
    sensor: "host",
    usedMib,
    useOf,
    foreignMib: 0,
    unownedMib: 0,
  });
}

/** The hardware is read often while a reading could change a decision or catch a peak, and rarely otherwise. */
export function readingPeriodsMs(state: State, nowMs: number): Record<SensorName, number> {
  let hardware = state.holders.size > 0 || state.waiters.size > 0 ? 15_000 : 60_000;
  let [sessions, parkedSessions] = [Infinity, Infinity];
  const isAwaited = [...state.foreign.values()].some(({ awaitedMib }) => awaitedMib > 0);
  for (const { kind, queue } of state.lanes.heads()) {
    const { code } = queue.verdict;
    if (queue.onConflict === "spare" || code === "start_time") continue;
    const isUrgent = kind === "model" || code === "foreign_use" || code === "gpu_unverifiable";
    hardware = Math.min(hardware, isAwaited ? 100 : isUrgent ? 1000 : 5000);
  }
  for (const holder of state.holders) {
    const { lease, task } = holder;
    if (holder.state === "starting" || (lease.unsized && lease.service?.inFlight))
      hardware = Math.min(hardware, 1000);
    if (isSettling(holder)) hardware = Math.min(hardware, 100);
    if (task) hardware = Math.min(hardware, clamp((nowMs - lease.grantedAtMs) / 4, 500, 15_000));
    const idleMs = Math.min(task?.clocks?.idleMs ?? Infinity, state.settings.idleWhenWantedMs);
    if (lease.idle) sessions = Math.min(sessions, clamp(idleMs / 4, 250, 15_000));
    // Whoever comes back to a parked session waits until that is noticed.
    if (lease.idle && holder.parked && !holder.queue) parkedSessions = 2000;
  }
  return { gpu: Math.min(hardware, sessions), host: hardware, sessions: Math.min(sessions, parkedSessions) };
}
