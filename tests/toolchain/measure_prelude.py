"""Measure the error of the prelude's elementary functions on every f32, against the C library's float64 results.

Run it as ``python tests/toolchain/measure_prelude.py``. It takes a few minutes; docs/prelude.md holds the figures.
"""

import ctypes

from rlxbuf.toolchain import _cc

# The largest magnitude in each function's domain, as f32 bits. Infinities and NaN are left to the tests.
LAST = {"sin": 0x49800000, "cos": 0x49800000, "exp": 0x7F7FFFFF, "log": 0x7F7FFFFF, "tanh": 0x7F7FFFFF}

SOURCE = """
#include "prelude.h"
enum { CHUNK = 4096 };

RLX_FN f64 ulps(f32 got, f64 want) {
    if (isnan(want) || isinf((f32)want)) return got == (f32)want || (isnan(got) && isnan(want)) ? 0 : INFINITY;
    f32 binade = rlx_bits_as_float(rlx_float_as_bits((f32)want) & 0x7f800000u);
    f64 unit = max(fabs(want) < binade ? binade / 2 : binade, 0x1p-126) * 0x1p-23;
    return isnan(got) ? INFINITY : fabs(got - want) / unit;
}

f64 worst(u32 last, f32 *where) {
    f64 largest = 0;
    f32 x[CHUNK], got[CHUNK];
    for (u32 sign = 0; sign < 2; sign++)
        for (u32 start = 0; start <= last; start += CHUNK) {
            for (u32 k = 0; k < CHUNK; k++) x[k] = rlx_bits_as_float(min(start + k, last) | sign << 31);
            for (u32 k = 0; k < CHUNK; k++) got[k] = rlx_NAME(x[k]);
            for (u32 k = 0; k < CHUNK; k++) {
                f64 error = ulps(got[k], NAME((f64)x[k]));
                if (error > largest) largest = error, *where = x[k];
            }
        }
    return largest;
}
"""

if __name__ == "__main__":
    for name, last in LAST.items():
        library = _cc.load(SOURCE.replace("NAME", name), what=name)
        address = library.address("worst", name)
        where = ctypes.c_float()
        error = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_uint32, ctypes.c_void_p)(address)(last, ctypes.byref(where))
        print(f"rlx_{name}: {error:.4f} ulp at {where.value.hex()}", flush=True)
