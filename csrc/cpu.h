/* What this processor can do, and the floating-point state that our code needs from it. */
#ifndef RLX_CPU_H
#define RLX_CPU_H

#include <stdatomic.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#define RLX_TARGET_AVX2 __attribute__((target("avx2,f16c,bmi,bmi2,popcnt")))
#define RLX_TARGET_AVX512 __attribute__((target("avx2,f16c,bmi,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl")))
#elif !defined(__aarch64__)
#include <fenv.h>
#endif

/* Streaming stores lose below the last-level cache: the reader wants these lines next. */
#define RLX_STREAM_BYTES ((int64_t)12 << 20)

/* Streaming stores are not ordered with the pool's signals. */
static inline void rlx_end_streaming(void) {
#if defined(__x86_64__)
    _mm_sfence();
#endif
}

typedef enum { RLX_SIMD_SCALAR, RLX_SIMD_AVX2, RLX_SIMD_AVX512, RLX_SIMD_NEON, RLX_SIMD_COUNT } rlx_simd;

extern _Atomic rlx_simd rlx_simd_selected;

/* The level in use: scalar until rlx_simd_select is called. */
static inline rlx_simd rlx_simd_level(void) { return atomic_load_explicit(&rlx_simd_selected, memory_order_relaxed); }

const char *rlx_simd_name(rlx_simd level);
int rlx_simd_supported(rlx_simd level);

/* Selects the named level, or the best one for NULL. Returns -1, changing nothing, if this CPU has no such level. */
int rlx_simd_select(const char *name);

/* Other libraries leave flush-to-zero or a rounding mode switched on. rlx_fp_enter installs the IEEE defaults and
 * returns what rlx_fp_leave puts back; neither writes the register in the usual case, where it holds them already. */
#if defined(__x86_64__)
typedef uint32_t rlx_fp_state;
enum { RLX_MXCSR_CONTROL = 0xFFC0, RLX_MXCSR_DEFAULT = 0x1F80 };

static inline rlx_fp_state rlx_fp_enter(void) {
    rlx_fp_state saved = _mm_getcsr();
    if ((saved & RLX_MXCSR_CONTROL) != RLX_MXCSR_DEFAULT) _mm_setcsr(RLX_MXCSR_DEFAULT);
    return saved;
}

static inline void rlx_fp_leave(rlx_fp_state saved) {
    if ((saved & RLX_MXCSR_CONTROL) != RLX_MXCSR_DEFAULT) _mm_setcsr(saved);
}
#elif defined(__aarch64__)
typedef uint64_t rlx_fp_state;

static inline rlx_fp_state rlx_fp_enter(void) {
    rlx_fp_state saved;
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    if (saved) __asm__ volatile("msr fpcr, xzr" ::: "memory");
    return saved;
}

static inline void rlx_fp_leave(rlx_fp_state saved) {
    if (saved) __asm__ volatile("msr fpcr, %0" ::"r"(saved) : "memory");
}
#else
typedef fenv_t rlx_fp_state;

static inline rlx_fp_state rlx_fp_enter(void) {
    rlx_fp_state saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

static inline void rlx_fp_leave(rlx_fp_state saved) { fesetenv(&saved); }
#endif

/* Tells the processor that this thread is spinning. */
static inline void rlx_cpu_relax(void) {
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
