/* What lets one header serve both a C11 compiler and NVRTC, which has no standard headers. */
#ifndef RLX_BASE_H
#define RLX_BASE_H

#if defined(__CUDACC_RTC__)
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
static_assert(sizeof(int64_t) == 8, "rlxbuf needs an LP64 platform");
#define RLX_INLINE static __device__ __forceinline__
#else
#include <stdint.h>
#define RLX_INLINE static inline __attribute__((always_inline, unused))
#endif

/* For sizes such as (n - 1) // 2. */
RLX_INLINE int64_t rlx_floor_divide(int64_t a, int64_t b) { return a / b - (a % b && (a ^ b) < 0); }

#endif
