#include "base/host.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/binding.h"
#include "base/cgroup.h"

#if defined(__x86_64__)

bool ls__host_has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

bool ls__host_has_avx512(void) {
    return ls__host_has_avx2() && __builtin_cpu_supports("avx512f");
}

void ls__host_pause(void) {
    __builtin_ia32_pause();
}

#elif defined(__aarch64__)

void ls__host_pause(void) {
    __asm__ volatile("yield");
}

#else
#error "Lockstep runs on x86-64 and aarch64"
#endif

void ls__host_change_core(void) {
    cpu_set_t allowed;
    int core = sched_getcpu();
    if (core < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        CPU_COUNT(&allowed) < 2) {
        return;
    }
    cpu_set_t others = allowed;
    CPU_CLR((size_t)core, &others);
    sched_setaffinity(0, sizeof others, &others);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

int ls_cpu_count(void) {
    cpu_set_t mask;
    bool known = ls__binding_holds(&mask) || sched_getaffinity(0, sizeof mask, &mask) == 0;
    int cores = known ? CPU_COUNT(&mask) : (int)sysconf(_SC_NPROCESSORS_ONLN);
    double quota = ls__cgroup_limits("").cores;
    if (quota < cores) {
        cores = (int)quota;
    }
    return cores < 1 ? 1 : cores;
}

/* Copies what follows `key` on its line of a file such as /proc/meminfo. */
static bool read_field(const char *path, const char *key, char *value, size_t capacity) {
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return false;
    }
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file) != NULL) {
        found = strncmp(line, key, strlen(key)) == 0;
    }
    fclose(file);
    if (found) {
        const char *rest = line + strlen(key);
        snprintf(value, capacity, "%s", rest + strspn(rest, " \t"));
    }
    return found;
}

static double read_kib_field(const char *path, const char *key, double fallback) {
    char value[256];
    return read_field(path, key, value, sizeof value) ? strtod(value, NULL) * 1024 : fallback;
}

double ls__host_free_memory(void) {
    double available = read_kib_field("/proc/meminfo", "MemAvailable:", INFINITY);
    double limit = ls__cgroup_limits("").memory;
    return limit < available ? limit : available;
}

double ls__host_address_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return INFINITY;
    }
    return (double)limit.rlim_cur;
}

/* Not getrusage, whose peak survives exec and so includes that of whoever started us. */
double ls__host_peak_memory(void) {
    return read_kib_field("/proc/self/status", "VmHWM:", 0);
}

bool ls__host_process_is_stopped(int pid) {
    char path[64];
    char state[256];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    return read_field(path, "State:", state, sizeof state) && (*state == 'T' || *state == 't');
}
