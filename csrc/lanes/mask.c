#include "lanes/mask.h"

#include <string.h>

#include "cpu.h"

static inline __attribute__((always_inline)) uint64_t word_of(const char *data, int bits, uint64_t significant,
                                                              int count) {
    uint64_t word = 0;
    for (int k = 0; k < count; k++) {
        uint64_t value = 0;
        if (bits == 4) value = (unsigned char)data[k / 2] >> (k % 2 * 4);
        else memcpy(&value, data + k * (bits / 8), (size_t)bits / 8);
        word |= (uint64_t)((value & significant) != 0) << k;
    }
    return word;
}

static uint64_t plain_word(const char *data, int bits, uint64_t significant, int count) {
    switch (bits) {
    case 4: return word_of(data, 4, significant, count);
    case 8: return word_of(data, 8, significant, count);
    case 16: return word_of(data, 16, significant, count);
    case 32: return word_of(data, 32, significant, count);
    default: return word_of(data, 64, significant, count);
    }
}

void rlx_mask_bitmap(uint64_t *bitmap, const rlx_mask *mask, int64_t first, int count) {
    int bits = mask->bits, word = 0;
    const char *data = mask->data + (uint64_t)(first * bits) / 8;
    if (bits >= 8 && rlx_simd_level() != RLX_SIMD_SCALAR) {
        word = count / 64;
#if defined(__x86_64__)
        rlx_mask_words_avx2(bitmap, data, bits, mask->significant, word);
#elif defined(__aarch64__)
        rlx_mask_words_neon(bitmap, data, bits, mask->significant, word);
#endif
    }
    for (int left = count - 64 * word; left > 0; word++, left -= 64)
        bitmap[word] = plain_word(data + word * 8 * bits, bits, mask->significant, left < 64 ? left : 64);
}
