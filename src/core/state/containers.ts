import type { Problem } from "../../common/problem.js";

export const RUNTIMES = ["docker", "podman"] as const;
export type RuntimeName = (typeof RUNTIMES)[number];
export const DRIVERS = ["process", ...RUNTIMES] as const;

export interface Container {
  driver: RuntimeName;
  image: string;
}

export interface Mount {
  source: string;
  target: string;
  readOnly: boolean;
}

/** A user's options for a container, stored as they are. `null` is the default. */
export interface ContainerOptions extends Container {
  mounts: Mount[];
  workdir: string | null;
  shmMib: number | null;
  user: string | null;
  /** An empty string clears the image's entrypoint. */
  entrypoint: string | null;
  network: string | null;
}

export interface RuntimeReading {
  fault: Problem | null;
  /** The most that the runtime's containers may have together. `Infinity` until the runtime has said. */
  memoryMib: number;
  centiCpus: number;
}

export const imageKeyOf = ({ driver, image }: Container): string => `${driver} ${image}`;
