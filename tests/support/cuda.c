/* A stand-in for libcuda.so.1, to lie beside the one for NVML. A process has a context on its first
 * visible card, and what it takes there shows in the rig. Any kernel acts as Stoker's own `spin`.
 *
 * A file `cuda_fault` in the rig holds one of: init, jit, results, uuid, unseen_work, unseen_memory.
 * With -DFEW_CALLS it has only those for a context and memory. `checkpoints.py` answers the
 * checkpoint calls, and -DCHECKPOINTS is the command that runs it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, JIT_COMPILER_NOT_FOUND = 221 };
#define MIB 1048576ULL
#define CONTEXT_BYTES (500 * MIB)
#define LOAD_SHOWS_FOR_S 1.2

typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { size_t size; uint32_t start[64]; } Block; /* Only its start can be read. */
int nvmlInit_v2(void), nvmlDeviceGetHandleByIndex_v2(unsigned, void **);
int nvmlDeviceGetHandleByUUID(const char *, void **), nvmlDeviceGetIndex(void *, unsigned *);
int nvmlDeviceGetUUID(void *, char *, unsigned), nvmlDeviceGetMemoryInfo(void *, Memory *);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char rig[2048], claim[4096], fault[32];
static void *card;
static size_t held;
static double busy_until;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}
static int has_fault(const char *name) { return !strcmp(fault, name); }

/* Returns with the rig's lock, at a moment when this process is not locked for a checkpoint. */
static int await_unlock(void) {
    char path[4096], locked[4096];
    snprintf(path, sizeof path, "%s/lock", rig);
    snprintf(locked, sizeof locked, "%s/locked/%d", rig, getpid());
    for (;; usleep(10000)) {
        if (!access(locked, F_OK)) continue; /* It may be frozen now, and must not have the lock then. */
        int file = open(path, O_RDONLY | O_CLOEXEC);
        flock(file, LOCK_EX);
        if (access(locked, F_OK)) return file;
        flock(file, LOCK_UN);
        close(file);
    }
}

/* Adds to what it holds, and keeps it busy for so long. The rig reads both from a file's name. */
static void publish(long bytes, double busy_s) {
    char name[4096];
    unsigned gpu;
    pthread_mutex_lock(&lock);
    int rig_lock = await_unlock();
    held += bytes;
    if (busy_s && !has_fault("unseen_work")) busy_until = now() + busy_s;
    nvmlDeviceGetIndex(card, &gpu);
    snprintf(name, sizeof name, "%s/procs/%d.%u.-1.%llu.%d", rig, getpid(), gpu,
             (has_fault("unseen_memory") ? CONTEXT_BYTES : held) / MIB, now() < busy_until ? 60 : 0);
    if (*claim) rename(claim, name);
    else close(open(name, O_CREAT | O_WRONLY, 0644));
    strcpy(claim, name);
    flock(rig_lock, LOCK_UN); /* A fork may have a copy. */
    close(rig_lock);
    pthread_mutex_unlock(&lock);
}
static void *let_load_fall(void *unused) {
    for (;; usleep(100000)) publish(0, 0);
}

int cuInit(unsigned flags) {
    Dl_info self;
    char path[4096];
    dladdr(&card, &self);
    snprintf(rig, sizeof rig, "%.*s", (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname);
    snprintf(path, sizeof path, "%s/cuda_fault", rig);
    FILE *file = fopen(path, "re");
    if (file && fscanf(file, "%31s", fault)) fclose(file);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES") ?: "0";
    if (!*visible || has_fault("init") || nvmlInit_v2()) return NO_DEVICE;
    if (!nvmlDeviceGetHandleByUUID(visible, &card)) return OK;
    return nvmlDeviceGetHandleByIndex_v2(atoi(visible), &card) ? NO_DEVICE : OK;
}
int cuGetErrorName(int code, const char **name) {
    *name = code == OUT_OF_MEMORY            ? "CUDA_ERROR_OUT_OF_MEMORY"
            : code == NO_DEVICE              ? "CUDA_ERROR_NO_DEVICE"
            : code == JIT_COMPILER_NOT_FOUND ? "CUDA_ERROR_JIT_COMPILER_NOT_FOUND"
                                             : "CUDA_ERROR_UNKNOWN";
    return OK;
}
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return OK; }
int cuDevicePrimaryCtxRetain(void **context, int device) {
    pthread_t thread;
    *context = card;
    publish(CONTEXT_BYTES, 0);
    return pthread_create(&thread, NULL, let_load_fall, NULL);
}
int cuCtxSetCurrent(void *context) { return OK; }
int cuCtxSynchronize(void) { return OK; }

int cuMemAlloc_v2(Block **block, size_t bytes) {
    Memory memory;
    if (!nvmlDeviceGetMemoryInfo(card, &memory) && bytes > memory.free) return OUT_OF_MEMORY;
    *block = calloc(1, sizeof **block);
    (*block)->size = bytes;
    publish(bytes, 0);
    return OK;
}
int cuMemFree_v2(Block *block) {
    publish(-block->size, 0);
    free(block);
    return OK;
}
int cuMemcpyDtoH_v2(void *to, Block *from, size_t bytes) { memcpy(to, from->start, bytes); return OK; }

#ifndef FEW_CALLS
static int checkpoint_call(const char *verb, int pid, int *state) {
    char command[8192];
    int code = 999, ignored;
    snprintf(command, sizeof command, "exec %s '%s' %s %d", CHECKPOINTS, rig, verb, pid);
    FILE *answer = *rig ? popen(command, "r") : NULL; /* `cuInit` must have come first. */
    if (answer && fscanf(answer, "%d %d", &code, state ?: &ignored) < 2) code = 999;
    if (answer) pclose(answer);
    return code;
}
int cuCheckpointProcessGetState(int pid, int *state) { return checkpoint_call("state", pid, state); }
#define CHECKPOINT_CALL(name, verb) \
    int cuCheckpointProcess##name(int pid, void *arguments) { return checkpoint_call(verb, pid, NULL); }
CHECKPOINT_CALL(Lock, "lock")
CHECKPOINT_CALL(Checkpoint, "checkpoint")
CHECKPOINT_CALL(Restore, "restore")
CHECKPOINT_CALL(Unlock, "unlock")

/* As seen with driver 580: the lock does not hold this call back, and it crashes off the card. */
int cuStreamQuery(void *stream) {
    char pattern[4096];
    glob_t parked;
    snprintf(pattern, sizeof pattern, "%s/parked/%d.*", rig, getpid());
    if (!glob(pattern, 0, NULL, &parked)) raise(SIGSEGV);
    return OK;
}

int cuMemcpyHtoD_v2(Block *to, void *from, size_t bytes) {
    memcpy(to->start, from, bytes);
    to->start[0] += has_fault("results");
    return OK;
}
int cuMemGetInfo_v2(size_t *free, size_t *total) {
    Memory memory = {64000 * MIB, 64000 * MIB}; /* where it shares the machine's */
    nvmlDeviceGetMemoryInfo(card, &memory);
    *free = memory.free, *total = memory.total;
    return OK;
}
int cuDeviceGetUuid_v2(unsigned char bytes[16], int device) {
    char text[96], *digits = text + strlen("GPU-");
    nvmlDeviceGetUUID(card, text, sizeof text);
    for (int i = 0; i < 16; i++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", &bytes[i]);
    bytes[15] += has_fault("uuid");
    return OK;
}
int cuModuleLoadData(void **module, const char *ptx) { return has_fault("jit") ? JIT_COMPILER_NOT_FOUND : OK; }
int cuModuleGetFunction(void **kernel, void *module, const char *name) { return OK; }
int cuLaunchKernel(void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned threads, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **arguments, void **extra) {
    Block *squares = *(Block **)arguments[0];
    uint64_t ns = *(uint64_t *)arguments[1];
    if (ns) publish(0, ns / 1e9 + LOAD_SHOWS_FOR_S);
    usleep(ns / 1000);
    for (unsigned i = 0; i < threads; i++) squares->start[i] = i * i + has_fault("results");
    return OK;
}
#endif
