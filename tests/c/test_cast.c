/* Holds every SIMD level against the reference in scalar.h. `--quick` thins the inputs for emulators and sanitizers. */
#define _DEFAULT_SOURCE
#include <fenv.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../csrc/cast/cast.h"
#include "../../csrc/cast/kernels.h"
#include "../../csrc/portable/numeric/narrow.h"
#include "../../csrc/threads.h"
#include "check.h"

#define EACH_TYPE(type) for (rlx_type type = RLX_BOOL; type < RLX_TYPE_COUNT; type++)
#define EACH_MODE(mode) for (rlx_mode mode = RLX_CHECKED; mode <= RLX_UNCHECKED; mode++)
#define EACH_LEVEL(level) for (rlx_simd level = RLX_SIMD_SCALAR; select_from(&level); level++)
#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CASE_FORMAT "%s to %s, %s, %s"
#define CASE(c) type_names[(c).from], type_names[(c).to], mode_names[(c).mode], rlx_simd_name(rlx_simd_level())

enum { MAX_INPUTS = 1 << 20, LONGEST = 2 * RLX_CAST_BLOCK + 1, POISON = 0xA5 };

static const char *const type_names[] = {"bool", "i8",   "i16", "i32", "i64",    "u8",     "u16", "u32", "u64",
                                         "f16",  "bf16", "f32", "f64", "f8e4m3", "f8e5m2", "i4",  "u4",  "f4e2m1",
                                         "f8e8m0"};
static const char *const mode_names[] = {"checked", "exact", "saturate", "unchecked"};

typedef struct {
    rlx_type from, to;
    rlx_mode mode;
} cast_case;

typedef struct {
    uint64_t at[MAX_INPUTS];
    int64_t count;
} values;

static int quick, supported[RLX_SIMD_COUNT];
static uint64_t seed = 6;
static values inputs, accepted, refused;
static uint64_t source[MAX_INPUTS], expected[MAX_INPUTS], output[MAX_INPUTS];

/* Selects the first supported level from *level on. rlx_simd_select asks the processor each time, which is slow under
 * a hypervisor. */
static int select_from(rlx_simd *level) {
    while (*level < RLX_SIMD_COUNT && !supported[*level]) ++*level;
    if (*level == RLX_SIMD_COUNT) return 0;
    atomic_store_explicit(&rlx_simd_selected, *level, memory_order_relaxed);
    return 1;
}

static size_t bytes_of(rlx_type type, int64_t count) { return ((size_t)count * (size_t)rlx_type_bits(type) + 7) / 8; }
static int64_t random_below(int64_t limit) { return (int64_t)(next_random(&seed) % (uint64_t)limit); }
static uint64_t any_of(const values *list) { return list->at[random_below(list->count)]; }

static void put(void *base, rlx_type type, int64_t index, uint64_t bits) {
    uint8_t *bytes = base;
    switch (rlx_type_bits(type)) {
    case 4:
        bytes[index / 2] = (uint8_t)((bytes[index / 2] & 0xF0 >> index % 2 * 4) | bits << index % 2 * 4);
        break;
    case 8:
        bytes[index] = (uint8_t)bits;
        break;
    case 16:
        memcpy(bytes + index * 2, &bits, 2);
        break;
    case 32:
        memcpy(bytes + index * 4, &bits, 4);
        break;
    default:
        memcpy(bytes + index * 8, &bits, 8);
    }
}

static rlx_verdict reference(cast_case c, uint64_t input, uint64_t *bits) {
    return rlx_convert(c.to, c.from, input, c.mode, bits);
}

static int64_t run(cast_case c, void *dst, const void *src, int64_t count) {
    return rlx_cast(dst, c.to, src, c.from, count, c.mode);
}

static int same_value(rlx_type type, uint64_t a, uint64_t b) {
    return a == b || (rlx_decode(type, a).kind == RLX_NAN && rlx_decode(type, b).kind == RLX_NAN);
}

static void check_output(cast_case c, const void *got, const void *wanted, const void *src, int64_t count) {
    if (memcmp(got, wanted, bytes_of(c.to, count)) == 0) return;
    for (int64_t i = 0; i < count; i++) {
        uint64_t a = rlx_load_bits(got, c.to, i), b = rlx_load_bits(wanted, c.to, i);
        CHECK(same_value(c.to, a, b), CASE_FORMAT ": %" PRIx64 " at %" PRId64 " gave %" PRIx64 ", not %" PRIx64,
              CASE(c), rlx_load_bits(src, c.from, i), i, a, b);
    }
    if (rlx_type_bits(c.to) == 4 && count % 2)
        CHECK(rlx_load_bits(got, c.to, count) == 0, CASE_FORMAT ": the spare nibble is set", CASE(c));
}

static void add(values *list, uint64_t bits) {
    CHECK(list->count < MAX_INPUTS, "too many inputs");
    list->at[list->count++] = bits;
}

/* The value of `from` nearest to mantissa * 2^exponent and its two neighbours, with either sign. */
static void add_around(rlx_type from, uint64_t mantissa, int exponent) {
    for (int negative = 0; negative <= rlx_type_is_signed(from); negative++) {
        uint64_t bits;
        if (rlx_encode(from, (rlx_number){RLX_FINITE, negative, mantissa, exponent}, RLX_CHECKED, &bits) == RLX_FITS)
            for (int step = -1; step <= 1; step++) add(&inputs, (bits + (uint64_t)step) & rlx_type_mask(from));
    }
}

static void add_code_and_midpoint(rlx_type from, rlx_type to, uint64_t code) {
    rlx_number number = rlx_decode(to, code);
    add_around(from, number.mantissa, number.exponent);
    if (number.mantissa >> 63 == 0) add_around(from, number.mantissa * 2 + 1, number.exponent - 1);
}

/* Every value of a narrow source. For a wide one: the target's values and midpoints (all of them, where the target is
 * narrow), each power of two, the special values, and noise. */
static void make_inputs(rlx_type from, rlx_type to) {
    int bits = rlx_type_bits(from);
    uint64_t mask = rlx_type_mask(from), top = rlx_max_bits(to), stride = quick ? 61 : 1;
    inputs.count = 0;
    for (uint64_t step = 0; step < 4; step++) {
        uint64_t ends[] = {0, rlx_max_bits(from), rlx_min_bits(from), rlx_nan_bits(from), rlx_sign_bit(from)};
        for (size_t k = 0; k < LENGTH(ends); k++) add(&inputs, (ends[k] + step - 1) & mask);
    }
    if (bits <= 16)
        for (uint64_t code = 0; code <= mask; code += bits == 16 ? stride : 1) add(&inputs, code);
    add_around(from, top + 1, 0);
    add_code_and_midpoint(from, to, top);
    if (bits <= 16) return;
    if (rlx_type_bits(to) <= 16) {
        for (uint64_t code = 0; code < top; code += top > 255 ? stride : 1) add_code_and_midpoint(from, to, code);
    } else {
        for (int k = 0; k < (quick ? 200 : 4000); k++) {
            add_code_and_midpoint(from, to, (next_random(&seed) & top) >> (k % 2 ? 0 : random_below(32)));
            /* Ties among the large integers, which random codes of a wide float seldom reach. */
            int precision = rlx_type_is_float(to) ? rlx_fraction_bits(to) + 2 : 24;
            add_around(from, next_random(&seed) >> (64 - precision) | 1, (int)random_below(65 - precision));
        }
    }
    for (int exponent = -1074; exponent < 1024; exponent += exponent < -160 || exponent > 130 ? 37 : 1)
        add_around(from, 1, exponent);
    for (int k = 0; k < (quick ? 300 : 5000); k++) {
        add(&inputs, next_random(&seed) & mask);
        add(&inputs, (next_random(&seed) & mask) >> random_below(bits));
    }
}

/* Splits the inputs by the reference's verdict, and lays out the accepted ones and their results. */
static void sort_inputs(cast_case c) {
    accepted.count = refused.count = 0;
    for (int64_t i = 0; i < inputs.count; i++) {
        uint64_t bits;
        if (reference(c, inputs.at[i], &bits)) {
            add(&refused, inputs.at[i]);
        } else {
            put(source, c.from, accepted.count, inputs.at[i]);
            put(expected, c.to, accepted.count, bits);
            add(&accepted, inputs.at[i]);
        }
    }
}

static void fill_accepted(cast_case c, void *src, void *wanted, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t input = any_of(&accepted), bits;
        reference(c, input, &bits);
        put(src, c.from, i, input);
        put(wanted, c.to, i, bits);
    }
}

static const rlx_cast_table *table_of(rlx_simd level) {
#if defined(__x86_64__)
    if (level != RLX_SIMD_SCALAR) return level == RLX_SIMD_AVX2 ? &rlx_cast_avx2 : &rlx_cast_avx512;
#elif defined(__aarch64__)
    if (level != RLX_SIMD_SCALAR) return &rlx_cast_neon;
#endif
    (void)level;
    return &rlx_cast_baseline;
}

static void test_accepted_values_convert_as_the_reference_does(cast_case c) {
    EACH_LEVEL(level) {
        int64_t bad = run(c, output, source, accepted.count);
        CHECK(bad == -1, CASE_FORMAT ": refused %" PRIx64, CASE(c), accepted.at[bad]);
        check_output(c, output, expected, source, accepted.count);
        /* The driver would hide a false alarm, by searching slowly and finding nothing. */
        rlx_cast_fn kernel = table_of(level)->direct[c.from][c.to][c.mode];
        if (kernel && rlx_mode_checks(c.mode))
            CHECK(!kernel(output, source, accepted.count / RLX_CAST_BLOCK * RLX_CAST_BLOCK, 0), CASE_FORMAT, CASE(c));
    }
}

/* One refused value would mask another, so each runs alone among ones. Most go in the first lanes, where the search
 * is short. A long list is sampled, more densely where the previous input was accepted. */
static void test_each_refused_value_is_reported(cast_case c) {
    int64_t stride = refused.count / (quick ? 100 : 4000) + 1, next = 0;
    uint64_t block[RLX_CAST_BLOCK] = {0}, one;
    rlx_convert(c.from, RLX_U8, 1, RLX_CHECKED, &one);
    for (int k = 0; k < RLX_CAST_BLOCK; k++) put(block, c.from, k, one);
    for (int64_t i = 0, seen = 0; i < inputs.count && seen < refused.count; i++) {
        if (inputs.at[i] != refused.at[seen]) continue;
        int is_edge = refused.count - seen < 8 || seen < 32 || (i > 0 && inputs.at[i - 1] != refused.at[seen - 1]);
        if (seen++ < next && !(is_edge && (seen < 300 || i % 16 == 0))) continue;
        next = seen + random_below(2 * stride - 1);
        int64_t place = random_below(random_below(8) ? 4 : RLX_CAST_BLOCK);
        put(block, c.from, place, inputs.at[i]);
        EACH_LEVEL(level)
            CHECK(run(c, output, block, RLX_CAST_BLOCK) == place, CASE_FORMAT ": accepted %" PRIx64, CASE(c),
                  inputs.at[i]);
        put(block, c.from, place, one);
    }
}

static void test_a_refused_value_is_found_at_every_position(cast_case c) {
    if (!refused.count) return;
    fill_accepted(c, source, expected, LONGEST);
    for (int64_t i = LONGEST - 1; i >= 0; i -= quick ? 1 + random_below(16) : 1) {
        uint64_t before = rlx_load_bits(source, c.from, i);
        put(source, c.from, i, any_of(&refused));
        EACH_LEVEL(level) CHECK(run(c, output, source, LONGEST) == i, CASE_FORMAT ": at %" PRId64, CASE(c), i);
        put(source, c.from, i, before);
    }
}

typedef struct {
    char *begin, *end;
} page;

static page guarded_page(void) {
    size_t size = (size_t)sysconf(_SC_PAGESIZE);
    char *base = mmap(NULL, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(base != MAP_FAILED && mprotect(base + size, size, PROT_READ | PROT_WRITE) == 0, "no guarded page");
    return (page){base + size, base + 2 * size};
}

/* `gap` counts bytes from the page's start, or, with `at_end`, from its end. */
static char *place(page p, size_t bytes, size_t gap, int at_end) {
    return at_end ? p.end - gap - bytes : p.begin + gap;
}

static void check_placement(cast_case c, int64_t count, size_t in_gap, size_t out_gap, int at_end) {
    static page in, out;
    static char poison[128];
    if (!in.begin) {
        in = guarded_page();
        out = guarded_page();
        memset(poison, POISON, sizeof poison);
    }
    size_t read = bytes_of(c.from, count), written = bytes_of(c.to, count);
    char *src = place(in, read, in_gap, at_end), *dst = place(out, written, out_gap, at_end);
    size_t before = at_end ? sizeof poison : out_gap, after = at_end ? out_gap : sizeof poison;
    memcpy(src, source, read); /* an odd packed source brings a stray nibble with it */
    EACH_LEVEL(level) {
        memset(dst - before, POISON, before + written + after);
        CHECK(run(c, dst, src, count) == -1, CASE_FORMAT ": length %" PRId64, CASE(c), count);
        check_output(c, dst, expected, src, count);
        if (rlx_type_bits(c.to) == 4 && count % 2)
            CHECK(rlx_load_bits(dst, c.to, count) == 0, CASE_FORMAT ": the spare nibble is set", CASE(c));
        CHECK(!memcmp(dst - before, poison, before) && !memcmp(dst + written, poison, after),
              CASE_FORMAT ": length %" PRId64 " wrote outside", CASE(c), count);
    }
}

/* Every length touches both guard pages, then moves through every offset within a cache line. */
static void test_every_length_and_offset_stays_in_bounds(cast_case c) {
    size_t in_size = bytes_of(c.from, 1), out_size = bytes_of(c.to, 1);
    fill_accepted(c, source, expected, LONGEST + 1);
    for (int64_t count = 0; count <= LONGEST; count += quick ? 1 + random_below(12) : 1) {
        check_placement(c, count, 0, 0, 0);
        check_placement(c, count, 0, 0, 1);
        size_t offsets = 64 / (in_size < out_size ? in_size : out_size);
        for (size_t k = 1; k <= offsets; k += quick ? 27 : 1)
            check_placement(c, count, k * in_size % 64, (k + (size_t)count) * out_size % 64, (int)random_below(2));
    }
}

static uint64_t fp_control(void) {
#if defined(__x86_64__)
    return _mm_getcsr() & RLX_MXCSR_CONTROL;
#elif defined(__aarch64__)
    uint64_t state;
    __asm__ volatile("mrs %0, fpcr" : "=r"(state));
    return state;
#else
    return (uint64_t)fegetround();
#endif
}

/* Flush-to-zero and rounding toward zero, or the defaults. */
static void set_odd_fp_state(int odd) {
#if defined(__x86_64__)
    _mm_setcsr(odd ? RLX_MXCSR_DEFAULT | 0xE040 : RLX_MXCSR_DEFAULT);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" ::"r"((uint64_t)(odd ? 0x1C00000 : 0)) : "memory");
#else
    fesetround(odd ? FE_TOWARDZERO : FE_TONEAREST);
#endif
}

static void test_floating_point_state_is_ignored_and_kept(cast_case c) {
    set_odd_fp_state(1);
    uint64_t state = fp_control();
    EACH_LEVEL(level) {
        int64_t count = accepted.count < 4096 ? accepted.count : 4096;
        CHECK(run(c, output, source, count) == -1 && fp_control() == state, CASE_FORMAT, CASE(c));
        check_output(c, output, expected, source, count);
    }
    set_odd_fp_state(0);
}

/* Whether two decoded numbers are equal, found without rlx_encode. */
static int same_number(rlx_number a, rlx_number b) {
    if (a.kind != b.kind) return 0;
    if (a.kind != RLX_FINITE) return a.kind == RLX_NAN || a.negative == b.negative;
    if (!a.mantissa || !b.mantissa) return a.mantissa == b.mantissa;
    int a_zeros = rlx_leading_zeros(a.mantissa), b_zeros = rlx_leading_zeros(b.mantissa);
    return a.negative == b.negative && a.mantissa << a_zeros == b.mantissa << b_zeros &&
           a.exponent - a_zeros == b.exponent - b_zeros;
}

static void test_predictions_match_the_inputs(cast_case c) {
    CHECK(rlx_cast_can_fail(c.from, c.to, c.mode) == (refused.count > 0), CASE_FORMAT, CASE(c));
    if (c.mode != RLX_UNCHECKED) return;
    int kept = 1;
    for (int64_t i = 0; i < inputs.count && kept; i++)
        kept = same_number(rlx_decode(c.from, inputs.at[i]), rlx_decode(c.to, rlx_load_bits(expected, c.to, i)));
    CHECK(rlx_is_lossless(c.from, c.to) == kept, CASE_FORMAT, CASE(c));
}

static void test_every_pair(void) {
    EACH_TYPE(from)
        EACH_TYPE(to) {
            make_inputs(from, to);
            EACH_MODE(mode) {
                cast_case c = {from, to, mode};
                sort_inputs(c);
                test_predictions_match_the_inputs(c);
                test_accepted_values_convert_as_the_reference_does(c);
                test_floating_point_state_is_ignored_and_kept(c);
                test_each_refused_value_is_reported(c);
                test_a_refused_value_is_found_at_every_position(c);
                test_every_length_and_offset_stays_in_bounds(c);
            }
        }
}

static void repeat(char *array, size_t period, size_t bytes) {
    for (size_t done = period; done < bytes; done += period)
        memcpy(array + done, array, bytes - done < period ? bytes - done : period);
}

/* Large enough to stream, with a destination that starts `offset` values past a cache line. */
static void test_large_cast(cast_case c, size_t offset) {
    enum { PERIOD = 10006 }; /* even, for packed types, and out of step with every block size */
    int64_t count = RLX_STREAM_BYTES * 8 / rlx_type_bits(c.to) + 77;
    if (bytes_of(c.from, count) > 3 * (size_t)RLX_STREAM_BYTES) count = RLX_PARALLEL_BYTES + 77;
    size_t read = bytes_of(c.from, count), written = bytes_of(c.to, count);
    char *src = calloc(read, 1), *wanted = calloc(written, 1), *block = aligned_alloc(64, written / 64 * 64 + 192);
    CHECK(src && wanted && block, "out of memory");
    char *dst = block + bytes_of(c.to, 1) * offset;
    make_inputs(c.from, c.to);
    sort_inputs(c);
    int64_t kept = 0; /* without NaN the results can be compared as bytes, which is far quicker */
    for (int64_t i = 0; i < accepted.count; i++) {
        uint64_t bits;
        reference(c, accepted.at[i], &bits);
        if (rlx_decode(c.to, bits).kind != RLX_NAN) accepted.at[kept++] = accepted.at[i];
    }
    accepted.count = kept;
    fill_accepted(c, src, wanted, PERIOD);
    repeat(src, bytes_of(c.from, PERIOD), read);
    repeat(wanted, bytes_of(c.to, PERIOD), written);
    if (rlx_type_bits(c.to) == 4) put(wanted, c.to, count, 0);
    set_odd_fp_state(1);
    for (int threads = quick ? 4 : 1; threads <= 4; threads *= 2)
        EACH_LEVEL(level) {
            rlx_set_num_threads(threads);
            memset(dst, POISON, written + 1);
            CHECK(run(c, dst, src, count) == -1 && dst[written] == (char)POISON, CASE_FORMAT, CASE(c));
            check_output(c, dst, wanted, src, count);
        }
    set_odd_fp_state(0);
    /* Each refused value lies before the earlier ones, which stay in place for other threads to find first. */
    int64_t spots[] = {count - 1, count / 2, (1 << 18) + 70, (1 << 18) - 1, 1 << 17, 70, 0};
    for (size_t k = quick ? 2 : 0; k < LENGTH(spots) && refused.count; k++) {
        put(src, c.from, spots[k], any_of(&refused));
        for (int threads = 1; threads <= 4; threads *= 2)
            EACH_LEVEL(level) {
                rlx_set_num_threads(threads);
                CHECK(run(c, dst, src, count) == spots[k], CASE_FORMAT ": %d threads", CASE(c), threads);
            }
    }
    free(src);
    free(wanted);
    free(block);
}

static void test_large_casts(void) {
    test_large_cast((cast_case){RLX_F32, RLX_BF16, RLX_CHECKED}, 3);
    test_large_cast((cast_case){RLX_F16, RLX_I64, RLX_CHECKED}, 1);
    test_large_cast((cast_case){RLX_I4, RLX_F32, RLX_EXACT}, 2);
    test_large_cast((cast_case){RLX_U4, RLX_I32, RLX_EXACT}, 1);
    if (quick) return;
    test_large_cast((cast_case){RLX_F8E4M3, RLX_F32, RLX_SATURATE}, 0);
    test_large_cast((cast_case){RLX_BF16, RLX_F8E5M2, RLX_CHECKED}, 7);
    test_large_cast((cast_case){RLX_F64, RLX_F32, RLX_EXACT}, 5);
    test_large_cast((cast_case){RLX_I8, RLX_I4, RLX_CHECKED}, 9);
    test_large_cast((cast_case){RLX_F32, RLX_F4E2M1, RLX_CHECKED}, 1);
    test_large_cast((cast_case){RLX_I4, RLX_I4, RLX_CHECKED}, 1);
}

static void test_narrow_header(rlx_type type, uint32_t (*narrow)(uint32_t), uint32_t (*widen)(uint32_t)) {
    uint64_t bits;
    make_inputs(RLX_F32, type);
    for (int64_t i = 0; i < inputs.count; i++) {
        reference((cast_case){RLX_F32, type, RLX_UNCHECKED}, inputs.at[i], &bits);
        CHECK(same_value(type, narrow((uint32_t)inputs.at[i]), bits), "%" PRIx64 " to %s", inputs.at[i],
              type_names[type]);
    }
    for (uint32_t code = 0; code <= rlx_type_mask(type); code++) {
        reference((cast_case){type, RLX_F32, RLX_UNCHECKED}, code, &bits);
        CHECK(same_value(RLX_F32, widen(code), bits), "%s %x to f32", type_names[type], code);
    }
}

/* Python integers and long doubles arrive unnormalised, and with exponents that no element type has. */
static void test_encode_takes_any_exponent(void) {
    EACH_TYPE(to) {
        uint64_t bits, one;
        rlx_number huge = {RLX_FINITE, 0, ~(uint64_t)0, 1 << 30}, tiny = {RLX_FINITE, 0, ~(uint64_t)0, -(1 << 30)};
        rlx_verdict lost = to == RLX_BOOL || rlx_type_is_float(to) ? RLX_INEXACT : RLX_FRACTION;
        CHECK(rlx_encode(to, huge, RLX_CHECKED, &bits) == (to == RLX_BOOL ? RLX_FITS : RLX_OVERFLOW), "%s",
              type_names[to]);
        CHECK(!rlx_encode(to, huge, RLX_SATURATE, &bits) && bits == rlx_max_bits(to), "%s", type_names[to]);
        CHECK(rlx_encode(to, tiny, RLX_EXACT, &bits) == lost, "%s", type_names[to]);
        CHECK(!rlx_encode(to, tiny, RLX_SATURATE, &bits) && bits == (to == RLX_BOOL), "%s", type_names[to]);
        rlx_verdict zero = rlx_encode(to, (rlx_number){RLX_FINITE, 0, 0, 1 << 30}, RLX_EXACT, &bits);
        CHECK(to == RLX_F8E8M0 ? zero != RLX_FITS : zero == RLX_FITS && !bits, "%s", type_names[to]);
        rlx_convert(to, RLX_U8, 1, RLX_EXACT, &one);
        for (int shift = 0; shift < 64; shift++)
            CHECK(!rlx_encode(to, (rlx_number){RLX_FINITE, 0, (uint64_t)1 << shift, -shift}, RLX_EXACT, &bits) &&
                      bits == one,
                  "%s", type_names[to]);
    }
}

int main(int argc, char **argv) {
    quick = argc > 1 && strcmp(argv[1], "--quick") == 0;
    CHECK(argc == 1 + quick, "usage: %s [--quick]", argv[0]);
    for (rlx_simd level = RLX_SIMD_SCALAR; level < RLX_SIMD_COUNT; level++)
        supported[level] = rlx_simd_supported(level);
    test_encode_takes_any_exponent();
    test_narrow_header(RLX_F16, rlx_f32_bits_to_f16_bits, rlx_f16_bits_to_f32_bits);
    test_narrow_header(RLX_BF16, rlx_f32_bits_to_bf16_bits, rlx_bf16_bits_to_f32_bits);
    test_narrow_header(RLX_F8E4M3, rlx_f32_bits_to_f8e4m3_bits, rlx_f8e4m3_bits_to_f32_bits);
    test_narrow_header(RLX_F8E5M2, rlx_f32_bits_to_f8e5m2_bits, rlx_f8e5m2_bits_to_f32_bits);
    test_narrow_header(RLX_F4E2M1, rlx_f32_bits_to_f4e2m1_bits, rlx_f4e2m1_bits_to_f32_bits);
    test_narrow_header(RLX_F8E8M0, rlx_f32_bits_to_f8e8m0_bits, rlx_f8e8m0_bits_to_f32_bits);
    test_every_pair();
    test_large_casts();
    printf("casts match the reference at:");
    EACH_LEVEL(level) printf(" %s", rlx_simd_name(level));
    printf("\n");
    return 0;
}
