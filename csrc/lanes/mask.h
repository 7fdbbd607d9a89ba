/* Reading a lane mask of any numeric type into a bitmap. */
#ifndef RLX_LANES_MASK_H
#define RLX_LANES_MASK_H

#include <stdint.h>

/* A lane is selected when its value has any of the bits in `significant`: all of them, or all but a float's sign.
 * Testing bits makes NaN and subnormals true and -0.0 false, whatever the floating-point state. */
typedef struct {
    const char *data;
    int bits;
    uint64_t significant;
} rlx_mask;

/* Sets bit k of the bitmap for lane first + k, k < count; spare bits are zero. `first` begins a byte. */
void rlx_mask_bitmap(uint64_t *bitmap, const rlx_mask *mask, int64_t first, int count);

/* One per instruction set: whole words of 64 lanes, from values of 1, 2, 4 or 8 bytes. */
void rlx_mask_words_avx2(uint64_t *bitmap, const char *data, int bits, uint64_t significant, int words);
void rlx_mask_words_neon(uint64_t *bitmap, const char *data, int bits, uint64_t significant, int words);

#endif
