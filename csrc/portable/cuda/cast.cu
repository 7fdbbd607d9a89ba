/* The CUDA cast, compiled once per case. */
#include "../numeric/narrow.h"
#include "../numeric/scalar.h"
#include "convert.cu"
#include "faults.h"

enum : int {
    WIDER_BITS = FROM_BITS > TO_BITS ? FROM_BITS : TO_BITS,
    THREAD_VALUES = 8,
    /* A group is one access on each side, of up to 16 bytes. A thread keeps several in flight. */
    GROUP_VALUES = WIDER_BITS > 16 ? 128 / WIDER_BITS : THREAD_VALUES,
    THREAD_GROUPS = THREAD_VALUES / GROUP_VALUES,
};

template <int BITS> struct alignas(GROUP_VALUES *BITS / 8) group {
    static constexpr int TOTAL_BITS = GROUP_VALUES * BITS;
    static constexpr int WORD_BITS = BITS == 64 ? 64 : TOTAL_BITS < 32 ? TOTAL_BITS : 32;
    typedef typename unsigned_of<WORD_BITS>::type word;
    word words[TOTAL_BITS / WORD_BITS];

    __device__ __forceinline__ uint64_t get(int k) const {
        return (word)(words[k * BITS / WORD_BITS] >> k * BITS % WORD_BITS) & (~(uint64_t)0 >> (64 - BITS));
    }
    __device__ __forceinline__ void put(int k, uint64_t bits) {
        words[k * BITS / WORD_BITS] |= (word)((word)bits << k * BITS % WORD_BITS);
    }
};

/* A call waits for the index in the scratch, and a replay uses the fault record. Reading first keeps an array full of
 * bad values from queueing every thread on one address. */
RLX_INLINE void report(const rlx_launch &launch, const void *src, int64_t index) {
    unsigned long long *first_bad = (unsigned long long *)launch.scratch;
    if (launch.record) {
        const uint64_t value[] = {rlx_load_bits(src, FROM, index)};
        if (!rlx_is_cancelled(launch, index)) rlx_report(launch, index, 0, value);
    } else if ((unsigned long long)index < *(volatile unsigned long long *)first_bad) {
        atomicMin(first_bad, (unsigned long long)index);
    }
}

/* A thread meets its values in rising order, so it can stop at its first bad one. */
extern "C" __global__ void rlx_cast_kernel(void *dst, const void *src, long long count, const rlx_launch launch) {
    typedef group<FROM_BITS> source_group;
    typedef group<TO_BITS> result_group;
    bool aligned = (uint64_t)src % sizeof(source_group) == 0 && (uint64_t)dst % sizeof(result_group) == 0;
    int64_t width = blockDim.x, tile_values = width * THREAD_VALUES, tile = blockIdx.x * tile_values;

    for (; aligned && tile + tile_values <= count; tile += gridDim.x * tile_values) {
        int64_t first = (int64_t)((uint64_t)tile / GROUP_VALUES) + threadIdx.x;
        source_group in[THREAD_GROUPS];
#pragma unroll
        for (int g = 0; g < THREAD_GROUPS; g++) in[g] = ((const source_group *)src)[first + g * width];
        int bad = -1;
#pragma unroll
        for (int g = THREAD_GROUPS - 1; g >= 0; g--) {
            result_group out = {};
#pragma unroll
            for (int k = GROUP_VALUES - 1; k >= 0; k--) {
                uint64_t bits;
                if (convert(in[g].get(k), &bits)) bad = g * GROUP_VALUES + k;
                out.put(k, bits);
            }
            ((result_group *)dst)[first + g * width] = out;
        }
        if (bad >= 0)
            return report(launch, src, (first + bad / GROUP_VALUES * width) * GROUP_VALUES + bad % GROUP_VALUES);
    }

    /* The last, partial tile, or all of them if a pointer is misaligned. */
    for (; tile < count; tile += gridDim.x * tile_values) {
        int64_t end = count - tile < tile_values ? count : tile + tile_values;
#pragma unroll 1
        for (int64_t i = tile + threadIdx.x * SHARING; i < end; i += width * SHARING) {
            const int64_t bad = convert_element(dst, src, i, end);
            if (bad >= 0) return report(launch, src, bad);
        }
    }
}
