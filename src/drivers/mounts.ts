import type { Mount } from "../core/index.js";

/** Of two at one target, the later stands. */
export const withoutOverlaps = (mounts: Mount[]): Mount[] => [
  ...new Map(mounts.map((mount) => [mount.target, mount])).values(),
];

/** These would cover the image's own files. */
export const isSystemFolder = (path: string): boolean =>
  /^\/((bin|sbin|lib\w*|etc|usr|var|opt|run)\/?|(dev|proc|sys|usr\/(bin|lib\w*))(\/.*)?|usr\/local\/?)?$/.test(
    path,
  );
