/* Converts arrays between any two element types on the CPU. */
#ifndef RLX_CAST_H
#define RLX_CAST_H

#include "../portable/numeric/scalar.h"

/* Returns -1, or the index of the first value that the mode refuses; the destination is then unspecified.
 * The arrays must not overlap. A packed destination's spare nibble becomes zero. Large casts use the worker pool. */
int64_t rlx_cast(void *dst, rlx_type to, const void *src, rlx_type from, int64_t count, rlx_mode mode);

#endif
