// Preloaded, it kills the program just before its KILL_AT-th rename. Samples do not count.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rename(const char* from, const char* to) {
  static int count = 0;
  if (strstr(to, "/samples/") == NULL && ++count == atoi(getenv("KILL_AT"))) raise(SIGKILL);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
