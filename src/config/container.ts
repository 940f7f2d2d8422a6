/** Turns the container keys of a model or a submission into container options. */
import { realpathSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { ContainerOptions, DRIVERS, Mount } from "../core/index.js";
import { isSystemFolder, withoutOverlaps } from "../drivers/mounts.js";
import { defaultRuntime } from "../drivers/runtimes.js";
import { statOf } from "../engines/sizes/files.js";
import { expandHome } from "../system/home.js";
import type { WrittenMount } from "./container-units.js";

interface ContainerKeys {
  image?: string | undefined;
  driver?: (typeof DRIVERS)[number] | undefined;
  mounts: WrittenMount[];
  workdir?: string | undefined;
  shmSize?: number | undefined;
  user?: string | undefined;
  entrypoint?: string | undefined;
  network?: string | undefined;
}

interface MountContext {
  /** The folder that a relative source is resolved against. */
  base: string;
  /** The working folder, which is mounted at its own path. */
  folder: string | undefined;
  /** Files that have to be readable at their own paths. */
  files: string[];
}

/** The key that makes no sense beside the others, and why. */
export function contradictionIn(written: ContainerKeys): [keyof ContainerKeys, string] | undefined {
  const { image, driver, mounts } = written;
  if (image !== undefined)
    return driver === "process" ? ["driver", "A plain process cannot have an image."] : undefined;
  if (driver !== undefined && driver !== "process") return ["driver", `${driver} needs an image.`];
  const keys = ["workdir", "shmSize", "user", "entrypoint", "network"] as const;
  const idle = mounts.length > 0 ? "mounts" : keys.find((key) => written[key] !== undefined);
  return idle && [idle, "It is for a container, and there is no image."];
}

export function containerOf(written: ContainerKeys, context: MountContext): ContainerOptions | undefined {
  const { base, folder, files } = context;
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

/** Shards lie beside a model's file, and in Hugging Face's cache the file is a link to another folder. */
function foldersOf(file: string): string[] {
  const stat = statOf(file);
  return [file, ...(stat ? [realpathSync(file)] : [])].map((path) => {
    const folder = path.match(/^.*\/models--[^/]+/)?.[0] ?? (stat?.isDirectory() ? path : dirname(path));
    return isSystemFolder(folder) ? path : folder;
  });
}
