/* A cast in a group. Each has a namespace of its own. */
#include "convert.cu"

RLX_INLINE bool lanes(const rlx_turn &turn, i64 first, i64 end, const rlx_launch &launch) {
    const i64 lane = first + threadIdx.x * SHARING;
    const i64 bad = lane < end ? convert_element(turn.pointer(0), turn.pointer(1), lane, end) : -1;
    if (bad < 0) return false;
    const uint64_t value[] = {rlx_load_bits(turn.pointer(1), FROM, bad)};
    rlx_report(launch, turn.order + bad, turn.first_site, value);
    return true;
}

RLX_INLINE void totals(const rlx_turn &) {}

#undef RLX_FROM
#undef RLX_TO
#undef RLX_MODE
