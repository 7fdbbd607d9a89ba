/* Appended to a generated source, to run it where Python cannot load it. Standard input holds the number of lanes, the
 * dimensions, and each argument after its size. Standard output gets the lane that failed, or -1, and the arguments.
 * Each argument ends at a page that cannot be touched. */
#include <stdio.h>
#include <sys/mman.h>

static int never(rlx_run *run) { return 0; }

static i64 number(void) {
    i64 value = 0;
    fread(&value, 8, 1, stdin);
    return value;
}

int main(void) {
    enum { PAGE = 1 << 16 };
    static _Alignas(64) char scratch[1 << 24];
    i64 dims[DIMS], sizes[ARGS], lanes = number();
    void *args[ARGS];
    for (int k = 0; k < DIMS; k++) dims[k] = number();
    for (int k = 0; k < ARGS; k++) {
        sizes[k] = number();
        const i64 room = (sizes[k] / PAGE + 1) * PAGE;
        char *const start = mmap(0, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mprotect(start + room, PAGE, PROT_NONE)) return 1;
        args[k] = start + room - sizes[k];
        fread(args[k], 1, sizes[k], stdin);
    }
    int (*const steps[])(void *const *, const i64 *, i64, i64, rlx_run *) = {STEPS};
    rlx_run run = {.scratch = scratch, .must_stop = never};
    i64 failed = -1;
    for (int k = 0; k < sizeof steps / sizeof *steps && failed < 0; k++)
        if (steps[k](args, dims, 0, lanes, &run)) failed = run.fault.lane;
    fwrite(&failed, 8, 1, stdout);
    for (int k = 0; k < ARGS; k++) fwrite(args[k], 1, sizes[k], stdout);
    return 0;
}
