/* A control group's CPU quota, read from a made-up tree in each layout that Linux has. */
#define _DEFAULT_SOURCE
#include <sys/stat.h>

#include "cpus.h"
#include "support.h"

static char root[] = "/tmp/rlxbuf-cgroup-XXXXXX";
static char made[16][128];
static int made_count;

/* Makes a folder for a NULL text. */
static void put(const char *name, const char *text) {
    char *path = made[made_count++];
    snprintf(path, sizeof made[0], "%s/%s", root, name);
    FILE *file = text ? fopen(path, "w") : NULL;
    CHECK(text ? file && fputs(text, file) >= 0 && !fclose(file) : !mkdir(path, 0700), "cannot make %s", path);
}

static void expect(const char *membership, int cpus) {
    put("membership", membership);
    int found = rlx_cpu_quota(made[made_count - 1], root);
    CHECK(found == cpus, "%d CPUs, not %d, for %s", found, cpus, membership);
    remove(made[--made_count]);
}

int main(void) {
    CHECK(mkdtemp(root), "no temporary folder");
    expect("0::/\n", 0);
    expect("nonsense\n\n:\n", 0);
    put("pod", NULL), put("pod/cpu.max", "250000 100000\n");
    put("pod/free", NULL), put("pod/free/cpu.max", "max 100000\n");
    put("pod/small", NULL), put("pod/small/cpu.max", "5000 100000\n");
    expect("0::/pod\n", 3);
    expect("0::/pod/free\n", 3);
    expect("0::/pod/small", 1);
    expect("0::/other\n", 0);
    put("cpu,cpuacct", NULL), put("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    expect("4:cpu,cpuacct:/\n", 0);
    put("cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
    expect("5:memory:/pod/small\n4:cpu,cpuacct:/docker/seen-only-from-outside\n3:cpuset:/\n0::/\n", 2);
    while (made_count) remove(made[--made_count]);
    rmdir(root);
    CHECK(rlx_usable_cpus() >= 1, "%d CPUs are usable", rlx_usable_cpus());
    printf("CPU quotas pass\n");
    return 0;
}
