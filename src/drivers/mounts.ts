import type { Mount } from "../core/index.js";

/** The later of two mounts at one target wins. */
export const withoutOverlaps = (mounts: Mount[]): Mount[] => [
  ...new Map(mounts.map((mount) => [mount.target, mount])).values(),
];

/** A mount on such a folder would hide the image's own files. */
export const isSystemFolder = (path: string): boolean =>
  /^\/((bin|sbin|lib\w*|etc|usr|var|opt|run)\/?|(dev|proc|sys|usr\/(bin|lib\w*))(\/.*)?|usr\/local\/?)?$/.test(
    path,
  );
