/** Capacity, leases and foreign use of every pool. The ledger is derived from the state, and never stored. */

import { sum } from "../../common/numbers.js";
import { CPU, MEMORY, type PoolId, partOf, SHARED_MEMORY } from "../state/claim.js";
import { type Device, isReadable } from "../state/hardware.js";
import { countedOn } from "../state/lease.js";
import { selects } from "../state/selectors.js";
import { foreignUse, nameableDevices, type State } from "../state/state.js";
import type { Holder } from "../state/workload.js";
import { cpuBudgetOf, memoryBudgetOf } from "./budget.js";
import { unallocatedByOthers } from "./other-daemons.js";

export interface PoolAccount {
  pool: PoolId;
  /** The amount that can be leased when nothing else uses the pool. `Infinity` for a budget that is off. */
  capacity: number;
  /** The part of the capacity that no task is given. */
  modelRoom: number;
  leases: Map<Holder, number>;
  foreign: number;
  /** `doubtful` and `awaited` memory is expected back soon: it delays a grant, but causes no eviction or refusal. */
  doubtful: number;
  awaited: number;
  /** The most foreign use that a whole-pool claim puts up with: in all, and by compute processes. */
  tolerates: { foreign: number; compute: number };
  foreignCompute: number;
  /** The card takes one process, so it has room for no one while anyone is on it. */
  exclusive?: boolean;
}

export type Ledger = Map<PoolId, PoolAccount>;

export const NO_FOREIGN_USE = {
  foreign: 0,
  doubtful: 0,
  awaited: 0,
  foreignCompute: 0,
  tolerates: { foreign: Infinity, compute: Infinity },
};

export function ledgerOf(state: State): Ledger {
  const devices = nameableDevices(state);
  const cards = devices.filter((device) => !device.unified && isReadable(device));
  const sharedLimitMib = sum(devices, (device) => device.sharedLimitMib ?? 0);
  const accounts = [
    ...cards.map((card) => cardAccount(state, card)),
    memoryAccount(state),
    plainAccount(state, CPU, cpuBudgetOf(state).capacity),
    ...(sharedLimitMib > 0 ? [plainAccount(state, SHARED_MEMORY, sharedLimitMib)] : []),
  ];
  return new Map(accounts.map((account) => [account.pool, account]));
}

export const leasedOf = (account: PoolAccount): number => sum(account.leases.values(), (amount) => amount);

/** Equal to the measured free amount, less the headroom and the grants that are not yet allocated. */
export const freeOf = (account: PoolAccount): number =>
  account.capacity - account.foreign - account.doubtful - leasedOf(account);

export function leasesOn(state: State, pool: PoolId): Map<Holder, number> {
  const leases = new Map<Holder, number>();
  for (const holder of state.holders) {
    const amount = countedOn(holder.lease, pool);
    if (amount > 0) leases.set(holder, amount);
  }
  return leases;
}

const usableMibOf = ({ usedMib, freeMib }: Device): number => (usedMib ?? 0) + (freeMib ?? 0);

const capacityOf = ({ settings }: State, card: Device): number =>
  Math.max(0, usableMibOf(card) - settings.headroomMib);

export function modelRoomOn(state: State, card: Device): number {
  const share = state.settings.modelRoom.find(({ selector }) => selects(selector, card))?.share ?? 0;
  return partOf(capacityOf(state, card), share);
}

function cardAccount(state: State, card: Device): PoolAccount {
  const use = foreignUse(state, card.uuid);
  const grantedMib = unallocatedByOthers(state, card, use.mib);
  return {
    pool: card.uuid,
    capacity: capacityOf(state, card),
    modelRoom: modelRoomOn(state, card),
    leases: leasesOn(state, card.uuid),
    foreign: use.mib + grantedMib,
    doubtful: use.doubtfulMib,
    awaited: use.awaitedMib,
    foreignCompute: use.computeMib + grantedMib,
    tolerates: {
      foreign: (card.totalMib ?? usableMibOf(card)) / 4,
      compute: state.settings.foreignToleranceMib,
    },
    exclusive: card.exclusive === true,
  };
}

function memoryAccount(state: State): PoolAccount {
  const { host, settings } = state;
  const { capacity, ceiling } = memoryBudgetOf(state);
  const account = plainAccount(state, MEMORY, capacity);
  // A stated budget is believed, whatever else the machine is doing.
  if (settings.memoryBudget !== "auto" || !host) return account;
  const use = foreignUse(state, MEMORY);
  // Other programs may fill the memory beyond hotdesk's limit without taking anything from its budget.
  const beyondMib = host.totalMib - ceiling;
  const unified = state.devices.filter((device) => device.unified);
  const takenMib = use.mib + sum(unified, (device) => unallocatedByOthers(state, device, use.mib));
  const foreign = Math.max(0, takenMib - beyondMib);
  const doubtful = Math.max(0, takenMib + use.doubtfulMib - beyondMib) - foreign;
  return { ...account, foreign, doubtful, awaited: Math.min(use.awaitedMib, foreign) };
}

function plainAccount(state: State, pool: PoolId, capacity: number): PoolAccount {
  return { pool, capacity, modelRoom: 0, leases: leasesOn(state, pool), ...NO_FOREIGN_USE };
}
