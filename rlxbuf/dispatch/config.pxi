# DispatchConfig: a call's budget, and the sizes that its inputs do not give.

cimport cython
from libc.stdint cimport INT64_MAX, UINT64_MAX, uint64_t

from rlxbuf.dtypes._records import as_int
from rlxbuf.errors import BudgetError, ShapeError


@cython.final
@cython.no_gc
cdef class DispatchConfig:
    """DispatchConfig(max_output_bytes=None, dims=None)\n--\n\nThe options of a dispatch. They cannot be changed.

    ``max_output_bytes`` limits the bytes that all outputs together show; equality passes. ``dims`` maps to their
    sizes the named dimensions that no input gives.
    """

    cdef object limit
    cdef uint64_t budget
    cdef dict sizes

    def __cinit__(self, max_output_bytes=None, dims=None):
        self.budget = UINT64_MAX
        if max_output_bytes is not None:
            self.limit = as_int(max_output_bytes, "max_output_bytes")
            if self.limit < 0:
                raise BudgetError("max_output_bytes is negative", fix="pass 0 or more, or None for no limit")
            if self.limit < UINT64_MAX:
                self.budget = self.limit
        if dims is not None:
            self.sizes = checked_sizes(dims)

    @property
    def max_output_bytes(self):
        """The most bytes that a dispatch may read back, or None."""
        return self.limit

    @property
    def dims(self):
        """A new dict of the sizes by name, or None."""
        return None if self.sizes is None else dict(self.sizes)

    def __eq__(self, other):
        if type(other) is not DispatchConfig:
            return NotImplemented
        return self.limit == (<DispatchConfig>other).limit and self.sizes == (<DispatchConfig>other).sizes

    def __hash__(self):
        return hash((self.limit, frozenset((self.sizes or {}).items())))

    def __reduce__(self):
        return DispatchConfig, (self.limit, self.dims)

    def __repr__(self):
        return f"DispatchConfig(max_output_bytes={self.limit}, dims={self.sizes})"


cdef dict checked_sizes(dims):
    cdef dict sizes = {}
    if not hasattr(dims, "items"):
        raise TypeError(f'dims must be a mapping, got {type(dims).__name__}. Fix: pass a dict, as in {{"n": 4}}.')
    for name, given in list(dims.items()):
        if not isinstance(name, str):
            raise TypeError(f"the keys of dims must be str, got {type(name).__name__}. Fix: name each dimension.")
        name = str.__str__(name)  # a subclass could compare as something else
        sizes[name] = size = as_int(given, f"dims[{name!r}]")
        if not 0 <= size <= INT64_MAX:
            raise ShapeError(f"dims[{name!r}] is negative or too large", fix="pass 0 to 2**63 - 1")
    return sizes


cdef DispatchConfig NO_CONFIG = DispatchConfig()


cdef inline DispatchConfig as_config(config):
    if config is None:
        return NO_CONFIG
    if type(config) is not DispatchConfig:
        raise TypeError(
            f"config must be a DispatchConfig, got {type(config).__name__}. Fix: pass rb.DispatchConfig(...) or None."
        )
    return <DispatchConfig>config


cdef int refuse_budget(DispatchConfig config, str program, list names, list sizes) except -1:
    listed = ", ".join([f"{name} has {size}" for name, size in zip(names, sizes)])
    raise BudgetError(
        f"the outputs of program {program!r} take {sum(sizes)} bytes, over max_output_bytes={config.limit}: {listed}",
        fix="raise the budget, or read less with a byte_range",
    )
