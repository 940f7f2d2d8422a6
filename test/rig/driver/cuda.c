// Stands in for libcuda.so.1. Its "device memory" is the process's own. With -DOLD it has no checkpoint calls.
#include "ask.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_CONTEXT = 201 };

static int isInitialized;
static long current;

int cuInit(unsigned flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  int status = ask("cuInit %s", visible ? visible : "all");
  isInitialized = status == 0;
  return status;
}

int cuGetErrorName(int status, const char **out) {
  *out = status == 2 ? "CUDA_ERROR_OUT_OF_MEMORY" : status == 801 ? "CUDA_ERROR_NOT_SUPPORTED" : NULL;
  return *out ? 0 : INVALID_VALUE;
}

int cuDeviceGetCount(int *out) {
  if (!isInitialized) return NOT_INITIALIZED;
  int status = ask("cuCount");
  *out = next();
  return status;
}

int cuDeviceGet(int *out, int ordinal) { return *out = ordinal, isInitialized ? 0 : NOT_INITIALIZED; }

int cuDeviceGetUuid(unsigned char *out, int device) {
  int status = ask("cuUuid %d", device);
  for (int nth = 0; nth < 16; nth++) out[nth] = next();
  return status;
}

// Managed memory is a mapping of /dev/nvidia-uvm, of which plain CUDA maps a little too.
static void *mapUvm(size_t bytes) {
  char path[300];
  snprintf(path, sizeof path, "%s/dev/nvidia-uvm", rigFolder());
  int file = open(path, O_RDONLY);
  void *memory = mmap(NULL, bytes, PROT_NONE, MAP_SHARED, file, 0);
  return close(file), memory;
}

// The driver's own thread in the process. A checkpoint's copy is its memory, and so counts against its cgroup.
static void *keepCopy(void *unused) {
  void *copy = NULL;
  size_t bytes = 0;
  while (ask("cuAwaitCopy") == 0) {
    if (bytes) munmap(copy, bytes);
    bytes = next();
    if (bytes) copy = mmap(NULL, bytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  }
  return NULL;
}

int cuDevicePrimaryCtxRetain(long *out, int device) {
  pthread_t thread;
  int status = ask("cuContext %d", device);
  *out = device + 1;
  mapUvm(2 << 20);
  return status ? status : pthread_create(&thread, NULL, keepCopy, NULL);
}

int cuMemAllocManaged(void **out, size_t bytes, unsigned flags) { return *out = mapUvm(bytes), ask("cuManaged"); }
int cuCtxSetCurrent(long context) { return current = context, 0; }
int cuCtxSynchronize(void) { return current ? 0 : INVALID_CONTEXT; }

int cuMemAlloc_v2(void **out, size_t bytes) {
  int status = current ? ask("cuAllocate %ld %zu", current - 1, bytes) : INVALID_CONTEXT;
  if (status == 0) *out = malloc(bytes);
  return status;
}

int cuMemsetD8_v2(void *to, unsigned char value, size_t bytes) { return memset(to, value, bytes), 0; }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }

int cuMemcpyDtoH_v2(char *to, const void *from, size_t bytes) {
  int status = ask("cuRead");
  memcpy(to, from, bytes);
  to[bytes - 1] ^= next();
  return status;
}

int cuModuleLoadData(void **out, const char *ptx) { return strstr(ptx, ".entry advance") ? 0 : INVALID_VALUE; }
int cuModuleGetFunction(void **out, void *module, const char *name) { return 0; }

// Does what the kernel of test/gpu/compute.mjs does.
int cuLaunchKernel(void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz,
                   unsigned sharedBytes, void *stream, unsigned ***arguments, void *extra) {
  int status = ask("cuRun");
  for (unsigned nth = 0; status == 0 && nth < blocks * threads; nth++)
    (*arguments[0])[nth] = (*arguments[0])[nth] * 1664525 + 1013904223;
  return status;
}

#ifndef OLD
int cuDeviceGetUuid_v2(unsigned char *out, int device) { return cuDeviceGetUuid(out, device); }

int cuCheckpointProcessGetState(int pid, int *out) {
  int status = ask("cuState %d", pid);
  *out = next();
  return status;
}

int cuCheckpointProcessLock(int pid, unsigned *arguments) {
  for (int nth = 1; nth < 16; nth++)
    if (arguments[nth] != 0) return INVALID_VALUE;
  return ask("cuStep %d lock", pid);
}
int cuCheckpointProcessCheckpoint(int pid, void *arguments) { return ask("cuStep %d checkpoint", pid); }
// Without persistence mode, a restore needs a caller that has started CUDA.
int cuCheckpointProcessRestore(int pid, void *arguments) { return isInitialized ? ask("cuStep %d restore", pid) : NOT_INITIALIZED; }
int cuCheckpointProcessUnlock(int pid, void *arguments) { return ask("cuStep %d unlock", pid); }
#endif
