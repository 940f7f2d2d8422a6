import { createHash } from "node:crypto";
import { hostname } from "node:os";
import type { Findings } from "./findings.js";
import type { FleetOptions } from "./options.js";
import type { ConfigFile } from "./schema.js";
import { isMapping } from "./source.js";
import { HOST_NAME } from "./units.js";

/** Whoever can read Valkey, or record a connection, can try guesses at the secret without limit. */
const LEAST_SECRET_LENGTH = 32;
/** 32 random hex digits have about 24 distinct pairs, and fewer than this once in a million. */
const LEAST_PAIRS = 12;

/** Pairs of neighbours that come again, or that count up or down, add nothing to a secret. */
function isGuessable(secret: string): boolean {
  const pairs = [...secret.matchAll(/(?=(.)(.))/gs)].flatMap(([, first = "", second = ""]) =>
    Math.abs(first.charCodeAt(0) - second.charCodeAt(0)) > 1 ? first + second : [],
  );
  return secret.length < LEAST_SECRET_LENGTH || new Set(pairs).size < LEAST_PAIRS;
}

const digest = (value: unknown): string =>
  createHash("sha256")
    .update(JSON.stringify(value, (_, part) => (isMapping(part) ? Object.entries(part).sort() : part)))
    .digest("hex")
    .slice(0, 12);

export function fleetOf(file: ConfigFile, findings: Findings): FleetOptions | undefined {
  const { fleet, jobs, sessions, sharing, projects } = file;
  if (!fleet) return undefined;
  const { url, secret, heartbeat, expiry, allowRoot, name = hostname().replace(/\..*/, "") } = fleet;
  const error = (key: string, message: string) => findings.error(["fleet", key], message);
  if (!HOST_NAME.test(name) || name === "any")
    error(
      "name",
      `"${name}" is not a valid host name. Use up to 63 letters, digits, dots and dashes, other than "any".`,
    );
  if (heartbeat < 50) error("heartbeat", "It has to be at least 50ms.");
  if (expiry < 2 * heartbeat || expiry > 3_600_000)
    error("expiry", "It has to be at least twice the heartbeat, and at most 1h.");
  if (isGuessable(secret))
    error(
      "secret",
      `It could be guessed, as it has fewer than ${LEAST_SECRET_LENGTH} characters or repeats itself. Make one with \`openssl rand -hex 32\`, and give it to every host.`,
    );
  const shared = { jobs, sessions, sharing, projects, "fleet.heartbeat": heartbeat, "fleet.expiry": expiry };
  return {
    url,
    name,
    secret,
    allowRoot,
    heartbeatMs: heartbeat,
    expiryMs: expiry,
    advertise: fleet.advertise === undefined ? null : new URL(fleet.advertise).origin,
    fingerprints: Object.fromEntries(Object.entries(shared).map(([key, value]) => [key, digest(value)])),
  };
}
