/** Keeps Vulkan programs to their cards. Vulkan ignores the vendors' variables, and numbers devices in its own order. */
import { join } from "node:path";
import type { Device } from "../core/index.js";
import { isOutOfResources, listFolder } from "../system/proc.js";
import { nowMs } from "../system/time.js";
import type { EnvChanges, Tools } from "./vendor.js";
import type { VulkanDevice } from "./vulkan-devices.js";

/** Mesa's device selection layer would put the card of the caller's display first, and the daemon has no display. */
const FIXED_ORDER = { NODEVICE_SELECT: "1" };
const DRIVER_FOLDERS = ["usr/share/vulkan/icd.d", "etc/vulkan/icd.d"];

/** A driver may not be ready at boot. Each try can hold up a reading, so there are few. */
const RETRY = { afterMs: 60_000, tries: 3 };

interface VulkanListing {
  key: string;
  listed: VulkanDevice[] | undefined;
  atMs: number;
  tries: number;
}

/** A listing can take a second, so it is kept until the cards or Vulkan's drivers change. */
const listings = new WeakMap<Tools, VulkanListing>();

async function vulkanDevices(tools: Tools, devices: Device[]): Promise<VulkanDevice[] | undefined> {
  const drivers = DRIVER_FOLDERS.map((folder) => listFolder(join(tools.root, folder)));
  const key = JSON.stringify([devices.map(({ uuid, driverVersion }) => [uuid, driverVersion]), drivers]);
  const earlier = listings.get(tools);
  const last = earlier?.key === key ? earlier : undefined;
  if (last && (last.listed || last.tries >= RETRY.tries || nowMs() < last.atMs + RETRY.afterMs))
    return last.listed;
  const library = tools.findLibrary(["libvulkan.so.1"]);
  const listed = library
    ? await tools
        .probe("vulkan", { library, env: FIXED_ORDER })
        .catch((error) => (isOutOfResources(error) ? Promise.reject(error) : undefined))
    : undefined;
  listings.set(tools, { key, listed, atMs: nowMs(), tries: (last?.tries ?? 0) + 1 });
  return listed;
}

export async function withVulkanIndices(tools: Tools, devices: Device[]): Promise<Device[]> {
  const listed = devices.length > 1 ? await vulkanDevices(tools, devices) : undefined;
  // With none of the cards in the machine's own list, a program that uses Vulkan brings its own driver, and its own order.
  if (!listed?.some(({ bus }) => devices.some((device) => device.bus === bus))) return devices;
  return devices.map((device) => {
    const own = listed.filter(({ bus }) => bus === device.bus && device.slice === undefined);
    const chosen = own.find(({ isSecondChoice }) => !isSecondChoice) ?? own[0];
    return { ...device, vulkanIndex: chosen ? listed.indexOf(chosen) : null };
  });
}

/** The variables that show a Vulkan build of ggml `granted`, and hide the rest of `all`. */
export function exposeToVulkan(granted: readonly Device[], all: readonly Device[]): EnvChanges {
  // A machine with no GPU that we know of may still have one that Vulkan knows of.
  if (all.length === 0) return {};
  if (granted.length === 0) return { GGML_VK_VISIBLE_DEVICES: "" };
  if (granted.some(({ vulkanIndex }) => vulkanIndex === undefined))
    return { GGML_VK_VISIBLE_DEVICES: undefined };
  return {
    ...FIXED_ORDER,
    GGML_VK_VISIBLE_DEVICES: granted.flatMap(({ vulkanIndex }) => vulkanIndex ?? []).join(","),
  };
}

/** Where hotdesk has no choice of Vulkan devices to make, the user's own stands. An enclosing lease's does not. */
export function keepingOwnVulkanDevices(variables: EnvChanges, env: EnvChanges): EnvChanges {
  const { GGML_VK_VISIBLE_DEVICES: chosen, ...others } = variables;
  return chosen === undefined && env.HOTDESK_ID === undefined ? others : variables;
}

/**
 * From 0.30, Ollama looks for cards through Vulkan too, and finds those that CUDA and ROCm hide. Vulkan stays on for
 * Intel's cards, and for AMD's, many of which its ROCm does not support, unless it could then take a card of another's.
 */
export function ollamaDefaults(granted: readonly Device[], all: readonly Device[]): Record<string, string> {
  const keepsVulkan = ({ vendor, vulkanIndex }: Device) =>
    vendor !== "nvidia" && (vendor !== "amd" || vulkanIndex !== undefined || granted.length === all.length);
  return all.length === 0 || granted.some(keepsVulkan) ? {} : { OLLAMA_VULKAN: "0" };
}
