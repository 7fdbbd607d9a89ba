/* How many CPUs this process may keep busy. */
#ifndef RLX_CPUS_H
#define RLX_CPUS_H

/* The calling thread's affinity, or the control group's quota if that is less. */
int rlx_usable_cpus(void);

/* The least quota, rounded up to whole CPUs, of the groups that `membership` lists and of their parents; 0 for none.
 * The arguments are /proc/self/cgroup and /sys/fs/cgroup outside tests. */
int rlx_cpu_quota(const char *membership, const char *mount);

#endif
