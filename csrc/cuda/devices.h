/* Starting the driver, and listing its devices. Both need the table of its functions. */
#ifndef RLX_CUDA_DEVICES_H
#define RLX_CUDA_DEVICES_H

enum { RLX_MAX_DEVICES = 128, RLX_DEVICE_NAME_BYTES = 128 };

typedef struct {
    int result; /* the driver's; the rest is set only if it is 0 */
    int count;
    int handles[RLX_MAX_DEVICES];
    char names[RLX_MAX_DEVICES][RLX_DEVICE_NAME_BYTES];
} rlx_cuda_devices;

void rlx_cuda_list_devices(rlx_cuda_devices *found);

/* The same in a child process, since a process that has started the driver cannot fork workers that use CUDA.
 * Returns whether the child answered. */
int rlx_cuda_list_devices_apart(rlx_cuda_devices *found);

#endif
