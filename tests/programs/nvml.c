/* A stand-in for libnvidia-ml.so.1. It serves the devices in the file that $NVML_STATE names, and reads that
 * again whenever it has been replaced:
 *
 *     init ERROR
 *     device PARENT UUID PERCENT USED_MIB RESERVED_MIB TOTAL_MIB MILLIWATTS THROTTLING ERROR
 *     process DEVICE PID IS_GRAPHICS MIB PERCENT
 *
 * PARENT is -1 for a whole GPU. A negative PERCENT or MIB is not reported. An ERROR of -1 hangs.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, HANGS = -1, MOST = 64 };
typedef unsigned long long u64;
typedef struct { int parent, percent, used, reserved, total, milliwatts, throttling, error; char uuid[96]; } Device;
typedef struct { int device, pid, graphics, mib, percent; } Process;
typedef struct { unsigned pid; u64 memory; unsigned instance, compute_instance; } ProcessInfo;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } ProcessSample;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { char legacy[16]; unsigned domain, bus, device; } Pci;

static Device devices[MOST];
static Process processes[MOST];
static int device_count, process_count, init_error;

static void load(void) {
    static struct stat last;
    struct stat now;
    const char *path = getenv("NVML_STATE");
    if (stat(path, &now) || (now.st_ino == last.st_ino && now.st_mtim.tv_nsec == last.st_mtim.tv_nsec)) return;
    last = now;
    device_count = process_count = init_error = 0;
    FILE *file = fopen(path, "r");
    for (char line[256]; fgets(line, sizeof line, file);) {
        Device *d = &devices[device_count];
        Process *p = &processes[process_count];
        sscanf(line, "init %d", &init_error);
        device_count += sscanf(line, "device %d %95s %d %d %d %d %d %d %d", &d->parent, d->uuid, &d->percent, &d->used,
                               &d->reserved, &d->total, &d->milliwatts, &d->throttling, &d->error) == 9;
        process_count += sscanf(line, "process %d %d %d %d %d", &p->device, &p->pid, &p->graphics, &p->mib, &p->percent) == 5;
    }
    fclose(file);
}

static int check(Device *device) {
    for (load(); device->error == HANGS; load()) usleep(20000);
    return device->error;
}

static u64 microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

static int child(int parent, unsigned index, Device **found) {
    for (int i = 0; i < device_count; i++)
        if (devices[i].parent == parent && index-- == 0) {
            *found = &devices[i];
            return devices[i].error == NO_PERMISSION ? NO_PERMISSION : OK;
        }
    return NOT_FOUND;
}

static int has_instances(Device *device) {
    Device *first;
    return child(device - devices, 0, &first) != NOT_FOUND;
}

static int list(Device *device, int graphics, unsigned *count, ProcessInfo *infos) {
    unsigned found = 0, room = *count;
    if (check(device)) return device->error;
    if (has_instances(device)) return NO_PERMISSION;
    for (Process *p = processes; p < processes + process_count; p++)
        if (&devices[p->device] == device && p->graphics == graphics && found++ < room)
            infos[found - 1] = (ProcessInfo){p->pid, p->mib < 0 ? ~0ULL : (u64)p->mib << 20, 0, 0};
    *count = found;
    return found > room ? INSUFFICIENT_SIZE : OK;
}

#define QUERY(name, parameter, supported, assignment) \
    int name(Device *device, parameter) {             \
        if (check(device)) return device->error;      \
        if (!(supported)) return NOT_SUPPORTED;       \
        assignment;                                   \
        return OK;                                    \
    }

QUERY(nvmlDeviceGetMinorNumber, unsigned *out, 1, *out = device - devices)
QUERY(nvmlDeviceGetPciInfo_v3, Pci *out, 1, out->bus = 0x10 + (device - devices))
QUERY(nvmlDeviceGetMaxMigDeviceCount, unsigned *out, 1, *out = 7)
QUERY(nvmlDeviceGetUtilizationRates, unsigned *out, device->percent >= 0, *out = device->percent)
QUERY(nvmlDeviceGetPowerUsage, unsigned *out, device->parent < 0, *out = device->milliwatts)
QUERY(nvmlDeviceGetTotalEnergyConsumption, u64 *out, device->parent < 0, *out = device->milliwatts * microseconds() / 1000000)
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, u64 *out, 1, *out = device->throttling)
QUERY(nvmlDeviceGetMemoryInfo_v2, Memory *out, device->total >= 0,
      (out->total = (u64)device->total << 20, out->reserved = (u64)device->reserved << 20, out->used = (u64)device->used << 20))

int nvmlInitWithFlags(unsigned flags) { return load(), init_error; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int error) { return "Error"; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **out) { return child(-1, index, out); }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned index, Device **out) { return child(device - devices, index, out); }
int nvmlDeviceGetUUID(Device *device, char *out, unsigned size) { return strcpy(out, device->uuid), OK; }
int nvmlDeviceGetName(Device *device, char *out, unsigned size) { return strcpy(out, "Stand-in GPU"), OK; }
int nvmlDeviceGetClockInfo(Device *device, int kind, unsigned *out) { return *out = 1590, check(device); }
int nvmlDeviceGetMigMode(Device *device, unsigned *now, unsigned *next) { return *now = *next = has_instances(device), OK; }
int nvmlDeviceGetComputeRunningProcesses_v3(Device *device, unsigned *count, ProcessInfo *out) { return list(device, 0, count, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(Device *device, unsigned *count, ProcessInfo *out) { return list(device, 1, count, out); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    load();
    *count = 0;
    for (int i = 0; i < device_count; i++) *count += devices[i].parent < 0;
    return OK;
}

int nvmlDeviceGetProcessUtilization(Device *device, ProcessSample *out, unsigned *count, u64 since) {
    unsigned found = 0, room = out ? *count : 0;
    if (check(device)) return device->error;
    if (device->percent < 0) return NOT_SUPPORTED;
    for (Process *p = processes; p < processes + process_count; p++)
        if (&devices[p->device] == device && p->percent > 0 && found++ < room)
            out[found - 1] = (ProcessSample){p->pid, microseconds(), p->percent, 0, 0, 0};
    *count = found;
    return !found ? NOT_FOUND : found > room ? INSUFFICIENT_SIZE : OK;
}
