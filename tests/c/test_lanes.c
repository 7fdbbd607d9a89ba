/* Lane reset against a plain loop at every SIMD level, with each block against a guard page; and its CUDA grids. */
#define _DEFAULT_SOURCE
#include "cuda/lower.h"
#include "lanes/lanes.h"
#include "portable/cuda/lane_launch.h"
#include "support.h"
#include "threads.h"

enum { MOST_BYTES = 8 << 20, MARGIN = 64 };

static const struct {
    int bits;
    uint64_t significant;
} masks[] = {{4, 0xF}, {4, 0x7}, {8, 0xFF}, {8, 0x7F}, {16, 0xFFFF}, {16, 0x7FFF}, {32, UINT32_MAX}, {32, INT32_MAX},
             {64, UINT64_MAX}, {64, INT64_MAX}};

static fenced mask_area, data_area, save_area, source_area;
static char selected[1 << 20], want_data[MOST_BYTES + MARGIN], want_save[MOST_BYTES + MARGIN];
static uint64_t seed;

static char *place(fenced area, int64_t bytes, int high) { return high ? area.end - bytes : area.start; }

/* A selected lane has one significant bit. Every lane has the others at random. */
static rlx_mask make_mask(size_t type, int64_t lanes, int percent, int high) {
    int bits = masks[type].bits;
    uint64_t significant = masks[type].significant;
    char *data = place(mask_area, (lanes * bits + 7) / 8, high);
    for (int64_t lane = 0; lane < lanes; lane++) {
        uint64_t random = next_random(&seed);
        selected[lane] = (int)(random % 100) < percent;
        uint64_t value = (uint64_t)selected[lane] << (random >> 8) % (uint64_t)__builtin_popcountll(significant);
        value |= next_random(&seed) & ~significant;
        if (bits > 4) memcpy(data + lane * bits / 8, &value, (size_t)bits / 8);
        else data[lane / 2] = (char)(lane % 2 ? (data[lane / 2] & 15) | (value & 15) << 4 : value | 0xF0);
    }
    return (rlx_mask){data, bits, significant};
}

static void test_bitmaps(void) {
    for (size_t type = 0; type < LENGTH(masks); type++)
        for (int count = 0; count <= 200; count++) {
            int first = count % 3 * 64;
            rlx_mask mask = make_mask(type, first + count, 50, count % 4 != 0);
            uint64_t bitmap[5];
            memset(bitmap, 0xFF, sizeof bitmap);
            rlx_mask_bitmap(bitmap, &mask, first, count);
            for (int k = 0; k < 5 * 64; k++) {
                int want = k < count ? selected[first + k] : k >= (count + 63) / 64 * 64;
                CHECK((int)(bitmap[k / 64] >> k % 64 & 1) == want, "mask %zu, lane %d of %d", type, k, count);
            }
        }
}

/* A lane holds `values` values of `size` bytes in each of `outer` places. */
static void check_reset(int64_t outer, int64_t lanes, int64_t values, int64_t size, rlx_lane_source from, int percent) {
    int high = (int)(next_random(&seed) % 2), saves = next_random(&seed) % 4 != 0;
    int64_t run = values * size, bytes = outer * lanes * run, span = bytes + MARGIN;
    int64_t source_bytes = from == RLX_FROM_STATE ? bytes : from == RLX_FROM_ROW ? outer * run : size;
    CHECK(bytes <= MOST_BYTES, "the case is too large");
    rlx_lane_state state = {place(data_area, bytes, high), saves ? place(save_area, bytes, high) : NULL,
                            place(source_area, source_bytes, high), outer, run, .from = from};
    if (from == RLX_FROM_VALUE) rlx_pattern_init(&state.value, state.source, size);
    rlx_lanes reset = {make_mask(next_random(&seed) % LENGTH(masks), lanes, percent, high), lanes, .count = 1,
                       .states = &state};
    rlx_lanes_plan(&reset);
    char *data = place(data_area, span, high), *save = place(save_area, span, high);
    randomize(data, span, &seed);
    memcpy(want_data, data, (size_t)span);
    memcpy(want_save, save, (size_t)span);
    for (int64_t row = 0; row < outer * lanes; row++) {
        if (!selected[row % lanes]) continue;
        int64_t at = high * MARGIN + row * run, origin = from == RLX_FROM_STATE ? row : row / lanes;
        if (saves) memcpy(want_save + at, want_data + at, (size_t)run);
        if (from != RLX_FROM_VALUE) memcpy(want_data + at, state.source + origin * run, (size_t)run);
        else for (int64_t k = 0; k < run; k += size) memcpy(want_data + at + k, state.source, (size_t)size);
    }
    rlx_reset_lanes(&reset);
    CHECK(memcmp(data, want_data, (size_t)span) == 0 && memcmp(save, want_save, (size_t)span) == 0,
          "[%ld][%ld][%ld of %ld bytes] from %d, %d%% selected, %s", (long)outer, (long)lanes, (long)values, (long)size,
          (int)from, percent, rlx_simd_name(rlx_simd_level()));
}

static void test_widths_and_lane_counts(int repeats) {
    const int64_t sizes[] = {1, 2, 3, 4, 8, 16, 24, 40, 1025}, lanes[] = {0, 1, 63, 64, 65, 4097, 16383, 16384, 16385};
    const int percents[] = {0, 2, 50, 99, 100};
    for (int repeat = 0; repeat < repeats; repeat++)
        for (rlx_lane_source from = RLX_FROM_VALUE; from <= RLX_FROM_STATE; from++)
            for (size_t p = 0; p < LENGTH(percents); p++) {
                for (size_t s = 0; s < LENGTH(sizes); s++)
                    for (int64_t values = 1; values * sizes[s] < 1100; values++)
                        if (values * sizes[s] <= 130 || values * sizes[s] > 1000)
                            check_reset(1 + values % 2, 5, values, sizes[s], from, percents[p]);
                for (size_t n = 0; n < LENGTH(lanes); n++) check_reset(2, lanes[n], 1 + repeat, 4, from, percents[p]);
            }
}

static void reset_by_bytes(char *mask, int64_t lanes, const rlx_lane_state *states, int count) {
    rlx_lanes reset = {{mask, 8, 0xFF}, lanes, .count = count, .states = states};
    rlx_lanes_plan(&reset);
    rlx_reset_lanes(&reset);
}

/* What goes lane by lane: some of the lanes, from whole states, with no save. The two states' rows add up to
 * 1040 bytes. */
static void check_sparse_reset(int64_t lanes, int64_t run, int high) {
    const int64_t runs[] = {run, 1040 - run};
    const fenced areas[] = {data_area, save_area};
    char *wants[] = {want_data, want_save};
    rlx_lane_state states[2];
    char *mask = place(mask_area, lanes, high);
    for (int64_t lane = 0; lane < lanes; lane++) mask[lane] = lane % 9 == 0 || lane == lanes - 1;
    for (int k = 0; k < 2; k++) {
        int64_t bytes = lanes * runs[k];
        CHECK(bytes <= MOST_BYTES, "the case is too large");
        states[k] = (rlx_lane_state){place(areas[k], bytes, high), NULL, place(source_area, bytes, high), 1, runs[k],
                                     .from = RLX_FROM_STATE};
        randomize(states[k].data, bytes, &seed);
        for (int64_t lane = 0, at = 0; lane < lanes; lane++, at += runs[k])
            memcpy(wants[k] + at, (mask[lane] ? states[k].source : states[k].data) + at, (size_t)runs[k]);
    }
    reset_by_bytes(mask, lanes, states, 2);
    for (int k = 0; k < 2; k++)
        CHECK(memcmp(states[k].data, wants[k], (size_t)(lanes * runs[k])) == 0, "%ld lanes of %ld bytes, %s",
              (long)lanes, (long)runs[k], rlx_simd_name(rlx_simd_level()));
}

static void test_sparse_resets_of_every_width(void) {
    for (int high = 0; high < 2; high++)
        for (int64_t run = 15; run <= 1025; run++) {
            check_sparse_reset(67, run, high);
            if (run <= 80 || run >= 1023) check_sparse_reset(600, run, high); /* too large for the cache */
        }
    const int64_t lanes[] = {256, 257, 504, 505, 10000};
    for (size_t n = 0; n < LENGTH(lanes); n++) check_sparse_reset(lanes[n], 520, 1);
}

/* The last chunk, which is short, begins past lane 0. */
static void test_a_lane_of_the_second_chunk(void) {
    for (int64_t last = 16384 + 70; last < 16384 + 700; last += 600)
        for (int64_t run = 24; run < 100; run += 48) {
            rlx_lane_state state = {data_area.start, NULL, source_area.start, 1, run, .from = RLX_FROM_STATE};
            memset(mask_area.start, 0, (size_t)last);
            mask_area.start[last] = 1;
            memset(state.data, 0, (size_t)((last + 1) * run));
            memset(want_data, 0, (size_t)(last * run));
            memcpy(want_data + last * run, state.source + last * run, (size_t)run);
            reset_by_bytes(mask_area.start, last + 1, &state, 1);
            CHECK(memcmp(state.data, want_data, (size_t)((last + 1) * run)) == 0, "rows of %ld bytes", (long)run);
        }
}

static void test_threaded_sizes(int quick) {
    const int64_t shapes[][3] = {{1, 500001, 3}, {1, 3, 500001}, {401, 130, 29},
                                 {3, 512, 1000}, {2, 511, 1500}, {1, 1, 1500001}};
    for (size_t k = 0; k < (quick ? 3 : LENGTH(shapes)); k++)
        for (int from = quick ? RLX_FROM_STATE : RLX_FROM_VALUE; from <= RLX_FROM_STATE; from++) {
            rlx_set_num_threads(2 + from);
            check_reset(shapes[k][0], shapes[k][1], shapes[k][2], 4, (rlx_lane_source)from, from == 1 ? 100 : 90);
        }
}

static int64_t launches, blocks, lanes_covered;

static int note_launch(rlx_cuda_sink *sink, const rlx_cu_kernel_node *node) {
    (void)sink;
    const rlx_lane_launch *params = node->kernelParams[0];
    CHECK(params->group <= (int)node->blockDimX && node->gridDimY <= 65535, "an impossible launch");
    CHECK(params->slots[0].width == 16, "aligned rows move %d bytes at a time", params->slots[0].width);
    launches++;
    blocks = (int64_t)node->gridDimX * node->gridDimY;
    lanes_covered = (int64_t)node->gridDimX * params->group;
    return 0;
}

/* An H100 has 132 multiprocessors. Lowering reads no buffer, so the sizes need no memory behind them. */
static void test_the_cuda_grid_fills_a_card(int64_t lanes, int64_t run) {
    rlx_lane_state state = {.data = data_area.start, .outer = 1, .run = run};
    rlx_op op = {RLX_OP_RESET_LANES, .reset = {{mask_area.start, 8, 0xFF}, lanes, run, .count = 1, .states = &state}};
    rlx_cuda_sink sink = {.launch = note_launch};
    launches = 0;
    CHECK(rlx_cuda_lower(&op, &sink) == 0 && launches == 1, "%ld launches", (long)launches);
    CHECK(132 <= blocks && blocks <= 8192 && lanes_covered >= lanes, "%ld blocks", (long)blocks);
}

int main(int argc, char **argv) {
    int quick = is_quick(argc, argv);
    fenced *areas[] = {&mask_area, &data_area, &save_area, &source_area};
    for (size_t k = 0; k < LENGTH(areas); k++) *areas[k] = fence(MOST_BYTES + MARGIN);
    randomize(source_area.start, source_area.end - source_area.start, &seed);
    test_the_cuda_grid_fills_a_card(65536, 16);
    test_the_cuda_grid_fills_a_card(4, 256 << 20);
    printf("lane reset matches the reference at:");
    for (int level = 0; level < RLX_SIMD_COUNT; level++) {
        if (!use_level(level)) continue;
        test_bitmaps();
        test_widths_and_lane_counts(quick ? 1 : 6);
        test_sparse_resets_of_every_width();
        test_a_lane_of_the_second_chunk();
        test_threaded_sizes(quick);
        printf(" %s", rlx_simd_name(rlx_simd_level()));
    }
    printf("\n");
    return 0;
}
