"""Routines written in the kernel language itself, so that every device and the interpreter get the same bits.

Nothing here is called by Python. A function with dtypes for annotations is compiled once, as a routine; the others are
inlined where they are used. None may return early, and the checks inside a routine are dropped.

sin, cos, exp, log and tanh work in f32, with the steps and the constants of the C prelude. The other f32 functions work
in f64 to about eleven digits, and round once.
"""

import math
from typing import TYPE_CHECKING, Any, get_args

from rlxbuf.compiler._intrinsics import bitcast, cast, fma, in_every_lane, round_down, where
from rlxbuf.dtypes._dtype import BUILT_IN

if TYPE_CHECKING:
    f32 = Any
    f64 = Any
    i32 = Any
    i64 = Any
    u32 = Any
    u64 = Any
else:
    f32, f64, i32, i64, u32, u64 = (BUILT_IN[name] for name in ("f32", "f64", "i32", "i64", "u32", "u64"))

# The functions of `math`: those with an f32 routine here, whose f64 form is the device's own; those that IEEE 754 makes
# the same on every device; and those that are inlined from here for any type.
ELEMENTARY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *(
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "pow",
        "cbrt",
        "hypot",
        "erf",
        "erfc",
        "gamma",
        "lgamma",
    ),
)
EXACT = ("sqrt", "fabs", "copysign", "fmod", "remainder", "nextafter")
GENERIC = (
    *("isnan", "isinf", "isfinite", "isclose", "degrees", "radians", "modf", "frexp", "ulp"),
    *("gcd", "lcm", "isqrt", "factorial", "perm", "comb"),
)
SELDOM = ("far_angle",)  # routines that others call, and that are never inlined


def types_of(routine: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The types of a routine's arguments, and of its results."""
    *arguments, result = globals()[routine].__annotations__.values()
    return tuple(map(str, arguments)), tuple(map(str, get_args(result) or [result]))


INF, NAN = math.inf, math.nan
LN2 = math.log(2)
ROUNDER = 1.5 * 2**23  # adding it rounds a small f32 to an integer, which is left in the low bits of the sum
ROUNDER_64 = 1.5 * 2**52
TWO_OVER_PI = tuple(  # 24 bits at a time, so that each product with an f32 is exact
    bits / 2 ** (24 * place)
    for place, bits in enumerate((0xA2F983, 0x6E4E44, 0x1529FC, 0x2757D1, 0xF534DD, 0xC0DB62, 0x95993C, 0x439041), 1)
)


def _narrowed(x: Any) -> Any:
    return cast(x, f32, "unchecked")


def _nearest(x: Any) -> Any:
    return x + ROUNDER_64 - ROUNDER_64


def _horner(x: Any, c: Any) -> Any:
    """c[0] + c[1] x + ... + c[3] x^3 + c[4] x^4."""
    return fma(fma(fma(fma(c[4], x, c[3]), x, c[2]), x, c[1]), x, c[0])


# Angles


def _near_zero(r: Any) -> Any:
    r2 = r * r
    sine = fma(r2 * r, fma(r2, fma(r2, -0.00019473334, 0.008331838), -0.1666665), r)
    return bitcast(sine, u32), bitcast(_horner(r2, (1.0, -0.5, 0.041666638, -0.0013886951, 2.4392219e-05)), u32)


def sine_and_cosine(x: f32) -> tuple[f32, f32]:
    angle, sign = abs(x), bitcast(x, u32)
    if in_every_lane(angle < 0.78):  # what follows would change nothing
        sine, cosine = _near_zero(angle)
    else:
        rounded = fma(angle, 0.63661975, ROUNDER)
        k = rounded - ROUNDER
        r, turns = fma(k, 1.7151245e-15, fma(k, 4.371139e-08, fma(k, -1.5707964, angle))), bitcast(rounded, u32)
        if angle > 2**20:  # three floats no longer hold enough of pi
            r, turns = far_angle(angle)
        odd, even = _near_zero(r)
        sine, sign = where(turns & 1, even, odd), sign ^ turns << 30
        cosine = where(turns & 1, odd, even) ^ (turns << 30) + 2**30 & 0x8000_0000
    return bitcast(sine ^ sign & 0x8000_0000, f32), bitcast(cosine, f32)


def far_angle(angle: f32) -> tuple[f32, u32]:
    """An angle near 0, and a number of quarter turns."""
    fraction = whole = f64(0)
    for place in range(8):
        part = f64(angle) * TWO_OVER_PI[place]
        fraction += where(part < 2**50, part - 4 * _nearest(part / 4), part - part)
        whole += _nearest(fraction)
        fraction -= _nearest(fraction)
    return _narrowed(fraction * (math.pi / 2)), cast(bitcast(whole + ROUNDER_64, u64), u32, "unchecked")


def _atan2(y: Any, x: Any) -> Any:
    small, large = min(abs(y), abs(x)), max(abs(y), abs(x))
    is_wide = small > (math.sqrt(2) - 1) * large
    t = where(is_wide, small - large, small) / where(is_wide, small + large, large)
    t = where((large == 0) | (small == INF), 0, t)
    s = t * t
    tail = _horner(s, (1 / 17, -1 / 19, 1 / 21, -1 / 23, 1 / 25))
    tail = _horner(s, (1, -1 / 3, 1 / 5, -1 / 7, _horner(s, (1 / 9, -1 / 11, 1 / 13, -1 / 15, tail))))
    angle = fma(t, tail, where(is_wide | (small == INF), math.pi / 4, 0))
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return _narrowed(math.copysign(where(bitcast(x, i64) < 0, math.pi - angle, angle), y))


def atan2(y: f32, x: f32) -> f32:
    return _atan2(f64(y), f64(x))


def atan(x: f32) -> f32:
    return _atan2(f64(x), f64(1))


def asin(x: f32) -> f32:
    return _atan2(f64(x), math.sqrt((1 - f64(x)) * (1 + f64(x))))


def acos(x: f32) -> f32:
    return _atan2(math.sqrt((1 - f64(x)) * (1 + f64(x))), f64(x))


# Exponentials and logarithms


def _reduced_expm1(x: Any, k: Any) -> Any:
    """e^(x - k ln 2) - 1, where k is the integer nearest to x / ln 2."""
    r = fma(k, 1.9046542e-09, fma(k, -0.6931472, x))
    return fma(r * r, _horner(r, (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)), r)


def exp(x: f32) -> f32:
    x = min(max(x, -104.0), 89.0)  # these give 0 and infinity
    rounded = fma(x, 1.442695, ROUNDER)
    k = bitcast(rounded, u32)
    # 2^k in two factors, because k runs past both ends of the exponent's range.
    first, second = bitcast((k >> 1) + 127 << 23, f32), bitcast(k - (k >> 1) + 127 << 23, f32)
    return fma(_reduced_expm1(x, rounded - ROUNDER), first, first) * second


def tanh(x: f32) -> f32:
    twice = 2 * min(abs(x), 10.0)  # from here on the result is 1
    rounded = fma(twice, 1.442695, ROUNDER)
    scale = bitcast(bitcast(rounded, u32) + 127 << 23, f32)
    t = fma(_reduced_expm1(twice, rounded - ROUNDER), scale, scale - 1)
    return math.copysign(t / (t + 2), x)


def _special_log(x: Any) -> Any:
    return where(x == 0, -INF, where(x > 0, x, NAN))


def log(x: f32) -> f32:
    is_subnormal = x < 2.0**-126
    offset = bitcast(where(is_subnormal, x * 2**23, x), i32) - 0x3F3504F3  # x = 2^k (1 + f), from sqrt(1/2) on
    k = f32((offset >> 23) - where(is_subnormal, 23, 0))
    f = bitcast((offset & 0x7FFFFF) + 0x3F3504F3, f32) - 1
    p = fma(f, fma(f, fma(f, 0.087394305, -0.1430936), 0.14916925), -0.16570109)
    p = _horner(f, (-0.4999999, 0.33333948, -0.25001782, 0.19962151, p))
    return where((x > 0) & (x < INF), fma(k, 0.6931472, fma(f * f, p, f)), _special_log(x))


def _wide_expm1(x: Any, less: Any = 1) -> Any:
    """e^x - less."""
    x = min(max(x, -300), 300)
    rounded = fma(x, 1 / LN2, ROUNDER_64)
    r = fma(rounded - ROUNDER_64, -LN2, x)
    tail = _horner(r, (1 / 720, 1 / 5040, 1 / 40320, 1 / 362880, 1 / 3628800))
    scale = bitcast(bitcast(rounded, u64) + 1023 << 52, f64)
    return fma(fma(r * r, _horner(r, (1 / 2, 1 / 6, 1 / 24, 1 / 120, tail)), r), scale, scale - less)


def _wide_exp(x: Any) -> Any:
    return _wide_expm1(x, 0)


def _wide_log(x: Any) -> Any:
    offset = bitcast(x, i64) - 0x3FE6_A09E_667F_3BCD
    m = bitcast((offset & 2**52 - 1) + 0x3FE6_A09E_667F_3BCD, f64)
    t = (m - 1) / (m + 1)
    series = _horner(t * t, (2, 2 / 3, 2 / 5, 2 / 7, _horner(t * t, (2 / 9, 2 / 11, 2 / 13, 2 / 15, 2 / 17))))
    return where((x > 0) & (x < INF), fma(f64(i32(offset >> 52)), LN2, t * series), _special_log(x))


def _wide_log1p(x: Any) -> Any:
    return where(abs(x) < 1e-5, x * fma(x, x / 3 - 0.5, 1), _wide_log(1 + x))


def exp2(x: f32) -> f32:
    return _narrowed(_wide_exp(f64(x) * LN2))


def expm1(x: f32) -> f32:
    return math.copysign(_narrowed(_wide_expm1(f64(x))), x)


def log2(x: f32) -> f32:
    return _narrowed(_wide_log(f64(x)) * (1 / LN2))


def log10(x: f32) -> f32:
    return _narrowed(_wide_log(f64(x)) * (1 / math.log(10)))


def log1p(x: f32) -> f32:
    return _narrowed(_wide_log1p(f64(x)))


def sinh(x: f32) -> f32:
    t = _wide_expm1(f64(abs(x)))
    return math.copysign(_narrowed((t + t / (t + 1)) / 2), x)


def cosh(x: f32) -> f32:
    t = _wide_exp(f64(abs(x)))
    return _narrowed((t + 1 / t) / 2)


def asinh(x: f32) -> f32:
    a = f64(abs(x))
    return math.copysign(_narrowed(_wide_log1p(a + where(a < INF, a * a / (1 + math.sqrt(1 + a * a)), a))), x)


def acosh(x: f32) -> f32:
    a = f64(x)
    return where(x < 1, NAN, _narrowed(_wide_log(a + math.sqrt((a - 1) * (a + 1)))))


def atanh(x: f32) -> f32:
    a = f64(abs(x))
    return math.copysign(_narrowed(_wide_log1p(2 * a / (1 - a)) / 2), x)


def cbrt(x: f32) -> f32:
    return math.copysign(_narrowed(_wide_exp(_wide_log(f64(abs(x))) / 3)), x)


def hypot(x: f32, y: f32) -> f32:
    length = _narrowed(math.sqrt(fma(f64(x), f64(x), f64(y) * f64(y))))
    return where((abs(x) == INF) | (abs(y) == INF), INF, length)


def pow(x: f32, y: f32) -> f32:
    size = where((y == 0) | (abs(x) == 1), 1, _narrowed(_wide_exp(f64(y) * _wide_log(f64(abs(x))))))
    is_whole = round_down(y) == y
    signed = where(is_whole & (round_down(y / 2) != y / 2), math.copysign(size, x), size)
    return where((x < 0) & (y != y) | (x < 0) & (x > -INF) & ~is_whole, NAN, signed)


# The error and gamma functions


def _erfc_from_a_half(a: Any) -> Any:
    t = 2 / (2 + min(a, 10.5))
    u = t - 0.48  # a least-squares fit of erfc(a) exp(a^2) / t, at Chebyshev's points
    p = _horner(u, (-0.07991481835203, -0.02622831978143, 0.06252552333316, -0.005381699816527, 0))
    p = _horner(u, (-0.1611386586001, -0.1150502893345, 0.09035048628151, 0.0670810910951, p))
    return _wide_exp(-a * a) * t * _horner(u, (0.4972705232905, 0.6649832614938, 0.5497935500522, 0.1591056143608, p))


def _erf_to_a_half(x: Any) -> Any:
    tail = _horner(x * x, (1 / 216, -1 / 1320, 1 / 9360, -1 / 75600, 1 / 685440))
    return x * (2 / math.sqrt(math.pi)) * _horner(x * x, (1, -1 / 3, 1 / 10, -1 / 42, tail))


def erf(x: f32) -> f32:
    a = f64(abs(x))
    return math.copysign(_narrowed(where(a < 0.5, _erf_to_a_half(a), 1 - _erfc_from_a_half(a))), x)


def erfc(x: f32) -> f32:
    a = f64(abs(x))
    above = where(a < 0.5, 1 - _erf_to_a_half(a), _erfc_from_a_half(a))
    return _narrowed(where(x < 0, 2 - above, above))


def _log_gamma(x: Any) -> Any:
    """ln |gamma(x)| by Stirling's series at x + 8, or at 9 - x and reflected; and sin(pi x), which has the sign."""
    a = where(x > 0, x, 1 - x)
    z = a + 8
    series = _horner(1 / (z * z), (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188 - 691 / 360360 / (z * z))) / z
    b = min(a, 1e30)
    rising = b * (b + 1) * (b + 2) * (b + 3) * (b + 4) * (b + 5) * (b + 6) * (b + 7)
    value = (z - 0.5) * _wide_log(z) - z + math.log(2 * math.pi) / 2 + series - _wide_log(rising)
    whole = round_down(x + 0.5)
    r = (x - whole) * math.pi
    s = r * r
    tail = _horner(s, (1 / 362880, -1 / 39916800, 1 / 6227020800, -1 / 1307674368000, 1 / 355687428096000))
    sine = r * _horner(s, (1, -1 / 6, 1 / 120, -1 / 5040, tail))
    sine = where(round_down(whole / 2) == whole / 2, sine, -sine)
    return where(abs(x) == INF, INF, where(x > 0, value, _wide_log(math.pi / abs(sine)) - value)), sine


def lgamma(x: f32) -> f32:
    return where((x == 1) | (x == 2), 0, _narrowed(_log_gamma(f64(x))[0]))


def gamma(x: f32) -> f32:
    logarithm, sine = _log_gamma(f64(x))
    size = _wide_exp(logarithm)
    below = where(x == 0, math.copysign(INF, x), where(abs(sine) > 0, math.copysign(size, sine), NAN))
    return _narrowed(where(x > 0, size, below))


# Operators


def _float_divmod(a: Any, b: Any) -> Any:
    """As in Python, and as in NumPy for a divisor of 0."""
    rest = math.fmod(a, b)
    is_past = (rest != 0) & ((b < 0) != (rest < 0))
    quotient = (a - rest) / b - is_past
    whole = round_down(quotient)
    whole = where(quotient == 0, math.copysign(0, a / b), whole + (quotient - whole > 0.5))
    return where(b == 0, a / b, whole), where(rest == 0, math.copysign(0, b), where(is_past, rest + b, rest))


def floordiv_f32(a: f32, b: f32) -> f32:
    return _float_divmod(a, b)[0]


def floordiv_f64(a: f64, b: f64) -> f64:
    return _float_divmod(a, b)[0]


def mod_f32(a: f32, b: f32) -> f32:
    return _float_divmod(a, b)[1]


def mod_f64(a: f64, b: f64) -> f64:
    return _float_divmod(a, b)[1]


def wrapping_power(base: u64, exponent: u64) -> u64:
    result = u64(1)
    while exponent:
        result, base, exponent = where(exponent & 1, result * base, result), base * base, exponent >> 1
    return result


# Narrow floats. `top` is the code after the largest finite one, or that one where the format has nothing after it.


def _widened(code: Any, bits: Any, fraction: Any, top: Any, has_nan: Any = True) -> Any:
    lowest = 129 - 2 ** (bits - fraction - 2) << 23  # the least normal value, as the bits of an f32
    size = code & 2 ** (bits - 1) - 1
    normal = (size << 23 - fraction) + (lowest - 2**23)
    subnormal = bitcast(bitcast(normal + 2**23, f32) - bitcast(i32(lowest), f32), i32)
    magnitude = where(size < 2**fraction, subnormal, normal)
    magnitude = where(size >= top, magnitude | 0x7F80_0000, magnitude) if has_nan else magnitude
    return bitcast(magnitude | code >> bits - 1 << 31, f32)


def _coded(x: Any, bits: Any, fraction: Any, top: Any, nan: Any) -> Any:
    lowest, dropped = 129 - 2 ** (bits - fraction - 2) << 23, 23 - fraction
    capped = min(bitcast(abs(x), i32), (top << dropped) + lowest - 2**23)
    power = max(capped & 0x7F80_0000, lowest)
    # The last place of `pivot` is the target's, so the addition rounds, subnormals included, and counts the units.
    pivot = power + (dropped << 23)
    code = bitcast(bitcast(capped, f32) + bitcast(pivot, f32), i32) - pivot + (power - lowest >> dropped)
    sign = bitcast(x, i32) >> 31 & 2 ** (bits - 1)
    return where(x != x, sign | nan if nan else 0, sign | code)


def from_f16(code: i32) -> f32:
    return _widened(code, 16, 10, 0x7C00)


def from_bf16(code: i32) -> f32:
    return bitcast(code << 16, f32)


def from_f8e4m3(code: i32) -> f32:
    return _widened(code, 8, 3, 0x7F)


def from_f8e5m2(code: i32) -> f32:
    return _widened(code, 8, 2, 0x7C)


def from_f4e2m1(code: i32) -> f32:
    return _widened(code, 4, 1, 7, False)


def from_f8e8m0(code: i32) -> f32:
    return bitcast(code << 23 | where(code + 1 & 254, 0, 0x40_0000), f32)


def to_f8e8m0(x: f32) -> i32:
    bits = bitcast(x, i32)
    return where((bits > 0) & (bits < 0x7F40_0000), where(bits < 0x60_0000, 0, bits + 0x40_0000 >> 23), 255)


def to_f16(x: f32) -> i32:
    return _coded(x, 16, 10, 0x7C00, 0x7E00)


def to_bf16(x: f32) -> i32:
    bits = bitcast(x, i32)
    return where(x != x, bits | 0x40_0000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16 & 0xFFFF


def to_f8e4m3(x: f32) -> i32:
    return _coded(x, 8, 3, 0x7F, 0x7F)


def to_finite_f8e4m3(x: f32) -> i32:
    return _coded(x, 8, 3, 0x7E, 0x7F)


def to_f8e5m2(x: f32) -> i32:
    return _coded(x, 8, 2, 0x7C, 0x7E)


def to_f4e2m1(x: f32) -> i32:
    return _coded(x, 4, 1, 7, 0)


def rounded_to_odd(x: f64) -> f32:
    """An f32 from which any narrower format rounds as it would from ``x``."""
    near = _narrowed(x)
    bits = bitcast(near, i32) - (abs(f64(near)) > abs(x))
    return where((f64(near) == x) | (x != x), near, bitcast(bits | 1, f32))


# Random numbers: Threefry-4x32 with 20 rounds, as in the C prelude.


def _mixed(x: Any, y: Any, by: Any) -> Any:
    x += y
    return x, (y << by | y >> 32 - by) ^ x


def _four_rounds(words: Any, turns: Any, keys: Any, group: Any) -> Any:
    a, b, c, d = words
    (a, b), (c, d) = _mixed(a, b, turns[0]), _mixed(c, d, turns[1])
    (a, d), (c, b) = _mixed(a, d, turns[2]), _mixed(c, b, turns[3])
    (a, b), (c, d) = _mixed(a, b, turns[4]), _mixed(c, d, turns[5])
    (a, d), (c, b) = _mixed(a, d, turns[6]), _mixed(c, b, turns[7])
    return a + keys[group], b + keys[group + 1], c + keys[group + 2], d + keys[group + 3] + group


def _halves(x: Any) -> Any:
    return cast(x, u32, "unchecked"), cast(x >> 32, u32, "unchecked")


def threefry(seed: u64, block: u64, lane: u64, counter: u64) -> tuple[u32, u32, u32, u32]:
    (k0, k1), (k2, k3), (a, b), (c, d) = _halves(seed), _halves(block), _halves(lane), _halves(counter)
    keys = k0, k1, k2, k3, k0 ^ k1 ^ k2 ^ k3 ^ 0x1BD11BDA, k0, k1, k2, k3
    odd, even = (10, 26, 11, 21, 13, 27, 23, 5), (6, 20, 17, 11, 25, 10, 18, 20)
    words = _four_rounds((a + k0, b + k1, c + k2, d + k3), odd, keys, 1)
    words = _four_rounds(_four_rounds(words, even, keys, 2), odd, keys, 3)
    a, b, c, d = _four_rounds(_four_rounds(words, even, keys, 4), odd, keys, 5)
    return a, b, c, d


def _unit(word: Any) -> Any:
    return f32(bitcast(word >> 8, i32)) * 2.0**-24


def uniform(word: u32, low: f32, high: f32) -> f32:
    return low + (high - low) * _unit(word)


def normal(first: u32, second: u32) -> f32:
    """Box and Muller's method. The radius uses 31 bits, which reach 6.6 deviations."""
    radius = math.sqrt(-2 * math.log(fma(f32(bitcast(first >> 1, i32)), 2.0**-31, 2.0**-32)))
    return radius * math.cos(_unit(second) * (2 * math.pi))


def integers(first: u32, second: u32, low: i64, high: i64) -> i64:
    """The top 64 bits of the span times 64 random bits."""
    span_low, span_high = _halves(bitcast(high - low, u64))
    middle = u64(first) * span_low + (u64(second) * span_low >> 32)
    carried = u64(second) * span_high + (middle & 0xFFFF_FFFF)
    return low + bitcast(u64(first) * span_high + (middle >> 32) + (carried >> 32), i64)


def categorical(logits: Any, top: Any, word: Any) -> Any:
    total = f64(0)
    for k in range(len(logits)):
        total += math.exp(f32(logits[k]) - top)
    mark, passed, chosen = total * (word * 2.0**-32), f64(0), 0
    for k in range(len(logits)):
        passed += math.exp(f32(logits[k]) - top)
        chosen = int(k)
        if passed > mark:
            break
    return chosen


# Functions of `math` for any type


def isnan(x: Any, /) -> Any:
    return x != x


def isinf(x: Any, /) -> Any:
    return abs(x) == INF


def isfinite(x: Any, /) -> Any:
    return abs(x) < INF


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = float(a), float(b)
    return (a == b) | (abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)) & isfinite(a) & isfinite(b)


def degrees(x: Any, /) -> Any:
    return x * (180 / math.pi)


def radians(x: Any, /) -> Any:
    return x * (math.pi / 180)


def modf(x: Any, /) -> Any:
    whole = math.copysign(round_down(math.fabs(x)), x)
    return math.copysign(where(isinf(x), 0, x - whole), x), whole


def frexp(x: Any, /) -> Any:
    is_tiny = abs(float(x)) < 1e-300
    field = bitcast(f64(x) * where(is_tiny, 2.0**64, 1), i64) >> 52 & 0x7FF
    exponent = int(where((x != 0) & isfinite(x), field - where(is_tiny, 1086, 1022), 0))
    return math.ldexp(x, -exponent), exponent


def ulp(x: Any, /) -> Any:
    size = math.fabs(x)
    above = math.nextafter(size, INF)
    return where(isfinite(above), above - size, size - math.nextafter(size, 0))


def gcd(a: Any, b: Any, /) -> Any:
    a, b = abs(int(a | 0)), abs(int(b | 0))
    while b:
        a, b = b, a % b
    return a


def lcm(a: Any, b: Any, /) -> Any:
    return abs(int(a) // max(gcd(a, b), 1) * int(b))


def isqrt(n: Any, /) -> Any:
    assert n | 0 >= 0, "isqrt takes no negative number"
    root = u64(min(int(math.sqrt(float(n))), 2**32 - 1))
    root -= root * root > n
    return int(i64(root + (u64(n) - root * root > 2 * root)))


def perm(n: Any, k: Any, /) -> Any:
    assert n >= 0 and k >= 0, "the numbers must not be negative"
    result = int(k <= n)
    for factor in range(n - k + 1, n + 1 if k <= n else 0):
        assert result <= (2**63 - 1) // max(factor, 1), "the result needs more than 64 bits"
        result *= int(factor)
    return result


def factorial(n: Any, /) -> Any:
    return perm(n, n)


def comb(n: Any, k: Any, /) -> Any:
    assert n >= 0 and k >= 0, "the numbers must not be negative"
    result = int(k <= n)
    for step in range(1, min(k, int(n) - int(k)) + 1):
        shared = gcd(result, step)
        result, factor = result // shared, int(n - step + 1) // (int(step) // shared)
        assert result <= (2**63 - 1) // factor, "the result needs more than 64 bits"
        result *= factor
    return result
