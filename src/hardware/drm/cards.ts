/** Finds AMD's and Intel's cards in sysfs. Reads only files that the kernel answers without asking the card. */
import { constants, readlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { ifThere, listFolder } from "../../system/proc.js";
import { mayAccess } from "../../system/programs.js";
import { pciAddressOf } from "../reading.js";

export interface DrmCard {
  /** The PCI device's folder in sysfs. */
  folder: string;
  bus: string;
  driver: string;
  /** Such as `renderD128`. */
  renderNode: string;
}

/** In the order of their PCI addresses. A card whose device file we may not open is of no use to our workloads either. */
export function findCards(root: string, drivers: string[]): DrmCard[] {
  const nodes = listFolder(join(root, "sys/class/drm"))?.filter((name) => /^renderD\d+$/.test(name)) ?? [];
  const cards = nodes.flatMap((renderNode) => {
    const folder = join(root, "sys/class/drm", renderNode, "device");
    const nameOf = (link: string) => basename(ifThere(() => readlinkSync(link)) ?? "");
    const [bus, driver] = [pciAddressOf(nameOf(folder)), nameOf(join(folder, "driver"))];
    const mayOpen = () => mayAccess(join(root, "dev/dri", renderNode), constants.R_OK | constants.W_OK);
    return bus && drivers.includes(driver) && mayOpen() ? { folder, bus, driver, renderNode } : [];
  });
  return cards.sort((a, b) => a.bus.localeCompare(b.bus));
}

export const hwmonOf = ({ folder }: DrmCard): string[] =>
  (listFolder(join(folder, "hwmon")) ?? []).map((name) => join(folder, "hwmon", name));
