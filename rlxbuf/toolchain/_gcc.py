"""What gcc needs beyond the common flags, and the guards against its known miscompilations.

A pass that gains little is switched off for all code. For the others, gcc's dumps show whether it has made the
transformation that it gets wrong, and only then is the kernel compiled again without it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

FLAGS = (
    "-Werror=discarded-qualifiers",  # clang counts this among the incompatible pointer types
    "-fno-diagnostics-show-caret",  # it would quote any file in the working folder that is called "body"
    "-ftrack-macro-expansion=0",
    # That pass turns `done[i] = a > 1 || b > 1` into a form that gcc 12 cannot vectorise: a tenfold loss.
    "-fno-ssa-phiopt",
    # When gcc 12 splits a loop, it can move a copy past an update of the same value.
    "-fno-tree-loop-distribution",
    "-fno-tree-loop-distribute-patterns",
    # Each pair of rows of one buffer, as in s[k * n + i], needs a test for overlap. Five rows use up the default.
    "--param=vect-max-version-for-alias-checks=600",
    "-fstack-reuse=all",  # the default, whose marks show the variables that are kept in memory
)
# For a long text: without these steps, whose time grows faster than the text, a kernel still vectorises.
LONG_TEXT_FLAGS = (
    *("--param=vect-epilogues-nomask=0", "--param=max-combine-insns=2", "-fira-algorithm=priority"),
    *("-fno-gcse-after-reload", "-fno-predictive-commoning", "-fno-schedule-insns2"),
)
# For the code of Python kernels, which has one operation to a statement and so escapes the parser's rewriting.
GENERATED_FLAGS = ("-ftrapping-math", "-fno-tree-loop-distribution", "-fno-tree-loop-distribute-patterns")
BUILD_FLAGS = (
    "-fdump-tree-gimple=stdout",  # each function as it was parsed
    "-fdump-tree-forwprop=stdout",  # each function several times, the last after it has been vectorised
    "-fdump-tree-slp=stdout",
    "-Wno-stringop-overflow",  # after -O3 it is often about code that no input reaches
)
# These passes give a variable that is either unset or one constant that constant, before gcc looks for unset ones.
# Without them gcc also suspects correct code, so the reader of the log must pick.
CHECK_FLAGS = (
    *("-Og", "-fno-tree-ccp", "-fno-tree-fre", "-fno-tree-copy-prop", "-fno-tree-dominator-opts"),
    *("-frounding-math", "-fdump-tree-gimple=stdout"),  # the check's other job: to parse without rewriting floats
)

GUARDS_VERSION = "4"  # part of the cache's key: raise it with any change to `guards`
NO_VECTORS = ("-fno-tree-vectorize", "-fno-tree-slp-vectorize")
_NO_PROMISE = "-DRLX_DISTINCT_INDICES="  # see where.h
_ALL_GUARDS = (*NO_VECTORS, "-ftrapping-math", "-frounding-math")


def version(banner: str) -> int | None:
    """gcc's major version, from what ``--version`` prints; None for another compiler."""
    if "Free Software Foundation" not in banner:
        return None
    found = re.search(r"\) (\d+)\.", banner.partition("\n")[0])
    return int(found[1]) if found else 0


def guards(major: int, dumps: str, assembly: str, check_dump: str) -> Iterator[str]:
    """The flags with which to compile again, judged by a build under `BUILD_FLAGS` and one under `CHECK_FLAGS`."""
    parsed, *functions = re.split(r"^;; Function ", dumps, flags=re.MULTILINE)
    if not functions:  # a compiler wrapper has dropped the dumps
        yield from _ALL_GUARDS
    # The parser turns `0.0f - k` into `-(f32)k`, which is -0.0 for 0, and likewise for `fabs(x)`. In a choice
    # between constants, that leaves no subtraction to miss, but a constant with the wrong sign.
    subtractions, negatives = (
        len(re.findall(pattern, parsed)) - len(re.findall(pattern, check_dump))
        for pattern in (r"= 0\.0 - ", r"-(0\.0|Inf)\b")
    )
    if subtractions < 0 or negatives > 0:
        yield "-frounding-math"
    # (f32)(i32)x becomes truncf(x), which gives -0.0 for -0.5.
    if re.search(r"= \.TRUNC \((?!vect)", dumps):
        yield "-ftrapping-math"
    # A complex product or a rotation is vectorised into fused instructions in spite of -ffp-contract=off.
    if re.search(r"^\s+(vfmaddsub|vfmsubadd|fcmla)", assembly, re.MULTILINE):
        yield from NO_VECTORS
    # Without its dependences, a loop would share one local array between all the indices of a vector.
    if any(text.startswith("rlx_listed") and "vect_" in text and "{CLOBBER" in text for text in functions):
        yield _NO_PROMISE
    if major >= 14:
        return
    # A vector of f64 that is rounded to f32 and widened again keeps its value.
    if all(re.search(rf"= \(vector\(\d+\) {kind}\) ", dumps) for kind in ("float", "double")):
        yield "-fno-tree-slp-vectorize"
    # A conditional access to interleaved rows gets the mask of other rows. Only the costly dump lists such groups.
    if re.search(r"\.MASK_(LOAD|STORE) \(", dumps):
        yield "-fdump-tree-vect-details=stdout"
        if re.search(r"note:\s+\t.*\.MASK_(LOAD|STORE) ", dumps):
            yield "-fno-tree-loop-if-convert"
