/** Parses a container's keys and flags. */
import { isAbsolute, resolve } from "node:path";
import { DRIVERS, type Mount } from "../core/index.js";
import { didYouMean } from "../system/nearest.js";
import { UnitError } from "./units.js";

export function parseImage(text: string): string {
  const name = text.trim();
  if (name.length > 400 || !/^\w[\w.:-]*(\/\w[\w.:-]*)*(@\w+:[\da-f]+)?$/.test(name))
    throw new UnitError(
      `"${text.slice(0, 100)}" is not an image's name. Write it like pytorch/pytorch:latest.`,
    );
  return name;
}

export function parseDriver(text: string): (typeof DRIVERS)[number] {
  const driver = DRIVERS.find((name) => name === text.trim().toLowerCase());
  if (!driver)
    throw new UnitError(`"${text}" is not a driver.${didYouMean(text, DRIVERS)} Use ${DRIVERS.join(", ")}.`);
  return driver;
}

export function parseWorkdir(text: string): string {
  if (!isAbsolute(text)) throw new UnitError("A path in a container has to start with /.");
  return resolve(text);
}

/** The source may be relative. With no target, the mount keeps its path. */
export type WrittenMount = Omit<Mount, "target"> & { target: string | undefined };

export function parseMount(text: string): WrittenMount {
  const [, source, target, mode] = text.match(/^([^:]+)(?::(?!r[ow]$)([^:]+))?(?::(r[ow]))?$/) ?? [];
  if (source === undefined)
    throw new UnitError(`"${text}" is not a mount. Write it like /data, ./data:/data or /data:ro.`);
  return { source, target: target && parseWorkdir(target), readOnly: mode === "ro" };
}
