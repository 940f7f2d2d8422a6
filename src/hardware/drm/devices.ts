import { join } from "node:path";
import { type Device, labelOf, NO_FIGURES } from "../../core/index.js";
import { listFolder } from "../../system/proc.js";
import { hardwareRoot, type ReadingContext, type Tools } from "../vendor.js";
import type { CardToRead, DrmFigures } from "./figures.js";

export interface FoundCard {
  card: CardToRead;
  device: Omit<Device, keyof DrmFigures>;
}

/** Most desktops have a built-in GPU that nothing is placed on. Its figures are read only while it is leased. */
export async function withFigures(
  tools: Tools,
  { leased }: ReadingContext,
  found: FoundCard[],
): Promise<Device[]> {
  const wanted = found.filter(({ device }) => !device.unified || leased.includes(device.uuid));
  const cards = wanted.map(({ card }) => card);
  const figures = cards.length > 0 ? await tools.probe("drm", { root: tools.root, cards }) : [];
  return found.map((one) => ({
    ...one.device,
    ...NO_FIGURES,
    totalMib: null,
    ...figures[wanted.indexOf(one)],
    listsOwnProcesses: true,
  }));
}

export function renderNodeOf(device: Device): string {
  const names = device.bus && listFolder(join(hardwareRoot(), "sys/bus/pci/devices", device.bus, "drm"));
  const node = names ? names.find((name) => name.startsWith("renderD")) : undefined;
  if (!node) throw new Error(`${labelOf(device)} has no device file in /dev/dri to pass in`);
  return `/dev/dri/${node}`;
}
