// Stands in for libvulkan.so.1. RIG_VULKAN lists its devices as pairs of a PCI bus number and a driver's ID.
#include <stdint.h>
#include <stdlib.h>

struct chained { int type; struct chained *next; uint32_t fields[4]; };
enum { DRIVER_PROPERTIES = 1000196000, PCI_BUS_INFO = 1000212000 };

static struct device { uint32_t bus, driver; } devices[16];
static uint32_t total;

int vkCreateInstance(const void *info, const void *allocator, void **out) {
  char *list = getenv("RIG_VULKAN");
  for (total = 0; *list; total++) {
    devices[total].bus = strtoul(list, &list, 10);
    devices[total].driver = strtoul(list, &list, 10);
  }
  *out = devices;
  return 0;
}

int vkEnumeratePhysicalDevices(void *instance, uint32_t *count, struct device **out) {
  // As Mesa's layer does for a display, it moves another device to the front.
  uint32_t shift = getenv("NODEVICE_SELECT") ? 0 : 1;
  for (uint32_t nth = 0; nth < total; nth++) out[nth] = &devices[(nth + shift) % total];
  *count = total;
  return 0;
}

void vkGetPhysicalDeviceProperties2(struct device *device, struct chained *properties) {
  for (struct chained *one = properties->next; one; one = one->next) {
    if (one->type == PCI_BUS_INFO) one->fields[1] = device->bus;
    if (one->type == DRIVER_PROPERTIES) one->fields[0] = device->driver;
  }
}
