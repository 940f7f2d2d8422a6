/** Every choice about a new container, in terms that fit any runtime. */
import { statSync } from "node:fs";
import { basename } from "node:path";
import { passIn } from "../../hardware/gpus.js";
import type { Passthrough } from "../../hardware/vendor.js";
import { ownUser, type User } from "../../system/user.js";
import { TOKEN_VARIABLE } from "../../system/wrapper.js";
import { KILLED_FIRST } from "../cgroups/oom-order.js";
import type { ContainerLaunch } from "../driver.js";
import type { ImageLaunch } from "../runtime.js";
import { type Facts, networkOf } from "./facts.js";
import type { Image } from "./image.js";

export interface ContainerSpec
  extends Pick<ContainerLaunch, "mounts" | "workdir" | "port" | "client" | "isConfined"> {
  name: string;
  image: string;
  labels: Record<string, string>;
  cgroupParent: string | undefined;
  /** Where Podman is to write its output. */
  spool: string | undefined;
  /** `null` keeps the image's. */
  entrypoint: string[] | null;
  command: string[];
  env: Record<string, string>;
  user: string;
  groups: string[];
  network: string;
  shmBytes: number;
  memoryBytes: number | null;
  /** Memory and swap together. */
  swapBytes: number | null;
  centiCpus: number | null;
  pids: number | null;
  /** `null` keeps the runtime's default. */
  oomScore: number | null;
  cards: Omit<Passthrough, "env">;
  /** A first process that passes signals on. The kernel drops those that a pid 1 does not handle. */
  init: boolean;
}

type ContainerPlacement = Pick<ContainerSpec, "name" | "labels" | "cgroupParent" | "spool"> & {
  token: string;
  mostCentiCpus: number;
};

/** The runtime itself cannot start with less. */
const LEAST_MEMORY_MIB = 6;

export function specOf(
  { argv, env, limits, container, user: owner = ownUser() }: ImageLaunch,
  image: Image,
  facts: Facts,
  placement: ContainerPlacement,
): ContainerSpec {
  const { env: cardEnv, ...cards } = passIn(container.cards);
  const { enforces } = facts;
  const identity = identityOf(owner, container.user, facts, image, cards.nodes);
  const memoryBytes =
    limits.memoryMib !== null && enforces.memory
      ? Math.max(limits.memoryMib, LEAST_MEMORY_MIB) * 2 ** 20
      : null;
  const variables = Object.entries({
    ...identity.env,
    ...env,
    ...cardEnv,
    [TOKEN_VARIABLE]: placement.token,
  });
  const network = networkOf(facts, container.network);
  return {
    ...container,
    ...identity,
    ...placement,
    ...commandOf(argv, container.entrypoint, image),
    network,
    cards,
    memoryBytes,
    init: true,
    // Podman would look for a short name in other places than it has just pulled it from.
    image: facts.isPodman ? image.Id : container.image,
    env: Object.fromEntries(variables.flatMap(([key, value]) => (value === undefined ? [] : [[key, value]]))),
    port: network === "host" ? null : container.port,
    // The default 64 MiB is too little for PyTorch. Half of the memory is what a host has.
    shmBytes: (container.shmMib ?? Math.ceil(facts.machine.memoryMib / 2)) * 2 ** 20,
    pids: limits.pids,
    oomScore: limits.isKilledFirst ? KILLED_FIRST : null,
    swapBytes: enforces.swap ? memoryBytes : null,
    centiCpus:
      limits.centiCpus !== null && enforces.cpu
        ? Math.min(limits.centiCpus, facts.machine.centiCpus, placement.mostCentiCpus)
        : null,
  };
}

/** As in `docker run`, but a program that is the image's entrypoint already is not named twice. */
function commandOf(argv: string[], asked: string | null, image: Image) {
  const [own] = image.Config?.Entrypoint ?? [];
  const imageCommand = asked === "" && argv.length === 0 ? (image.Config?.Cmd ?? []) : undefined;
  const [program = "", ...args] = asked ? [asked, ...argv] : (imageCommand ?? argv);
  if (own !== undefined && basename(own) === program) return { entrypoint: [own], command: args };
  return asked === null || program === ""
    ? { entrypoint: null, command: argv }
    : { entrypoint: [program], command: args };
}

/** Makes the container's files belong to `owner`. Under a rootless runtime, root inside is that user. */
function identityOf(owner: User, asked: string | null, facts: Facts, image: Image, nodes: string[]) {
  const { uid, gid, groups, name } = owner;
  const nodeGroups = nodes.map((node) => statSync(node).gid);
  if (facts.isRootless) return { user: asked ?? "0:0", groups: [], env: {} };
  if (asked !== null || uid === 0)
    return { user: asked ?? "0:0", groups: [...new Set(nodeGroups)].map(String), env: {} };
  // The image does not know this user, and many programs ask for a name and a home to write to.
  const hasHome = image.Config?.Env?.some((entry) => entry.startsWith("HOME="));
  return {
    user: `${uid}:${gid}`,
    groups: [...new Set([...groups, ...nodeGroups.filter(Boolean)])].map(String),
    env: { USER: name, LOGNAME: name, ...(!hasHome && { HOME: "/tmp" }) },
  };
}
