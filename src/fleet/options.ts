export interface FleetOptions {
  /** Valkey's. It may hold a password. */
  url: string;
  name: string;
  /** This host's gateway, as its peers reach it. `null` is where it listens. */
  advertise: string | null;
  secret: string;
  heartbeatMs: number;
  expiryMs: number;
  allowRoot: boolean;
  /** By key: a digest of each setting that ought to be alike on every host. */
  fingerprints: Record<string, string>;
}
