/**
 * The program that makes the calls into a GPU driver. Such a call can hang, and only a process can be killed.
 * It runs the probe that its argument names for each message, and ends when its parent disconnects.
 */
import { messageOf } from "../common/problem.js";

const PROBES = {
  nvml: async () => (await import("./nvidia/nvml.js")).readNvml,
  drm: async () => (await import("./drm/figures.js")).readFigures,
  vulkan: async () => (await import("./vulkan-devices.js")).listVulkanDevices,
};

export type ProbeName = keyof typeof PROBES;
type ProbeOf<Name extends ProbeName> = Awaited<ReturnType<(typeof PROBES)[Name]>>;
export type ProbeRequest<Name extends ProbeName> = Parameters<ProbeOf<Name>>[0];
export type ProbeAnswer<Name extends ProbeName> = ReturnType<ProbeOf<Name>>;
export type ProbeReply = { answer: unknown } | { error: string };

const probe = PROBES[process.argv[2] as ProbeName]();

process.on("message", async (request) => {
  const reply: ProbeReply = await probe
    .then((run) => ({ answer: run(request as never) }))
    .catch((error) => ({ error: messageOf(error) }));
  process.send?.(reply);
});
