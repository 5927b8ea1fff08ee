/* Preloaded, this makes the file TEST_STALL at each sync of a log, and waits until that is gone. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int descriptor) {
    char link[64], path[4096] = {0};
    const char *stall = getenv("TEST_STALL");
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (stall && readlink(link, path, sizeof path - 1) > 0 && strstr(path, "0.log")) {
        close(open(stall, O_CREAT | O_WRONLY, 0600));
        while (access(stall, F_OK) == 0) usleep(10000);
    }
    return syscall(SYS_fsync, descriptor);
}
