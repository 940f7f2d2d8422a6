/** The findings of `doctor` about Valkey and the fleet's hosts. */
import type { Redis } from "ioredis";
import { formatDuration, formatList } from "../../common/format.js";
import { error, type Finding, ok, warning } from "../../doctor/finding.js";
import { VERSION } from "../../system/version.js";
import type { FleetNetwork } from "./network.js";
import type { FleetPeers } from "./peers.js";
import type { Host } from "./row.js";

/** Checks the settings that lose data, of which BullMQ would only print a warning. */
export async function checkValkey(redis: Redis): Promise<Finding[]> {
  const info = await redis.info();
  const field = (name: string) => info.match(new RegExp(`^${name}:(.*?)\\r?$`, "m"))?.[1];
  const policy = field("maxmemory_policy") ?? "noeviction";
  // A hosted Valkey may forbid CONFIG.
  const snapshots = await redis.config("GET", "save").then(
    (answer) => (Array.isArray(answer) ? answer[1] : Object.values(answer as object)[0]),
    () => undefined,
  );
  return [
    policy !== "noeviction" &&
      warning(`Valkey may evict keys: its maxmemory-policy is ${policy}.`, "Set that to noeviction."),
    field("aof_enabled") === "0" &&
      snapshots === "" &&
      warning(
        "Valkey keeps nothing on disk, so a restart empties its queues and the mirror.",
        "Set `appendonly yes`.",
      ),
  ].filter((finding) => finding !== false);
}

export async function checkFleet(network: FleetNetwork, peers: FleetPeers): Promise<Finding[]> {
  const { valkey, registry, options } = network;
  const ofValkey = await network
    .refresh()
    .then(() => valkey.ask(({ redis }) => checkValkey(redis)))
    .catch(() => undefined);
  if (!ofValkey)
    return [error(valkey.fault?.message ?? "Valkey does not answer.", valkey.fault?.hint ?? "Check it.")];
  const known = registry.hosts.filter(({ row }) => !registry.leftOut.includes(row.name));
  return [
    ok(`This is ${options.name}, on Valkey at ${valkey.address}.`),
    ...ofValkey,
    ...registry.leftOut.map((name) =>
      warning(
        `${name} has a different secret, so it is left out.`,
        "Give every host the same `fleet.secret`.",
      ),
    ),
    ...(await Promise.all(known.map((host) => checkHost(network, peers, host)))).flat(),
  ];
}

async function checkHost({ options }: FleetNetwork, peers: FleetPeers, { row, state }: Host) {
  const { name, json, aheadMs } = row;
  const isOther = name !== options.name;
  const isSkewed = Math.abs(aheadMs) > Math.max(1000, (options.expiryMs - options.heartbeatMs) / 4);
  const skew = warning(
    `The clock of ${name} is ${formatDuration(Math.abs(aheadMs))} ${aheadMs > 0 ? "ahead of" : "behind"} Valkey's.`,
    "Have every machine keep its time by NTP: messages expire by the clock.",
  );
  const forgotten = "It is forgotten after 7 days.";
  if (row.hasLeft)
    return [warning(`${name} has shut down, or left the fleet.`, `Start its daemon. ${forgotten}`)];
  if (state !== "alive") {
    const message = `${name} has been silent for ${formatDuration(Date.now() - row.atMs)}.`;
    const silence = warning(message, `See whether its daemon runs, and reaches Valkey. ${forgotten}`);
    return isSkewed ? [silence, skew] : [silence];
  }
  const { fingerprints } = options;
  const different = Object.keys(fingerprints).filter((key) => row.fingerprints[key] !== fingerprints[key]);
  const trouble = json.address === null ? "it has no gateway" : isOther && (await peers.probe(row));
  const findings = [
    json.version !== VERSION &&
      warning(`${name} runs hotdesk ${json.version}, and this is ${VERSION}.`, "Upgrade the older one."),
    different.length > 0 &&
      warning(
        `${name} is set up differently, in ${formatList(different.map((key) => `\`${key}\``))}.`,
        "Use the same values on every host, or a job's defaults and limits depend on where it runs.",
      ),
    isSkewed && skew,
    trouble &&
      error(
        `The models and logs of ${name} cannot be reached${json.address ? ` at ${json.address}` : ""}: ${trouble}.`,
        `On ${name}, set \`listen\` to an address that the others can reach, and \`fleet.advertise\` if they know it by another. A proxy there has to forward the Upgrade header.`,
      ),
  ].filter((finding) => typeof finding === "object");
  if (findings.length > 0 || !isOther) return findings;
  return [ok(`${name} is ${json.paused ? "paused" : "alive"}, at ${json.address}.`)];
}
