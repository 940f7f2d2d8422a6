/** The request that creates a container, for Docker and for Podman. */

import { CPU_PERIOD_US, quotaUsOf } from "../cgroups/cgroup.js";
import type { EngineCall } from "./api.js";
import type { Facts } from "./facts.js";
import type { ContainerSpec } from "./spec.js";

/** The output that a runtime keeps for a daemon that is down, or behind. Each line costs some 50 bytes more. */
const LOG_MIB = 256;
const LOOPBACK = "127.0.0.1";

export const creationOf = (spec: ContainerSpec, facts: Facts): EngineCall & { path: string; body: object } =>
  facts.isPodman
    ? { path: "/v4.0.0/libpod/containers/create", query: {}, body: forPodman(spec) }
    : { path: "/containers/create", query: { name: spec.name }, body: forDocker(spec, facts) };

function forDocker(spec: ContainerSpec, { cdiDevices }: Facts): object {
  const { client, port, cards, centiCpus } = spec;
  // CDI survives a reload of systemd, which cuts a container off from cards that it got by request.
  const byCdi = cards.cdi.every((name) => cdiDevices.includes(name));
  const request = byCdi
    ? { Driver: "cdi", DeviceIDs: cards.cdi }
    : { Driver: "", DeviceIDs: cards.requests, Capabilities: [["gpu"]] };
  const env = { ...spec.env, ...(!byCdi && { NVIDIA_VISIBLE_DEVICES: cards.requests.join(",") }) };
  return {
    Image: spec.image,
    Labels: spec.labels,
    Entrypoint: spec.entrypoint,
    Cmd: spec.command,
    Env: Object.entries(env).map(([key, value]) => `${key}=${value}`),
    User: spec.user,
    WorkingDir: spec.workdir ?? "",
    ...(client && { Tty: client.tty, OpenStdin: true, StdinOnce: true, AttachStdin: true }),
    ...(port !== null && { ExposedPorts: { [`${port}/tcp`]: {} } }),
    HostConfig: {
      Init: spec.init,
      CgroupParent: spec.cgroupParent,
      Memory: spec.memoryBytes ?? 0,
      MemorySwap: spec.swapBytes ?? 0,
      NanoCpus: (centiCpus ?? 0) * 1e7,
      PidsLimit: spec.pids ?? undefined,
      OomScoreAdj: spec.oomScore ?? undefined,
      ShmSize: spec.shmBytes,
      GroupAdd: spec.groups,
      NetworkMode: spec.network,
      ...(port !== null && {
        PortBindings: { [`${port}/tcp`]: [{ HostIp: LOOPBACK, HostPort: `${port}` }] },
      }),
      Mounts: spec.mounts.map(({ source, target, readOnly }) => ({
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
      SecurityOpt: ["label=disable", ...(spec.isConfined ? ["no-new-privileges"] : [])],
      ...(spec.isConfined && { CapDrop: ["ALL"] }),
      LogConfig: client
        ? { Type: "none" }
        : // Docker's default log driver keeps only valid UTF-8.
          { Type: "local", Config: { "max-size": `${LOG_MIB / 2}m`, "max-file": "2", compress: "false" } },
    },
  };
}

/** Uses Podman's own API, as its copy of Docker's drops device requests and mangles CDI names. */
function forPodman(spec: ContainerSpec): object {
  const { client, port, cards, network, memoryBytes, swapBytes, centiCpus } = spec;
  return {
    name: spec.name,
    image: spec.image,
    labels: spec.labels,
    entrypoint: spec.entrypoint,
    command: spec.command,
    env: spec.env,
    user: spec.user,
    groups: spec.groups,
    // With crun, the user keeps the groups that open the cards and their shared folders.
    annotations: { "run.oci.keep_original_groups": spec.groups.length === 0 ? "1" : "0" },
    work_dir: spec.workdir ?? "",
    create_working_dir: true,
    ...(client && { terminal: client.tty, stdin: true }),
    init: spec.init,
    cgroup_parent: spec.cgroupParent,
    resource_limits: {
      ...(memoryBytes !== null && { memory: { limit: memoryBytes, swap: swapBytes ?? undefined } }),
      ...(centiCpus !== null && { cpu: { quota: quotaUsOf(centiCpus), period: CPU_PERIOD_US } }),
      ...(spec.pids !== null && { pids: { limit: spec.pids } }),
    },
    oom_score_adj: spec.oomScore ?? undefined,
    shm_size: spec.shmBytes,
    ...(/^(host|none|bridge|slirp4netns|pasta)$/.test(network)
      ? { netns: { nsmode: network } }
      : { netns: { nsmode: "bridge" }, Networks: { [network]: {} } }),
    portmappings: port === null ? [] : [{ host_ip: LOOPBACK, host_port: port, container_port: port }],
    mounts: spec.mounts.map(({ source, target, readOnly }) => ({
      type: "bind",
      source,
      destination: target,
      options: ["rbind", readOnly ? "ro" : "rw"],
    })),
    devices: [...cards.cdi, ...cards.nodes].map((path) => ({ path })),
    selinux_opts: ["disable"],
    ...(spec.isConfined && { cap_drop: ["ALL"], no_new_privileges: true }),
    log_configuration: client
      ? { driver: "none" }
      : { driver: "k8s-file", path: spec.spool, size: LOG_MIB * 2 ** 20 },
  };
}
