import type { Vendor } from "../vendor.js";
import { findCards } from "./cards.js";
import { renderNodeOf, withFigures } from "./devices.js";
import { productNameOf } from "./names.js";

/** Every Intel processor has its GPU at this address. */
const BUILT_IN = "0000:00:02.0";
/** Level Zero takes an empty mask for all devices, so a missing device stands for none. */
const NO_DEVICE = "99";

export const intel: Vendor = {
  name: "intel",
  pci: {
    id: "0x8086",
    label: "Intel",
    fix: "To use that GPU, load the i915 or xe driver, and put the daemon's user in the render group.",
  },
  async read(tools, context) {
    // Level Zero numbers the cards first, and then the built-in GPU.
    const cards = findCards(tools.root, ["i915", "xe"]).sort(
      (a, b) => Number(a.bus === BUILT_IN) - Number(b.bus === BUILT_IN),
    );
    const found = cards.map((card, index) => {
      const unified = card.bus === BUILT_IN;
      const name = `Intel ${productNameOf(tools.root, card) ?? "GPU"}`;
      const identity = { uuid: `Intel-${card.bus}`, index, name, vendor: intel.name, bus: card.bus };
      return { card: { ...card, unified }, device: { ...identity, runtimeId: `${index}`, unified } };
    });
    return found.length > 0 ? { devices: await withFigures(tools, context, found) } : undefined;
  },
  classOf: ({ unified }) => (unified ? "built-in" : "vulkan"),
  expose: (devices) => ({
    ZE_AFFINITY_MASK: devices.map(({ runtimeId }) => runtimeId).join(",") || NO_DEVICE,
    ZE_ENABLE_PCI_ID_DEVICE_ORDER: "1",
  }),
  passIn: (devices) => ({ nodes: devices.map(renderNodeOf) }),
};
