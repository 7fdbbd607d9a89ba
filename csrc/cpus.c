#define _GNU_SOURCE
#include "cpus.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "sizes.h"

enum { TEXT_BYTES = 4096, QUOTA_LIFE_NS = 1000000000 }; /* a container can be resized while it runs */

/* The text is empty if the file cannot be read. */
static char *read_text(const char *path, char *text) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, TEXT_BYTES - 1);
    if (file >= 0) close(file);
    text[length > 0 ? length : 0] = 0;
    return text;
}

static int read_numbers(const char *mount, const char *hierarchy, const char *group, const char *name, long long *first,
                        long long *second) {
    char path[TEXT_BYTES], text[TEXT_BYTES];
    if (snprintf(path, sizeof path, "%s/%s%s/%s", mount, hierarchy, group, name) >= (int)sizeof path) return 0;
    return sscanf(read_text(path, text), "%lld %lld", first, second);
}

/* `controllers` is empty in version 2, which has both numbers in one file and writes "max" for no quota. */
static int64_t group_quota(const char *mount, const char *controllers, const char *group) {
    long long quota = 0, period = 0, unused;
    if (!*controllers) read_numbers(mount, "", group, "cpu.max", &quota, &period);
    else if (read_numbers(mount, controllers, group, "cpu.cfs_quota_us", &quota, &unused) > 0)
        read_numbers(mount, controllers, group, "cpu.cfs_period_us", &period, &unused);
    return quota > 0 && period > 0 ? rlx_divide_up(quota, period) : INT32_MAX;
}

int rlx_cpu_quota(const char *membership, const char *mount) {
    char text[TEXT_BYTES], *rest = read_text(membership, text);
    int64_t least = INT32_MAX;
    for (char *group; (group = strsep(&rest, "\n"));) { /* each line is id:controllers:path */
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group || (*controllers && !strstr(controllers, "cpu"))) continue;
        /* Up to the root, which inside a container is the container's own group under whatever path is listed. */
        for (char *slash = group + strlen(group); slash; slash = strrchr(group, '/')) {
            *slash = 0;
            least = rlx_smaller(least, group_quota(mount, controllers, group));
        }
    }
    return least < INT32_MAX ? (int)least : 0;
}

static int recent_quota(void) {
    static _Atomic int quota;
    static _Atomic int64_t expiry;
    int64_t now = rlx_coarse_ns();
    if (now >= expiry) {
        quota = rlx_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
        expiry = now + QUOTA_LIFE_NS;
    }
    return quota;
}

static int cpus_in_affinity(void) {
#if defined(__linux__)
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}

int rlx_usable_cpus(void) {
    int count = cpus_in_affinity(), quota = recent_quota();
    return quota && quota < count ? quota : count;
}
