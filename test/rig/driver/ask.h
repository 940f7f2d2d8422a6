// How the stand-in libraries reach the test's server (driver.mjs), which knows the imaginary cards.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define UNREACHABLE 999

// What followed the status in the last answer.
static char *rest;

// Sends one line, after this process's pid, and returns the status that the answer begins with.
static int ask(const char *format, ...) {
  static FILE *server;
  static char *line;
  static size_t capacity;
  if (!server) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    // The daemon gives its checkpoint caller no other variable.
    snprintf(address.sun_path, sizeof address.sun_path, "%s/../driver.sock", getenv("LD_LIBRARY_PATH"));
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
