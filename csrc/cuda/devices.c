#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include "cuda/devices.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/lower.h"

enum { MOST_SECONDS = 60 }; /* the child may have inherited a lock that another thread held */

void rlx_cuda_list_devices(rlx_cuda_devices *found) {
    int result = rlx_cu.cuInit(0);
    if (!result) result = rlx_cu.cuDeviceGetCount(&found->count);
    if (!result && found->count > RLX_MAX_DEVICES) found->count = RLX_MAX_DEVICES;
    for (int k = 0; !result && k < found->count; k++) {
        result = rlx_cu.cuDeviceGet(&found->handles[k], k);
        if (!result) result = rlx_cu.cuDeviceGetName(found->names[k], RLX_DEVICE_NAME_BYTES, found->handles[k]);
        found->names[k][RLX_DEVICE_NAME_BYTES - 1] = 0;
    }
    found->result = result;
}

int rlx_cuda_list_devices_apart(rlx_cuda_devices *found) {
    struct {
        rlx_cuda_devices found;
        int is_complete;
    } *answer = mmap(NULL, sizeof *answer, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (answer == MAP_FAILED) return 0;
    pid_t child = fork();
    if (child == 0) {
        signal(SIGALRM, SIG_DFL);
        signal(SIGINT, SIG_IGN); /* Python's handler would tell the parent's event loop a second time */
        alarm(MOST_SECONDS);
        rlx_cuda_list_devices(&answer->found);
        answer->is_complete = 1;
        _exit(0);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) {}
    int is_complete = answer->is_complete;
    *found = answer->found;
    munmap(answer, sizeof *answer);
    return is_complete;
}
