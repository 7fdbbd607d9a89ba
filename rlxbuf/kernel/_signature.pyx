"""A program's declarations as C data: what arguments are checked against, and how outputs are read back."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t

from rlxbuf._csrc cimport (
    RLX_LAYOUT_OK,
    RLX_MAX_DIMS,
    RLX_MAX_PARAM_BYTES,
    RLX_MAX_RANK,
    RLX_MAX_SIZES,
    rlx_launch,
    rlx_output_layout,
    rlx_output_size,
    rlx_plan_output,
    rlx_shape_count,
)
from rlxbuf._pytypes cimport seal
from rlxbuf.buffer._buffer cimport Buffer, describe, shape_tuple
from rlxbuf.dtypes._dtype cimport DType

from rlxbuf.dtypes._records import as_int
from rlxbuf.errors import DTypeError, LayoutError, ProgramError, ShapeError
from rlxbuf.kernel._params import In, InOut, Out, Scalar

cdef dict ROLES = {In: IN, Scalar: SCALAR, Out: OUT, InOut: INOUT}


cdef inline int64_t aligned(int64_t offset, int64_t alignment) noexcept:
    return (offset + alignment - 1) & -alignment


@cython.final
@cython.no_gc
cdef class Signature:
    """Made by Program, from declarations that it has checked.

    A Python kernel also gives ``scratch``, the bytes that a call needs and that a thread does, and a ``largest`` size.
    """

    def __cinit__(self, str name, tuple params, tuple dims, over, tuple scratch=(0, 0), int64_t largest=INT64_MAX):
        cdef Declared *declared
        cdef DType dtype
        cdef int64_t launch_bytes = 0, value_bytes = 0, used = 0
        cdef int k
        if len(dims) > RLX_MAX_DIMS:
            raise ProgramError(
                f"program {name!r} names {len(dims)} dimensions", fix=f"name at most {<int>RLX_MAX_DIMS}"
            )
        self.name, self.params, self.dim_names, self.largest = name, params, dims, largest
        places = {}
        for k, param in enumerate(params):
            for axis, size in enumerate(param.shape):
                if not isinstance(size, (int, str)):
                    places.setdefault(size, f"axis {axis} of {self.argument_name(k)}")
        for size, place in zip((over, *scratch), ("the range of lanes", "the scratch", "the scratch")):
            if size is not None and not isinstance(size, (int, str)):
                places.setdefault(size, place)
        codes = {size: ~position for position, size in enumerate([*dims, *places])}
        if len(codes) > RLX_MAX_SIZES:
            raise ProgramError(f"program {name!r} has {len(codes)} different sizes", fix="give some a Dim of their own")
        if any([isinstance(size, int) and size > INT64_MAX for size in (over, *scratch)]):
            raise ShapeError(f"the lanes or the scratch of program {name!r} overflow 64 bits", fix="use smaller sizes")
        self.derived, self.over = tuple(places.items()), codes.get(over, over or 0)
        self.scratch_bytes, self.copy_bytes = [codes.get(size, size) for size in scratch]
        self.count, self.dim_count, self.size_count = len(params), len(dims), len(codes)
        self.run_labels, self.dispatch_labels = self.labels_in(f"{name}.run"), self.labels_in(f"dispatch of {name!r}")
        self.bindings = {params[k].name: k for k in range(self.count)}
        self.declared = <Declared *>PyMem_Calloc(self.count, sizeof(Declared))
        self.value_offset = <int32_t *>PyMem_Calloc(self.count, sizeof(int32_t))
        self.sizes = <int64_t *>PyMem_Calloc(sum([len(param.shape) for param in params]), sizeof(int64_t))
        if self.declared == NULL or self.value_offset == NULL or self.sizes == NULL:
            raise MemoryError
        for k in range(self.count):
            param, declared = params[k], &self.declared[k]
            dtype = param.dtype
            declared.role, declared.rank, declared.shape = ROLES[type(param)], len(param.shape), self.sizes + used
            declared.dtype, declared.key = <PyObject *>dtype, <PyObject *>dtype.key
            for size in param.shape:
                self.sizes[used] = codes.get(size, size)
                used += 1
            if param.byte_range is not None:
                declared.has_range = True
                declared.start, declared.stop = param.byte_range
            if declared.role == SCALAR:
                self.value_offset[k] = min(aligned(value_bytes, dtype.align), RLX_MAX_PARAM_BYTES)
                value_bytes = self.value_offset[k] + max(dtype.size, 1)
                launch_bytes = aligned(launch_bytes, dtype.align) + max(dtype.size, 1)
            else:
                self.value_offset[k] = -1
                launch_bytes = aligned(launch_bytes, 8) + 8
        launch_bytes = aligned(launch_bytes, 8) + 8 * self.dim_count + sizeof(rlx_launch) * (largest < INT64_MAX)
        if max(launch_bytes, value_bytes) > RLX_MAX_PARAM_BYTES:
            raise ProgramError(
                f"the parameters of program {name!r} take {launch_bytes} bytes, of {<int>RLX_MAX_PARAM_BYTES} allowed",
                fix="pass large records in a buffer",
            )
        self.value_bytes = value_bytes

    def __dealloc__(self):
        PyMem_Free(self.declared)
        PyMem_Free(self.value_offset)
        PyMem_Free(self.sizes)

    def __str__(self):
        listed = [
            f"{param.name}: {type(param).__name__} {declared_text(self, k, NULL)}"
            for k, param in enumerate(self.params)
        ]
        return f"{self.name}({', '.join(listed)})"

    cpdef str argument_name(self, int binding):
        """What every error calls a parameter."""
        return f"argument {binding + 1} {self.params[binding].name!r}"

    def sizes_in_order(self):
        """What a `dims` array holds."""
        return [*self.dim_names, *dict(self.derived)]

    def labels_in(self, str call):
        """For each parameter, the words that begin an error of ``call`` about it."""
        return tuple([f"{call}: {self.argument_name(k)}" for k in range(self.count)])

    def shapes(self, sizes, str call):
        """The shape of each parameter, given a mapping from every dimension to its size."""
        cdef int64_t dims[RLX_MAX_SIZES]
        cdef int k, axis
        forget_dims(self, dims)
        bind_sizes(self, sizes, dims, call)
        for k, name in enumerate(self.dim_names):
            if dims[k] < 0:
                raise ProgramError(f"{call} needs the size of the dimension {name!r}", fix=f"pass {name}=...")
        settle(self, dims, self.labels_in(call), True)
        return [
            tuple([size_of(self.declared[k].shape[axis], dims) for axis in range(self.declared[k].rank)])
            for k in range(self.count)
        ]

    def output_layouts(self, sizes):
        """The OutputLayout of each written parameter, given a mapping from dimensions to sizes."""
        cdef int64_t dims[RLX_MAX_SIZES]
        cdef int64_t shape[RLX_MAX_RANK]
        cdef OutputLayout layout
        cdef int k
        forget_dims(self, dims)
        bind_sizes(self, sizes, dims, f"{self.name}.output_layouts")
        layouts, labels = [], self.labels_in(f"{self.name}.output_layouts")
        settle(self, dims, labels, False)
        for k in range(self.count):
            if self.declared[k].role >= OUT:
                layout = OutputLayout.__new__(OutputLayout)
                plan_output(self, k, dims, shape, &layout.plan, labels)
                layout.binding, layout.name = k, self.params[k].name
                layouts.append(layout)
        if not layouts:
            raise ProgramError(f"program {self.name!r} has no output", fix="declare an Out or an InOut")
        return layouts


@cython.final
@cython.no_gc
cdef class OutputLayout:
    """Which bytes of one written parameter are read back, from ``Program.output_layouts``.

    The copied window is the byte range widened to whole 32-bit words; the range begins ``trim_start`` bytes into it.
    """

    cdef readonly int binding
    cdef readonly str name
    cdef rlx_output_layout plan

    @property
    def full_size(self):
        """The bytes of the whole output."""
        return self.plan.full_size

    @property
    def word_count(self):
        """The 32-bit words that hold it, at least 1."""
        return self.plan.word_count

    @property
    def read_size(self):
        """The bytes that the caller sees."""
        return self.plan.read_size

    @property
    def copy_offset(self):
        """Where the window starts."""
        return self.plan.copy_offset

    @property
    def copy_size(self):
        """The bytes of the window; 0 for an empty range."""
        return self.plan.copy_size

    @property
    def trim_start(self):
        """Where the range begins in the window."""
        return self.plan.trim_start

    def __eq__(self, other):
        return repr(self) == repr(other) if type(other) is OutputLayout else NotImplemented

    def __hash__(self):
        return hash(repr(self))

    def __repr__(self):
        names = "binding", "name", "full_size", "word_count", "read_size", "copy_offset", "copy_size", "trim_start"
        return f"OutputLayout({', '.join([f'{name}={getattr(self, name)!r}' for name in names])})"


seal(OutputLayout)


cdef str declared_text(Signature signature, int binding, const int64_t *dims):
    cdef int k
    param = signature.params[binding]
    if signature.declared[binding].role == SCALAR:
        return str(param.dtype)
    text = f"{param.dtype}[{', '.join(map(str, param.shape))}]"
    if dims == NULL:
        return text
    sizes = signature.sizes_in_order()
    known = [f"{size}={dims[k]}" for k, size in enumerate(sizes) if dims[k] >= 0 and size in param.shape]
    return f"{text} with {', '.join(known)}" if known else text


cdef int refuse_argument(Signature signature, int binding, Buffer buffer, const int64_t *dims, str what, use) except -1:
    if buffer._dtype != signature.params[binding].dtype:
        raise DTypeError(
            f"{what} must be {declared_text(signature, binding, NULL)}, got {describe(buffer)}",
            fix=use.remedy(buffer._dtype),
        )
    raise ShapeError(
        f"{what} must be {declared_text(signature, binding, dims)}, got {describe(buffer)}",
        fix="pass that shape; a named dimension takes its size from the first argument that has it",
    )


cdef int bind_sizes(Signature signature, object sizes, int64_t *dims, str what) except -1:
    cdef Py_ssize_t k
    for name, given in sizes.items():
        if name not in signature.dim_names:
            raise ProgramError(f"{what}: there is no dimension {name!r}", fix=f"use {list(signature.dim_names)}")
        k = signature.dim_names.index(name)
        size = as_int(given, f"{what}: dimension {name!r}")
        if not 0 <= size <= INT64_MAX:
            raise ShapeError(f"{what}: dimension {name!r} is negative or too large", fix="pass 0 to 2**63 - 1")
        if dims[k] >= 0 and dims[k] != size:
            raise ShapeError(f"{what}: {name}={size} was given, but the inputs have {name}={dims[k]}", fix="omit it")
        dims[k] = size
    return 0


cdef int settle_slowly(Signature signature, int64_t *dims, tuple labels, bint is_final) except -1:
    cdef int k
    given = shape_tuple(dims, signature.size_count)
    cdef tuple last = signature.last_settled
    if last is None or last[0] != given or last[1] != is_final:
        from rlxbuf.kernel._settle import settled

        call = labels[0].partition(": argument")[0]
        known = settled(signature.dim_names, signature.derived, signature.largest, call, is_final, given)
        last = signature.last_settled = given, is_final, known
    for k, size in enumerate(<tuple>last[2]):
        dims[k] = size
    return 0


cdef str unknown_name(Signature signature, int64_t code, const int64_t *dims):
    from rlxbuf.dtypes._sizes import names_in

    size = signature.sizes_in_order()[~code]
    return [name for name in names_in(size) if dims[<int>signature.dim_names.index(name)] < 0][0]


cdef int plan_output(
    Signature signature, int binding, const int64_t *dims, int64_t *shape, rlx_output_layout *layout, tuple labels
) except -1:
    cdef const Declared *declared = &signature.declared[binding]
    cdef uint64_t full_size = 0
    cdef int axis
    for axis in range(declared.rank):
        shape[axis] = size_of(declared.shape[axis], dims)
        if shape[axis] < 0:
            name = unknown_name(signature, declared.shape[axis], dims)
            raise ProgramError(
                f"{labels[binding]} has the dimension {name!r}, whose size is unknown",
                fix=f"give it, as in DispatchConfig(dims={{{name!r}: ...}}) or output_layouts({name}=...)",
            )
    cdef int64_t count = rlx_shape_count(shape, declared.rank)
    if count < 0 or rlx_output_size(count, (<DType>declared.dtype).width, &full_size) != RLX_LAYOUT_OK:
        raise ShapeError(
            f"{labels[binding]} overflows 64 bits with the shape {shape_tuple(shape, declared.rank)}",
            fix="use smaller dimensions",
        )
    if rlx_plan_output(layout, full_size, declared.start, declared.stop if declared.has_range else full_size):
        raise LayoutError(
            f"{labels[binding]} has {full_size} bytes, but its byte_range ends at {declared.stop}",
            fix="keep the range inside the output",
        )
    return 0
