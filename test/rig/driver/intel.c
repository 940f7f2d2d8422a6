// Answers the memory queries of Intel's drivers through the kernel's own structs, when it is preloaded.
// The "device file" is a plain one that holds the card's total and used MiB.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <drm/i915_drm.h>
#include <drm/xe_drm.h>
#include <stdio.h>
#include <unistd.h>

#define HOST_BYTES (64ULL << 30)

int ioctl(int descriptor, unsigned long request, void *argument) {
  if (request != DRM_IOCTL_I915_QUERY && request != DRM_IOCTL_XE_DEVICE_QUERY)
    return ((int (*)(int, unsigned long, void *))dlsym(RTLD_NEXT, "ioctl"))(descriptor, request, argument);
  char text[64] = "";
  unsigned long long total, used;
  if (pread(descriptor, text, sizeof text - 1, 0) < 0 || sscanf(text, "%llu %llu", &total, &used) != 2) return -1;

  if (request == DRM_IOCTL_XE_DEVICE_QUERY) {
    struct drm_xe_device_query *query = argument;
    struct drm_xe_query_mem_regions *list = (void *)query->data;
    unsigned size = sizeof *list + 2 * sizeof list->mem_regions[0];
    if (query->query != DRM_XE_DEVICE_QUERY_MEM_REGIONS || (query->size != 0 && query->size != size)) return -1;
    if (query->size == 0) return query->size = size, 0;
    list->num_mem_regions = 2;
    list->mem_regions[0] = (struct drm_xe_mem_region){.mem_class = DRM_XE_MEM_REGION_CLASS_SYSMEM, .total_size = HOST_BYTES};
    list->mem_regions[1] = (struct drm_xe_mem_region){.mem_class = DRM_XE_MEM_REGION_CLASS_VRAM, .total_size = total << 20, .used = used << 20};
    return 0;
  }
  struct drm_i915_query_item *item = (void *)((struct drm_i915_query *)argument)->items_ptr;
  struct drm_i915_query_memory_regions *list = (void *)item->data_ptr;
  if (item->query_id != DRM_I915_QUERY_MEMORY_REGIONS) return -1;
  if (item->length == 0) return item->length = sizeof *list + 2 * sizeof list->regions[0], 0;
  list->num_regions = 2;
  list->regions[0] = (struct drm_i915_memory_region_info){.region.memory_class = I915_MEMORY_CLASS_SYSTEM, .probed_size = HOST_BYTES};
  list->regions[1] = (struct drm_i915_memory_region_info){.region.memory_class = I915_MEMORY_CLASS_DEVICE, .probed_size = total << 20, .unallocated_size = (total - used) << 20};
  return 0;
}
