// Preloaded into a command's wrapper, this holds the shell for half a second at its fork, as a busy machine can.
// It makes the file `forking` first. SLOW_FORK says on which side of the fork: "parent" (before it) or "child".
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void hold(void) {
  struct timespec left = {.tv_nsec = 500 * 1000 * 1000};
  close(creat("forking", 0600));
  while (nanosleep(&left, &left) != 0) {}
}

__attribute__((constructor)) static void install(void) {
  if (!getenv("HOTDESK_ATTEMPT")) return;
  if (strcmp(getenv("SLOW_FORK"), "parent") == 0) pthread_atfork(hold, NULL, NULL);
  else pthread_atfork(NULL, NULL, hold);
}
