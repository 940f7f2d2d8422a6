import { isCard } from "../core/claim.js";
import type { Device } from "../core/hardware.js";
import { managedDevices, type State } from "../core/state.js";
import type { Holder } from "../core/workload.js";
import { exposeOnly } from "../hardware/gpus.js";
import type { Variables } from "../hardware/vendor.js";

/** What an attempt is told of its lease. */
export function leaseVariables(state: State, { id, claim, lease }: Holder): Variables {
  const cards = lease.portions.filter(({ pool }) => isCard(pool));
  const shown = devicesToShow(state, claim.gpus, lease.devices);
  return {
    HOTDESK_ID: `${id}`,
    HOTDESK_VRAM_MIB: cards.length > 0 ? cards.map(({ amount }) => amount).join(",") : undefined,
    ...(shown && exposeOnly(shown, state.devices)),
  };
}

/** Nothing, where the program is to see what it would see without hotdesk. */
function devicesToShow(state: State, gpus: number | "every", granted: string[]): Device[] | undefined {
  if (gpus === 0) return [];
  const managed = managedDevices(state);
  if (gpus === "every") return managed.length < state.devices.length ? managed : undefined;
  // A machine with no GPU that we know of may still have one that the engine knows of.
  if (state.devices.length === 0) return undefined;
  return granted.flatMap((uuid) => state.devices.find((device) => device.uuid === uuid) ?? []);
}
