/* A libcuda.so.1 with two GPUs that cannot be opened. Their UUIDs start with FAKE_UUID. With
 * FAKE_STALL, the process stops for good when it starts the driver a second time. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuInit(unsigned flags) {
  static int calls = 0;
  while (calls > 0 && getenv("FAKE_STALL") != NULL) pause();
  ++calls;
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = 2;
  return 0;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return 0;
}

int cuDeviceGetUuid_v2(char* uuid, int device) {
  strncpy(uuid, getenv("FAKE_UUID"), 15);
  uuid[15] = (char)device;
  return 0;
}
