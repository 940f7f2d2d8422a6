/** The size of an Intel card's memory, which only an ioctl tells. The layouts are those of i915_drm.h and xe_drm.h. */

import koffi, { type TypeObject } from "koffi";
import { sum } from "../../common/numbers.js";
import { errno, lazily, systemError } from "../../system/libc.js";
import { withOpenFile } from "../../system/read-file.js";
import { allocate, decodeArray, type Header } from "../native.js";

const [U16, U32, U64] = ["uint16_t", "uint32_t", "uint64_t"];

const I915_QUERY = koffi.struct("drm_i915_query", { num_items: U32, flags: U32, items_ptr: U64 });
const I915_ITEM = koffi.struct("drm_i915_query_item", {
  query_id: U64,
  length: "int",
  flags: U32,
  data_ptr: U64,
});
const I915_LIST = koffi.struct("drm_i915_query_memory_regions", {
  num_regions: U32,
  rsvd: koffi.array(U32, 3),
});
const I915_CLASS = koffi.struct("drm_i915_gem_memory_class_instance", {
  memory_class: U16,
  memory_instance: U16,
});
const I915_REGION = koffi.struct("drm_i915_memory_region_info", {
  region: I915_CLASS,
  rsvd0: U32,
  probed_size: U64,
  unallocated_size: U64,
  rsvd1: koffi.array(U64, 8),
});
const XE_QUERY = koffi.struct("drm_xe_device_query", {
  extensions: U64,
  query: U32,
  size: U32,
  data: U64,
  reserved: koffi.array(U64, 2),
});
const XE_LIST = koffi.struct("drm_xe_query_mem_regions", { num_mem_regions: U32, pad: U32 });
const XE_REGION = koffi.struct("drm_xe_mem_region", {
  mem_class: U16,
  instance: U16,
  min_page_size: U32,
  total_size: U64,
  used: U64,
  cpu_visible_size: U64,
  cpu_visible_used: U64,
  reserved: koffi.array(U64, 6),
});

const DRM = {
  DRM_IOCTL_I915_QUERY: 0xc0106479,
  DRM_I915_QUERY_MEMORY_REGIONS: 4,
  I915_MEMORY_CLASS_DEVICE: 1,
  DRM_IOCTL_XE_DEVICE_QUERY: 0xc0286440,
  DRM_XE_DEVICE_QUERY_MEM_REGIONS: 1,
  DRM_XE_MEM_REGION_CLASS_VRAM: 1,
};

export const INTEL_HEADER = {
  structs: [I915_QUERY, I915_ITEM, I915_LIST, I915_CLASS, I915_REGION, XE_QUERY, XE_LIST, XE_REGION],
  constants: DRM,
  calls: {},
} satisfies Header;

const ioctl = lazily("int ioctl(int, unsigned long, void *)");

/** In bytes. Without CAP_PERFMON, most kernels report none of it as used. */
interface IntelMemory {
  total: number;
  used: number;
}

export function readIntelMemory(deviceFile: string, driver: string): IntelMemory {
  const regions = withOpenFile(deviceFile, "r+", (descriptor) =>
    (driver === "xe" ? xeRegions : i915Regions)((request, memory) => {
      if (ioctl(descriptor, request, memory) !== 0) throw systemError(errno(), `ioctl ${deviceFile}`);
    }),
  );
  return { total: sum(regions, ({ total }) => total), used: sum(regions, ({ used }) => used) };
}

type Ioctl = (request: number, memory: Buffer) => void;

/** Both drivers are asked twice: with no room, for the size of the list, and then for the list. */
function listOf<T>(head: TypeObject, entry: TypeObject, ask: (size: number, address: bigint) => number): T[] {
  const list = Buffer.alloc(Math.max(head.size, ask(0, 0n)));
  ask(list.length, koffi.address(list));
  return decodeArray(list, entry, list.readUInt32LE(0), head.size);
}

function i915Regions(send: Ioctl): IntelMemory[] {
  type I915Region = { region: { memory_class: number }; probed_size: number; unallocated_size: number };
  const regions = listOf<I915Region>(I915_LIST, I915_REGION, (length, data_ptr) => {
    const item = allocate(I915_ITEM, { query_id: DRM.DRM_I915_QUERY_MEMORY_REGIONS, length, data_ptr });
    send(DRM.DRM_IOCTL_I915_QUERY, allocate(I915_QUERY, { num_items: 1, items_ptr: koffi.address(item) }));
    return koffi.decode(item, I915_ITEM).length;
  });
  return regions
    .filter(({ region }) => region.memory_class === DRM.I915_MEMORY_CLASS_DEVICE)
    .map(({ probed_size: total, unallocated_size: free }) => ({ total, used: total - free }));
}

function xeRegions(send: Ioctl): IntelMemory[] {
  type XeRegion = { mem_class: number; total_size: number; used: number };
  const regions = listOf<XeRegion>(XE_LIST, XE_REGION, (size, data) => {
    const query = allocate(XE_QUERY, { query: DRM.DRM_XE_DEVICE_QUERY_MEM_REGIONS, size, data });
    send(DRM.DRM_IOCTL_XE_DEVICE_QUERY, query);
    return koffi.decode(query, XE_QUERY).size;
  });
  return regions
    .filter(({ mem_class }) => mem_class === DRM.DRM_XE_MEM_REGION_CLASS_VRAM)
    .map(({ total_size, used }) => ({ total: total_size, used }));
}
