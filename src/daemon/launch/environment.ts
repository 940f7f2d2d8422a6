/** What an attempt is given of its lease. */

import {
  amountOf,
  type Claim,
  type ContainerOptions,
  CPU,
  type Device,
  type Holder,
  idOf,
  isCard,
  MEMORY,
  managedDevices,
  type NestedShare,
  nameableDevices,
  type State,
} from "../../core/index.js";
import type { ContainerLaunch } from "../../drivers/driver.js";
import { type Limits, NO_LIMITS } from "../../drivers/driver.js";
import { exposeOnly } from "../../hardware/gpus.js";
import type { EnvChanges } from "../../hardware/vendor.js";
import { ollamaDefaults } from "../../hardware/vulkan.js";
import type { CardShare } from "./default-variables.js";

export interface Given {
  variables: EnvChanges;
  /** Variables that a user's own win over. */
  defaults: Record<string, string>;
  /** Those that it may use. */
  cards: Device[];
  /** Of those that it does not have whole. */
  shares: CardShare[];
}

/** A whole-card lease with less than this is short of room for models, or for pinned ones. */
const NEARLY_WHOLE = 0.9;

function sharesOf(state: State, { vram }: Claim, { portions, devices }: NestedShare): CardShare[] {
  return state.devices.flatMap(({ uuid, unified, ...device }) => {
    const portion = portions.find(({ pool }) => pool === uuid);
    const mib = unified && typeof vram === "number" ? vram : portion?.amount;
    const totalMib = unified ? state.host?.totalMib : device.totalMib;
    if (!devices.includes(uuid) || !mib || !totalMib) return [];
    return portion?.whole && mib >= NEARLY_WHOLE * totalMib ? [] : { mib, totalMib };
  });
}

/** With `nested`, what a run inside its lease is given. */
export function givenTo(state: State, holder: Holder, nested?: { claim: Claim; share: NestedShare }): Given {
  const { lease } = holder;
  const { claim, share } = nested ?? { claim: holder.claim, share: lease };
  const portions = share.portions.filter(({ pool }) => isCard(pool));
  const shown = devicesToShow(state, claim.gpus, share.devices);
  const variables = {
    HOTDESK_ID: idOf(holder),
    HOTDESK_VRAM_MIB: portions.length > 0 ? portions.map(({ amount }) => amount).join(",") : undefined,
    // A container has no other cards, and numbers its own anew.
    ...(shown && !lease.container && exposeOnly(shown, state.devices)),
  };
  return {
    variables,
    defaults: shown && !lease.container ? ollamaDefaults(shown, state.devices) : {},
    cards: shown ?? managedDevices(state),
    shares: sharesOf(state, claim, share),
  };
}

/** Nothing, where the program is to see what it would see without hotdesk. */
function devicesToShow(state: State, gpus: number | "every", granted: string[]): Device[] | undefined {
  if (gpus === 0) return [];
  // The command's own flags may name any card that is not excluded.
  const nameable = nameableDevices(state);
  if (gpus === "every") return nameable.length < state.devices.length ? nameable : undefined;
  // A machine with no GPU that we know of may still have one that the engine knows of.
  if (state.devices.length === 0) return undefined;
  return granted.flatMap((uuid) => state.devices.find((device) => device.uuid === uuid) ?? []);
}

/** They are the lease's, which has its VRAM too where that is the host's memory. A size of 0 is no limit. */
export function limitsOf({ task, lease }: Holder, stated = { memory: false, cpus: false }): Limits {
  return {
    ...NO_LIMITS,
    parent: task ? "jobs" : "models",
    memoryMib: (stated.memory && amountOf(lease.portions, MEMORY)) || null,
    centiCpus: (stated.cpus && amountOf(lease.portions, CPU)) || null,
  };
}

export function containerFor(
  { kind, name, lease: { portions, devices } }: Holder,
  options: ContainerOptions,
  rest: Pick<ContainerLaunch, "cards" | "port" | "client" | "isConfined">,
): ContainerLaunch {
  return { ...options, ...rest, lease: { kind, name, portions, devices } };
}
