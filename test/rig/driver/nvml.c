// Stands in for libnvidia-ml.so.1. With -DOLD it has only what a driver of 2020 has.
#include "ask.h"

typedef unsigned int u32;
typedef unsigned long long u64;
// A number that the server has made up.
typedef long device;

enum { INSUFFICIENT_SIZE = 7, WRONG_VERSION = 25 };

static int text(int status, char *out, u32 size) {
  if (status == 0) snprintf(out, size, "%s", rest);
  return status;
}

static int number(int status, u32 *out) {
  if (status == 0) *out = next();
  return status;
}

static int handle(int status, device *out) {
  if (status == 0) *out = next();
  return status;
}

int nvmlInit_v2(void) { return ask("init"); }
int nvmlSystemGetDriverVersion(char *out, u32 size) { return text(ask("version"), out, size); }
int nvmlSystemGetProcessName(u32 pid, char *out, u32 size) { return text(ask("processName %u", pid), out, size); }
int nvmlDeviceGetCount_v2(u32 *out) { return number(ask("count"), out); }
int nvmlDeviceGetHandleByIndex_v2(u32 index, device *out) { return handle(ask("card %u", index), out); }
int nvmlDeviceGetUUID(device d, char *out, u32 size) { return text(ask("uuid %ld", d), out, size); }
int nvmlDeviceGetName(device d, char *out, u32 size) { return text(ask("name %ld", d), out, size); }
int nvmlDeviceGetPowerUsage(device d, u32 *out) { return number(ask("power %ld", d), out); }
int nvmlDeviceGetComputeMode(device d, u32 *out) { return number(ask("computeMode %ld", d), out); }

struct pci { char legacy[16]; u32 domain, bus, device, id, subsystem; char busId[32]; };
int nvmlDeviceGetPciInfo_v3(device d, struct pci *out) { return text(ask("bus %ld", d), out->busId, 32); }

struct utilization { u32 gpu, memory; };
int nvmlDeviceGetUtilizationRates(device d, struct utilization *out) { return number(ask("utilization %ld", d), &out->gpu); }

struct memory { u64 total, free, used; };
int nvmlDeviceGetMemoryInfo(device d, struct memory *out) {
  int status = ask("memory %ld", d);
  if (status != 0) return status;
  out->total = next();
  out->free = next();
  out->used = out->total - out->free;
  return 0;
}

struct process { u32 pid; u64 bytes; u32 gpuInstance, computeInstance; };
static int processes(const char *list, device d, u32 *count, void *out, size_t entrySize) {
  int status = ask("processes %ld %s", d, list);
  if (status != 0) return status;
  u32 capacity = *count;
  *count = next();
  if (*count > capacity) return INSUFFICIENT_SIZE;
  for (u32 nth = 0; nth < *count; nth++) {
    struct process *entry = (void *)((char *)out + nth * entrySize);
    entry->pid = next();
    entry->bytes = next();
  }
  return 0;
}
#define LIST(list, version, entrySize) \
  int nvmlDeviceGet##list##RunningProcesses_##version(device d, u32 *count, void *out) { \
    return processes(#list, d, count, out, entrySize); \
  }
LIST(Compute, v2, sizeof(struct process))

#ifdef OLD
int nvmlDeviceGetTemperature(device d, int sensor, u32 *out) { return number(ask("temperature %ld", d), out); }
#else
LIST(Graphics, v2, sizeof(struct process))
LIST(MPSCompute, v2, sizeof(struct process))

// Some drivers wrote larger entries from these.
static size_t v3EntrySize(void) { return ask("v3EntrySize") == 0 ? next() : 0; }
LIST(Compute, v3, v3EntrySize())
LIST(Graphics, v3, v3EntrySize())
LIST(MPSCompute, v3, v3EntrySize())

struct memory2 { u32 version; u64 total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(device d, struct memory2 *out) {
  if (out->version != 0x02000028) return WRONG_VERSION;
  int status = ask("memory %ld", d);
  if (status != 0) return status;
  out->total = next();
  out->free = next();
  out->reserved = next();
  out->used = out->total - out->free - out->reserved;
  return 0;
}

struct temperature { u32 version, sensor, celsius; };
int nvmlDeviceGetTemperatureV(device d, struct temperature *out) {
  return out->version == 0x0100000c ? number(ask("temperature %ld", d), &out->celsius) : WRONG_VERSION;
}

struct sample { u32 pid; u64 time; u32 sm, memory, encoder, decoder; };
int nvmlDeviceGetProcessUtilization(device d, struct sample *out, u32 *count, u64 sinceMicroseconds) {
  int status = ask("samples %ld %llu", d, sinceMicroseconds);
  if (status != 0) return status;
  u32 capacity = *count;
  *count = next();
  if (*count > capacity) return INSUFFICIENT_SIZE;
  for (u32 nth = 0; nth < *count; nth++) {
    out[nth].pid = next();
    out[nth].sm = next();
  }
  return 0;
}

int nvmlDeviceGetMigMode(device d, u32 *now, u32 *pending) { return number(ask("migMode %ld", d), now); }
int nvmlDeviceGetMaxMigDeviceCount(device d, u32 *out) { return *out = 7, 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(device d, u32 index, device *out) { return handle(ask("slice %ld %u", d, index), out); }
int nvmlDeviceGetGpuInstanceId(device d, u32 *out) { return number(ask("gpuInstance %ld", d), out); }

struct event { device card; u64 type, data; u32 gpuInstance, computeInstance; };
int nvmlEventSetCreate(long *out) { return *out = 1, 0; }
int nvmlDeviceRegisterEvents(device d, u64 types, long set) { return ask("watch %ld %llu", d, types); }
int nvmlEventSetWait_v2(long set, struct event *out, u32 timeoutMs) {
  int status = handle(ask("event"), &out->card);
  if (status == 0) out->data = next();
  return status;
}
#endif
