import type { Problem } from "../../common/problem.js";
import { type Device, type DeviceNumbers, deviceIndexOf, labelOf } from "./hardware.js";

const simplify = (text: string): string => text.toLowerCase().replaceAll(/[\s_-]+/g, " ");

/** A selector is an index (`0`, or `0:1` for a MIG slice), a UUID or its prefix, or a part of the name. */
export function selects(selector: string, device: Pick<Device, "uuid" | "name"> & DeviceNumbers): boolean {
  if (/^\d{1,2}(:\d+)?$/.test(selector)) {
    return selector === deviceIndexOf(device) || selector === `${device.index}`;
  }
  const wanted = selector.toLowerCase();
  const uuid = device.uuid.toLowerCase();
  if (/^(gpu|mig)-/.test(wanted)) return uuid.startsWith(wanted);
  // A short number such as 4090 is a name, whatever some UUID happens to start with.
  if (wanted.length >= 6 && (uuid.startsWith(wanted) || uuid.startsWith(wanted, 4))) return true;
  return simplify(device.name).includes(simplify(selector));
}

export function unknownDevice(selector: string, devices: readonly Device[], ofModel?: string): Problem {
  const known = devices.map((device) => `${labelOf(device)} (${device.name}, ${device.uuid})`);
  const where = ofModel ? `, from the \`device\` or CUDA_VISIBLE_DEVICES of ${ofModel}` : "";
  return {
    code: "unknown_device",
    message: `No GPU matches "${selector}"${where}. hotdesk has ${known.join(", ") || "no GPU to use"}.`,
    hint: "Name a device by its index, its UUID or a part of its name, and check `gpus.exclude`.",
  };
}
