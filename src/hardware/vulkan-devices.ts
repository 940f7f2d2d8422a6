/** Asks Vulkan's loader for its devices, in its own order. Runs in the probe's process. */
import koffi from "koffi";
import { allocate, type Header, loadLibrary } from "./native.js";

for (const handle of ["VkInstance", "VkPhysicalDevice"]) koffi.pointer(handle, koffi.opaque());
koffi.opaque("VkAllocationCallbacks");

const U32 = "uint32_t";
/** Each of Vulkan's structs begins with its type, and a pointer to the next in a chain. */
const HEAD = { sType: "int", pNext: "uintptr_t" };

const APPLICATION = koffi.struct("VkApplicationInfo", {
  ...HEAD,
  pApplicationName: "uintptr_t",
  applicationVersion: U32,
  pEngineName: "uintptr_t",
  engineVersion: U32,
  apiVersion: U32,
});
const CREATE_INFO = koffi.struct("VkInstanceCreateInfo", {
  ...HEAD,
  flags: U32,
  pApplicationInfo: "uintptr_t",
  enabledLayerCount: U32,
  ppEnabledLayerNames: "uintptr_t",
  enabledExtensionCount: U32,
  ppEnabledExtensionNames: "uintptr_t",
});
const PROPERTIES = koffi.struct("VkPhysicalDeviceProperties2", {
  ...HEAD,
  properties: koffi.array("uint64_t", 103),
});
const PCI_BUS = koffi.struct("VkPhysicalDevicePCIBusInfoPropertiesEXT", {
  ...HEAD,
  pciDomain: U32,
  pciBus: U32,
  pciDevice: U32,
  pciFunction: U32,
});
const DRIVER = koffi.struct("VkPhysicalDeviceDriverProperties", {
  ...HEAD,
  driverID: "int",
  driverName: koffi.array("char", 256),
  driverInfo: koffi.array("char", 256),
  conformanceVersion: koffi.array("uint8_t", 4),
});

const VK = {
  VK_SUCCESS: 0,
  VK_ERROR_INCOMPATIBLE_DRIVER: -9,
  VK_API_VERSION_1_2: (1 << 22) | (2 << 12),
  VK_STRUCTURE_TYPE_APPLICATION_INFO: 0,
  VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO: 1,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2: 1_000_059_001,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES: 1_000_196_000,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT: 1_000_212_000,
  VK_DRIVER_ID_AMD_PROPRIETARY: 1,
  VK_DRIVER_ID_AMD_OPEN_SOURCE: 2,
  VK_DRIVER_ID_MESA_NVK: 24,
};

export const VULKAN_HEADER = {
  structs: [APPLICATION, CREATE_INFO, PROPERTIES, PCI_BUS, DRIVER],
  constants: VK,
  calls: {
    vkCreateInstance: "const VkInstanceCreateInfo *, const VkAllocationCallbacks *, _Out_ VkInstance *",
    vkEnumeratePhysicalDevices: "VkInstance, _Inout_ uint32_t *, _Out_ VkPhysicalDevice *",
    vkGetPhysicalDeviceProperties2: "VkPhysicalDevice, VkPhysicalDeviceProperties2 *",
  },
} satisfies Header;

const MAX_DEVICES = 64;
/** A card with two drivers is listed twice. ggml prefers the other to these. */
const SECOND_CHOICES = [
  VK.VK_DRIVER_ID_AMD_PROPRIETARY,
  VK.VK_DRIVER_ID_AMD_OPEN_SOURCE,
  VK.VK_DRIVER_ID_MESA_NVK,
];

export interface VulkanDevice {
  /** All zeros for a device that is not on the PCI bus, such as a software renderer. */
  bus: string;
  isSecondChoice: boolean;
}

/** `env` has to be what the workloads get too, as the order depends on it. */
export function listVulkanDevices(request: { library: string; env: Record<string, string> }): VulkanDevice[] {
  Object.assign(process.env, request.env);
  const vulkan = loadLibrary(request.library, VULKAN_HEADER, VK.VK_ERROR_INCOMPATIBLE_DRIVER);
  const application = allocate(APPLICATION, {
    sType: VK.VK_STRUCTURE_TYPE_APPLICATION_INFO,
    apiVersion: VK.VK_API_VERSION_1_2,
  });
  const createInfo = allocate(CREATE_INFO, {
    sType: VK.VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
    pApplicationInfo: koffi.address(application),
  });
  const [instance, count, handles] = [[null], [MAX_DEVICES], Array(MAX_DEVICES).fill(null)];
  const status =
    vulkan.vkCreateInstance(createInfo, null, instance) ||
    vulkan.vkEnumeratePhysicalDevices(instance[0], count, handles);
  if (status !== VK.VK_SUCCESS) throw new Error(`Vulkan's loader failed with ${status}`);
  return handles.slice(0, count[0]).map((handle) => {
    const driver = allocate(DRIVER, { sType: VK.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES });
    const pci = allocate(PCI_BUS, {
      sType: VK.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT,
      pNext: koffi.address(driver),
    });
    const sType = VK.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
    vulkan.vkGetPhysicalDeviceProperties2(handle, allocate(PROPERTIES, { sType, pNext: koffi.address(pci) }));
    const { pciDomain, pciBus, pciDevice, pciFunction } = koffi.decode(pci, PCI_BUS);
    const hex = (number: number, digits: number) => number.toString(16).padStart(digits, "0");
    return {
      bus: `${hex(pciDomain, 4)}:${hex(pciBus, 2)}:${hex(pciDevice, 2)}.${pciFunction}`,
      isSecondChoice: SECOND_CHOICES.includes(koffi.decode(driver, DRIVER).driverID),
    };
  });
}
