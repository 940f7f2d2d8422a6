import type { Portion } from "../../core/claim.js";
import type { Device } from "../../core/hardware.js";
import type { ContainerOptions, Mount } from "../../core/runtimes.js";
import type { Kind } from "../../core/workload.js";
import type { Identity } from "../../system/proc.js";

/** What its labels say: enough to put it on the ledger again with no other record. */
export interface Tenant {
  kind: Kind;
  name: string;
  portions: Portion[];
  devices: string[];
}

export interface ContainerLaunch extends ContainerOptions {
  tenant: Tenant;
  /** It gets no capabilities, and can gain no privileges. */
  isConfined: boolean;
  cards: Device[];
  /** That it serves on. Unless it shares our network, that is published on our loopback. */
  port: number | null;
  /** Set if a client takes its streams. */
  client: { process: Identity; tty: boolean } | null;
}

/** Of two at one target, the later stands. */
export const withoutOverlaps = (mounts: Mount[]): Mount[] => [
  ...new Map(mounts.map((mount) => [mount.target, mount])).values(),
];

/** These would cover the image's own files. */
export const isSystemFolder = (path: string): boolean =>
  /^\/((bin|sbin|lib\w*|etc|usr|var|opt|run)\/?|(dev|proc|sys|usr\/(bin|lib\w*))(\/.*)?|usr\/local\/?)?$/.test(
    path,
  );
