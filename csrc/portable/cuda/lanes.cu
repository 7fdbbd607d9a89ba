/* Lane reset, and fill as the reset of one lane. A block reads the mask of its group of lanes and leaves if none is
 * selected. Otherwise its threads walk the selected bytes in memory order, so that accesses coalesce at any lane width,
 * and each starts several loads before its first store. */
#include "lane_launch.h"

#if __CUDA_ARCH__ >= 700
#define RLX_IN_PLACE __grid_constant__
#else
#define RLX_IN_PLACE /* older cards copy the parameter for each thread */
#endif

enum { IN_FLIGHT = 4, WORD_LANES = RLX_LANE_GROUP / RLX_LANE_THREADS };

struct __align__(16) rlx_u128 {
    uint32_t x, y, z, w;
};

/* What a block knows of its lanes. */
struct selection {
    uint16_t words[RLX_LANE_THREADS]; /* a bit for each lane */
    uint16_t list[RLX_LANE_GROUP];    /* the selected ones; not filled if no state needs it */
    uint32_t count;
};

__device__ static bool is_selected(const rlx_lane_launch &launch, int64_t lane) {
    const unsigned char *mask = launch.mask;
    uint64_t value;
    switch (launch.mask_bits) {
    case 4: value = mask[lane >> 1] >> (lane & 1) * 4; break;
    case 8: value = mask[lane]; break;
    case 16: value = ((const uint16_t *)mask)[lane]; break;
    case 32: value = ((const uint32_t *)mask)[lane]; break;
    default: value = ((const uint64_t *)mask)[lane];
    }
    return (value & launch.significant) != 0;
}

/* Bit k says whether byte k is nonzero. */
__device__ static uint32_t nonzero_bytes(uint32_t bytes) {
    uint32_t tops = (((bytes & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bytes) & 0x80808080u;
    return tops * 0x00204081u >> 28;
}

template <typename T> __device__ static uint32_t whole_word(const T *mask, T significant) {
    uint32_t word = 0;
#pragma unroll
    for (int k = 0; k < WORD_LANES; k++) word |= (uint32_t)((mask[k] & significant) != 0) << k;
    return word;
}

/* A bit for each of `lanes` lanes from `first` on, which are at most a word's. */
__device__ static uint32_t read_word(const rlx_lane_launch &launch, int64_t first, int lanes) {
    if (!launch.mask) return (1u << lanes) - 1;
    if (lanes == WORD_LANES && launch.mask_bits == 8 && (uint64_t)(launch.mask + first) % 16 == 0) {
        const rlx_u128 bytes = *(const rlx_u128 *)(launch.mask + first);
        const uint32_t keep = (uint32_t)launch.significant * 0x01010101u;
        return nonzero_bytes(bytes.x & keep) | nonzero_bytes(bytes.y & keep) << 4 | nonzero_bytes(bytes.z & keep) << 8 |
               nonzero_bytes(bytes.w & keep) << 12;
    }
    if (lanes == WORD_LANES && launch.mask_bits == 32)
        return whole_word((const uint32_t *)launch.mask + first, (uint32_t)launch.significant);
    uint32_t word = 0;
#pragma unroll 4
    for (int k = 0; k < lanes; k++) word |= (uint32_t)is_selected(launch, first + k) << k;
    return word;
}

/* A position among [outer][listed lane][column]. Stepping by addition keeps division out of the loop. */
template <typename Index> struct position {
    Index outer, column;
    uint32_t listed;

    __device__ position(uint32_t flat, Index columns, uint32_t count) {
        uint32_t row = columns > flat ? 0 : flat / (uint32_t)columns;
        column = flat - row * (uint32_t)columns;
        outer = row / count;
        listed = row % count;
    }

    __device__ void advance(const position &step, Index columns, uint32_t count) {
        column += step.column;
        listed += step.listed;
        outer += step.outer;
        if (column >= columns) column -= columns, listed++;
        if (listed >= count) listed -= count, outer++;
    }
};

/* Moves the items at `at`, as far as `is_due` says: the old ones to `save`, if any, and `fresh` into their place. */
template <typename T, int N>
__device__ __forceinline__ static void replace(T *data, T *save, const uint32_t (&at)[N], const bool (&is_due)[N],
                                               const T (&fresh)[N]) {
    if (save) {
        T old[N];
#pragma unroll
        for (int k = 0; k < N; k++)
            if (is_due[k]) old[k] = data[at[k]];
#pragma unroll
        for (int k = 0; k < N; k++)
            if (is_due[k]) save[at[k]] = old[k];
    }
#pragma unroll
    for (int k = 0; k < N; k++)
        if (is_due[k]) data[at[k]] = fresh[k];
}

/* The listed lanes of a state that has under 2^31 items of T, from a source or from a value of one item. */
template <typename T, bool IS_ROW>
__device__ static void reset_listed(const rlx_lane_slot &state, uint32_t lanes, uint32_t first,
                                    const selection &chosen) {
    const T *source = (const T *)state.source;
    const uint32_t columns = (uint32_t)((uint64_t)state.run / sizeof(T)), outer = (uint32_t)state.outer;
    const uint32_t count = chosen.count;
    const position<uint32_t> step(gridDim.y * RLX_LANE_THREADS, columns, count);
    position<uint32_t> p(blockIdx.y * RLX_LANE_THREADS + threadIdx.x, columns, count);
    T fresh[IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; k++) fresh[k] = *(const T *)state.value;
#pragma unroll 1
    while (p.outer < outer) {
        uint32_t at[IN_FLIGHT];
        bool is_due[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++, p.advance(step, columns, count)) {
            at[k] = (p.outer * lanes + first + chosen.list[p.listed]) * columns + p.column;
            is_due[k] = p.outer < outer;
            if (is_due[k] && source) fresh[k] = source[IS_ROW ? p.outer * columns + p.column : at[k]];
        }
        replace((T *)state.data, (T *)state.save, at, is_due, fresh);
    }
}

/* The same for any state, one item at a time. */
template <typename T>
__device__ static void reset_any(const rlx_lane_slot &state, int64_t lanes, int64_t first, const selection &chosen) {
    T *data = (T *)state.data, *save = (T *)state.save;
    const T *source = (const T *)state.source, *value = (const T *)state.value;
    const int64_t columns = (uint64_t)state.run / sizeof(T);
    const position<int64_t> step(gridDim.y * RLX_LANE_THREADS, columns, chosen.count);
    position<int64_t> p(blockIdx.y * RLX_LANE_THREADS + threadIdx.x, columns, chosen.count);
#pragma unroll 1
    for (; p.outer < state.outer; p.advance(step, columns, chosen.count)) {
        int64_t at = (p.outer * lanes + first + chosen.list[p.listed]) * columns + p.column;
        T fresh = source ? source[state.is_row ? p.outer * columns + p.column : at]
                         : value[(uint64_t)p.column % (state.period / sizeof(T))];
        if (save) save[at] = data[at];
        data[at] = fresh;
    }
}

/* Lanes that are one T each, 16 bytes at a time where all the lanes in those are selected. */
template <typename T>
__device__ static void reset_narrow(const rlx_lane_slot &state, uint32_t lanes, uint32_t first, uint32_t group,
                                    const selection &chosen) {
    const uint32_t PER_CHUNK = 16 / sizeof(T), ALL = (1u << PER_CHUNK) - 1;
    const uint32_t columns = group / PER_CHUNK, outer = (uint32_t)state.outer;
    const rlx_u128 *source = (const rlx_u128 *)state.source;
    const position<uint32_t> step(RLX_LANE_THREADS, columns, 1);
    position<uint32_t> p(threadIdx.x, columns, 1);
    rlx_u128 fresh[IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; k++) fresh[k] = *(const rlx_u128 *)state.value;
#pragma unroll 1
    while (p.outer < outer) {
        uint32_t at[IN_FLIGHT], partial[IN_FLIGHT];
        bool is_due[IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++, p.advance(step, columns, 1)) {
            const uint32_t lane = p.column * PER_CHUNK;
            const uint32_t bits = p.outer < outer ? chosen.words[lane / WORD_LANES] >> lane % WORD_LANES & ALL : 0;
            at[k] = (p.outer * lanes + first + lane) / PER_CHUNK;
            is_due[k] = bits == ALL;
            partial[k] = is_due[k] ? 0 : bits;
            if (is_due[k] && source) fresh[k] = source[at[k]];
        }
        replace((rlx_u128 *)state.data, (rlx_u128 *)state.save, at, is_due, fresh);
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++) {
#pragma unroll 1
            for (uint32_t bits = partial[k]; bits; bits &= bits - 1) {
                const uint32_t item[] = {at[k] * PER_CHUNK + 31 - __clz(bits & -bits)};
                const T one[] = {source ? ((const T *)source)[item[0]] : *(const T *)state.value};
                replace((T *)state.data, (T *)state.save, item, {true}, one);
            }
        }
    }
}

template <typename T>
__device__ static void reset_state(const rlx_lane_launch &launch, const rlx_lane_slot &state, int64_t first,
                                   const selection &chosen, bool is_dense) {
    if constexpr (sizeof(T) < 16)
        if (state.route == RLX_ROUTE_NARROW && is_dense)
            return reset_narrow<T>(state, launch.lanes, first, launch.group, chosen);
    if (state.route == RLX_ROUTE_ANY) reset_any<T>(state, launch.lanes, first, chosen);
    else if (state.is_row) reset_listed<T, true>(state, launch.lanes, first, chosen);
    else reset_listed<T, false>(state, launch.lanes, first, chosen);
}

extern "C" __global__ void __launch_bounds__(RLX_LANE_THREADS)
    rlx_lanes_kernel(const RLX_IN_PLACE rlx_lane_launch launch) {
    __shared__ selection chosen;
    const int64_t first = (int64_t)blockIdx.x * launch.group;
    const int own = threadIdx.x * WORD_LANES, left = (int)min(launch.lanes - first, (int64_t)launch.group) - own;
    if (threadIdx.x == 0) chosen.count = 0;
    const uint32_t word = left > 0 ? read_word(launch, first + own, min(left, (int)WORD_LANES)) : 0;
    chosen.words[threadIdx.x] = (uint16_t)word;
    __syncthreads();
    uint32_t listed = word ? atomicAdd(&chosen.count, __popc(word)) : 0;
    __syncthreads();
    if (!chosen.count) return;
    const bool is_dense = 2 * chosen.count >= launch.group;
    if (!is_dense || !launch.is_all_narrow) {
        for (uint32_t bits = word; bits; bits &= bits - 1) chosen.list[listed++] = own + 31 - __clz(bits & -bits);
        __syncthreads();
    }
    for (int k = 0; k < launch.slot_count; k += launch.slots[k].slots) {
        const rlx_lane_slot &state = launch.slots[k];
        switch (state.width) {
        case 16: reset_state<rlx_u128>(launch, state, first, chosen, is_dense); break;
        case 8: reset_state<uint64_t>(launch, state, first, chosen, is_dense); break;
        case 4: reset_state<uint32_t>(launch, state, first, chosen, is_dense); break;
        case 2: reset_state<uint16_t>(launch, state, first, chosen, is_dense); break;
        default: reset_state<uint8_t>(launch, state, first, chosen, is_dense);
        }
    }
}
