/** Makes what was written of a container, in the config or in a submission, into its options. */
import { realpathSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { ContainerOptions, DRIVERS, Mount } from "../core/index.js";
import { isSystemFolder, withoutOverlaps } from "../drivers/mounts.js";
import { defaultRuntime } from "../drivers/runtimes.js";
import { statOf } from "../engines/sizes/files.js";
import { expandHome } from "../system/home.js";
import type { WrittenMount } from "./container-units.js";

export interface ContainerKeys {
  image?: string | undefined;
  driver?: (typeof DRIVERS)[number] | undefined;
  mounts: WrittenMount[];
  workdir?: string | undefined;
  shmSize?: number | undefined;
  user?: string | undefined;
  entrypoint?: string | undefined;
  network?: string | undefined;
}

export interface MountContext {
  /** What a relative source is read against. */
  base: string;
  /** Mounted where it is, and worked in. */
  folder: string | undefined;
  /** To be readable where they are. */
  files: string[];
}

/** The key that makes no sense beside the others, and why. */
export function contradictionIn({
  image,
  driver,
  mounts,
  ...rest
}: ContainerKeys): [keyof ContainerKeys, string] | undefined {
  if (image !== undefined)
    return driver === "process" ? ["driver", "A plain process cannot have an image."] : undefined;
  if (driver !== undefined && driver !== "process") return ["driver", `${driver} needs an image.`];
  const keys = ["workdir", "shmSize", "user", "entrypoint", "network"] as const;
  const idle = mounts.length > 0 ? "mounts" : keys.find((key) => rest[key] !== undefined);
  return idle && [idle, "It is for a container, and there is no image."];
}

export function containerOf(
  written: ContainerKeys,
  { base, folder, files }: MountContext,
): ContainerOptions | undefined {
  const { image, driver, workdir, shmSize, user, entrypoint, network } = written;
  if (image === undefined || driver === "process") return undefined;
  const own = folder === undefined || isSystemFolder(folder) ? undefined : folder;
  const inPlace = (path: string, readOnly: boolean): Mount => ({ source: path, target: path, readOnly });
  const stated = written.mounts.map(({ source, target, readOnly }) => {
    const path = resolve(base, expandHome(source));
    return { source: path, target: target ?? path, readOnly };
  });
  return {
    image,
    driver: driver ?? defaultRuntime(),
    mounts: withoutOverlaps([
      ...files.flatMap(foldersOf).map((path) => inPlace(path, true)),
      ...(own === undefined ? [] : [inPlace(own, false)]),
      ...stated,
    ]),
    workdir: workdir ?? own ?? null,
    shmMib: shmSize ?? null,
    user: user ?? null,
    entrypoint: entrypoint ?? null,
    network: network ?? null,
  };
}

/** Shards lie beside a model's file, and in Hugging Face's cache it is a link to another folder. */
function foldersOf(file: string): string[] {
  const stat = statOf(file);
  return [file, ...(stat ? [realpathSync(file)] : [])].map((path) => {
    const folder = path.match(/^.*\/models--[^/]+/)?.[0] ?? (stat?.isDirectory() ? path : dirname(path));
    return isSystemFolder(folder) ? path : folder;
  });
}
