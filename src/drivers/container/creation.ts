/** A blueprint in each runtime's words. */
import { CPU_PERIOD_US, quotaUsOf } from "../cgroups/cgroup.js";
import type { Blueprint } from "./blueprint.js";
import type { Facts } from "./facts.js";

/** What the runtime keeps for a daemon that is down, or behind. Each line costs it some 50 bytes more. */
const LOG_MIB = 256;
const LOOPBACK = "127.0.0.1";

export interface Creation {
  path: string;
  query: Record<string, string>;
  body: object;
}

export const creationOf = (blueprint: Blueprint, facts: Facts): Creation =>
  facts.isPodman
    ? { path: "/v4.0.0/libpod/containers/create", query: {}, body: forPodman(blueprint) }
    : { path: "/containers/create", query: { name: blueprint.name }, body: forDocker(blueprint, facts) };

function forDocker(blueprint: Blueprint, { cdiDevices }: Facts): object {
  const { client, port, cards, centiCpus } = blueprint;
  // CDI survives a reload of systemd, which cuts a container off from cards that it got by request.
  const byCdi = cards.cdi.every((name) => cdiDevices.includes(name));
  const request = byCdi
    ? { Driver: "cdi", DeviceIDs: cards.cdi }
    : { Driver: "", DeviceIDs: cards.requests, Capabilities: [["gpu"]] };
  const env = { ...blueprint.env, ...(!byCdi && { NVIDIA_VISIBLE_DEVICES: cards.requests.join(",") }) };
  return {
    Image: blueprint.image,
    Labels: blueprint.labels,
    Entrypoint: blueprint.entrypoint,
    Cmd: blueprint.command,
    Env: Object.entries(env).map(([key, value]) => `${key}=${value}`),
    User: blueprint.user,
    WorkingDir: blueprint.workdir ?? "",
    ...(client && { Tty: client.tty, OpenStdin: true, StdinOnce: true, AttachStdin: true }),
    ...(port !== null && { ExposedPorts: { [`${port}/tcp`]: {} } }),
    HostConfig: {
      Init: blueprint.init,
      CgroupParent: blueprint.cgroupParent,
      Memory: blueprint.memoryBytes ?? 0,
      MemorySwap: blueprint.swapBytes ?? 0,
      NanoCpus: (centiCpus ?? 0) * 1e7,
      PidsLimit: blueprint.pids ?? undefined,
      OomScoreAdj: blueprint.oomScore ?? undefined,
      ShmSize: blueprint.shmBytes,
      GroupAdd: blueprint.groups,
      NetworkMode: blueprint.network,
      ...(port !== null && {
        PortBindings: { [`${port}/tcp`]: [{ HostIp: LOOPBACK, HostPort: `${port}` }] },
      }),
      Mounts: blueprint.mounts.map(({ source, target, readOnly }) => ({
        Type: "bind",
        Source: source,
        Target: target,
        ReadOnly: readOnly,
      })),
      Devices: cards.nodes.map((node) => ({
        PathOnHost: node,
        PathInContainer: node,
        CgroupPermissions: "rw",
      })),
      DeviceRequests: request.DeviceIDs.length > 0 ? [request] : [],
      // Under SELinux, neither the user's folders nor the cards could be opened otherwise.
      SecurityOpt: ["label=disable", ...(blueprint.isConfined ? ["no-new-privileges"] : [])],
      ...(blueprint.isConfined && { CapDrop: ["ALL"] }),
      LogConfig: client
        ? { Type: "none" }
        : // Its default keeps only what is UTF-8.
          { Type: "local", Config: { "max-size": `${LOG_MIB / 2}m`, "max-file": "2", compress: "false" } },
    },
  };
}

/** Its own form of this call, as its copy of Docker's drops device requests and mangles CDI names. */
function forPodman(blueprint: Blueprint): object {
  const { client, port, cards, network, memoryBytes, swapBytes, centiCpus } = blueprint;
  return {
    name: blueprint.name,
    image: blueprint.image,
    labels: blueprint.labels,
    entrypoint: blueprint.entrypoint,
    command: blueprint.command,
    env: blueprint.env,
    user: blueprint.user,
    groups: blueprint.groups,
    // With crun, the user keeps the groups that open the cards and their shared folders.
    annotations: { "run.oci.keep_original_groups": blueprint.groups.length === 0 ? "1" : "0" },
    work_dir: blueprint.workdir ?? "",
    create_working_dir: true,
    ...(client && { terminal: client.tty, stdin: true }),
    init: blueprint.init,
    cgroup_parent: blueprint.cgroupParent,
    resource_limits: {
      ...(memoryBytes !== null && { memory: { limit: memoryBytes, swap: swapBytes ?? undefined } }),
      ...(centiCpus !== null && { cpu: { quota: quotaUsOf(centiCpus), period: CPU_PERIOD_US } }),
      ...(blueprint.pids !== null && { pids: { limit: blueprint.pids } }),
    },
    oom_score_adj: blueprint.oomScore ?? undefined,
    shm_size: blueprint.shmBytes,
    ...(/^(host|none|bridge|slirp4netns|pasta)$/.test(network)
      ? { netns: { nsmode: network } }
      : { netns: { nsmode: "bridge" }, Networks: { [network]: {} } }),
    portmappings: port === null ? [] : [{ host_ip: LOOPBACK, host_port: port, container_port: port }],
    mounts: blueprint.mounts.map(({ source, target, readOnly }) => ({
      type: "bind",
      source,
      destination: target,
      options: ["rbind", readOnly ? "ro" : "rw"],
    })),
    devices: [...cards.cdi, ...cards.nodes].map((path) => ({ path })),
    selinux_opts: ["disable"],
    ...(blueprint.isConfined && { cap_drop: ["ALL"], no_new_privileges: true }),
    log_configuration: client
      ? { driver: "none" }
      : { driver: "k8s-file", path: blueprint.spool, size: LOG_MIB * 2 ** 20 },
  };
}
