/* What every kernel sees, as C11 under the system's compiler and as C++17 under NVRTC. See docs/prelude.md.
 *
 * <math.h> stays out: each macro in it is a name that a user could not give to a parameter. For the same
 * reason the short function names are function-like macros, which leave a parameter called `min` or `exp` alone. */
#ifndef RLX_PRELUDE_H
#define RLX_PRELUDE_H

#include "../numeric/base.h"
#include "../numeric/narrow.h"

#ifdef __CUDACC_RTC__
#define RLX_FN static __device__ __forceinline__
#define RLX_CALLED_FN static __device__ __noinline__
#define RLX_STATIC_ASSERT(cond, msg) static_assert(cond, msg)
#define RLX_ALIGNOF(T) alignof(T)
#define RLX_OFFSETOF(T, member) ((unsigned long long)__INTADDR__(&((T *)0)->member))
#else
/* Forced, because one call left in a loop keeps all of it from vectorising. */
#define RLX_FN static inline __attribute__((always_inline, unused))
#define RLX_CALLED_FN static __attribute__((unused))
#define RLX_STATIC_ASSERT(cond, msg) _Static_assert(cond, msg)
#define RLX_ALIGNOF(T) _Alignof(T)
#define RLX_OFFSETOF(T, member) __builtin_offsetof(T, member)
#include <stdbool.h> /* the compiler's own: three macros */
#endif

#define RLX_RESTRICT __restrict__

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

typedef struct {
    f32 re, im;
} c64;

typedef struct {
    f64 re, im;
} c128;

#include "prelude_libm.h"
#include "prelude_math.h"
#include "prelude_narrow.h"
#include "prelude_random.h"

#endif
