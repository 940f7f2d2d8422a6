// How the stand-in libraries reach the test's server (driver.mjs), which knows the imaginary cards.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define UNREACHABLE 999

// What followed the status in the last answer.
static __thread char *rest;

// The folder above this library's. The daemon gives its checkpoint caller no variable that could name it.
static inline const char *rigFolder(void) {
  static __thread char folder[256];
  Dl_info library;
  dladdr((void *)rigFolder, &library);
  snprintf(folder, sizeof folder, "%.*s/..", (int)(strrchr(library.dli_fname, '/') - library.dli_fname), library.dli_fname);
  return folder;
}

// Sends one line, after this process's pid, and returns the status that the answer begins with.
static int ask(const char *format, ...) {
  static __thread FILE *server;
  static __thread char *line;
  static __thread size_t capacity;
  if (!server) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%s/driver.sock", rigFolder());
    if (connect(descriptor, (struct sockaddr *)&address, sizeof address) != 0) return UNREACHABLE;
    server = fdopen(descriptor, "r");
  }
  char question[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(question, sizeof question, format, arguments);
  va_end(arguments);
  dprintf(fileno(server), "%d %s\n", getpid(), question);
  if (getline(&line, &capacity, server) < 0) return UNREACHABLE;
  line[strcspn(line, "\n")] = 0;
  int status = strtol(line, &rest, 10);
  if (strcmp(rest, " crash") == 0) abort();
  if (*rest == ' ') rest++;
  return status;
}

// The next number of the last answer.
static inline unsigned long long next(void) { return strtoull(rest, &rest, 10); }
