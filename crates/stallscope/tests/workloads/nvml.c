/* A stand-in for libnvidia-ml.so.1, with the layouts of nvml.h and made-up readings. GPU 0 has GPM, but
   not its tensor metric. GPU 1 has little more than a name. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, INVALID_ARGUMENT = 2 };
typedef unsigned long long u64;
struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char text[32]; };
struct memory { unsigned version; u64 total, reserved, free, used; };
struct process { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; };
struct sample { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; };
struct metric { unsigned id; int status; double value; char *names[3]; };
struct request { unsigned version, count; double *first, *second; struct metric metrics[]; };

#define FIRST_ONLY if (gpu != 1) return NOT_SUPPORTED

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { return *gpu = index + 1, 0; }
int nvmlDeviceGetName(long gpu, char *name, unsigned room) { return snprintf(name, room, "Stand-in \"%ld\"", gpu), 0; }
int nvmlDeviceGetPciInfo_v3(long gpu, struct pci *pci) { return pci->bus = 0x1a * gpu, 0; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *rates) { FIRST_ONLY; return rates[0] = 75, rates[1] = 25, 0; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) { FIRST_ONLY; return *milliwatts = 250500, 0; }
int nvmlDeviceGetMemoryInfo_v2(long gpu, struct memory *memory) { return memory->total = 8ull << 30, memory->used = gpu << 30, 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, struct process *all) {
    FIRST_ONLY;
    if (!*count) return *count = 1, INSUFFICIENT_SIZE;
    return *count = 1, *all = (struct process){1, 512 << 20}, 0;
}

int nvmlDeviceGetProcessUtilization(long gpu, struct sample *all, unsigned *count, u64 since) {
    if (gpu != 1 || since > (time(NULL) + 1) * 1000000ull) return NOT_FOUND;
    if (!all) return *count = 100, INSUFFICIENT_SIZE;
    return *count = 2, all[0] = (struct sample){1, since + 1, 40}, all[1] = (struct sample){1, since + 2, 60}, 0;
}

int nvmlGpmQueryDeviceSupport(long gpu, unsigned *support) { return support[1] = gpu == 1, 0; }
int nvmlGpmSampleAlloc(double **sample) { return *sample = malloc(8), 0; }
int nvmlGpmSampleFree(double *sample) { return free(sample), 0; }

int nvmlGpmSampleGet(long gpu, double *sample) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return *sample = now.tv_sec + now.tv_nsec / 1e9, 0;
}

/* Each metric is five times its id, in percent. */
int nvmlGpmMetricsGet(struct request *request) {
    if (*request->second - *request->first <= 0.1) return INVALID_ARGUMENT;
    for (struct metric *metric = request->metrics; metric < request->metrics + request->count; metric++)
        metric->status = metric->id == 5 ? NOT_SUPPORTED : 0, metric->value = 5 * metric->id;
    return 0;
}
