/** A card's name, from the lists of PCI IDs that distributions install. */
import { join } from "node:path";
import { readText, readValue } from "../../system/proc.js";
import type { DrmCard } from "./cards.js";

const PCI_IDS = ["usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids"];

/** Names are cached, as pci.ids has over a megabyte. */
const known = new Map<string, string | undefined>();

export function productNameOf(root: string, card: DrmCard): string | undefined {
  const [vendor, device, revision] = ["vendor", "device", "revision"].map(
    (name) => readValue(card.folder, name)?.match(/^0x([\da-f]+)$/)?.[1],
  );
  if (!vendor || !device) return undefined;
  const key = [root, vendor, device, revision].join();
  if (!known.has(key)) {
    const product = card.driver === "amdgpu" ? inAmdgpuIds(root, device, revision) : undefined;
    known.set(key, product ?? inPciIds(root, vendor, device));
  }
  return known.get(key);
}

/** libdrm's list tells apart the products that share one chip, by their revision. */
const inAmdgpuIds = (root: string, device: string, revision = ""): string | undefined =>
  readText(join(root, "usr/share/libdrm/amdgpu.ids"))?.match(
    new RegExp(`^${device},\\s*${revision},\\s*(.+)$`, "im"),
  )?.[1];

function inPciIds(root: string, vendor: string, device: string): string | undefined {
  const list = PCI_IDS.map((file) => readText(join(root, file))).find(Boolean) ?? "";
  const ofVendor = list.split(/^(?=[\da-f]{4} )/m).find((block) => block.startsWith(vendor));
  return ofVendor?.match(new RegExp(`^\\t${device} +(.+)$`, "m"))?.[1];
}
