"""DType and the built-in types."""

cimport cython
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.stdint cimport INT64_MAX, int64_t

from rlxbuf._csrc cimport RLX_F32, RLX_F64, rlx_is_lossless, rlx_packed_bytes, rlx_type, rlx_type_bits
from rlxbuf._pytypes cimport seal

from _weakref import ref

from rlxbuf.errors import DTypeError, ShapeError


@cython.final
@cython.no_gc
cdef class DType:
    """An element type: one of ``rb.f32`` and its like, or the result of ``rb.dtype`` or ``rb.struct``."""

    @property
    def name(self):
        """NumPy's or ml_dtypes' name for the type, or a record's own."""
        return self.long_name

    @property
    def bits(self):
        """The bits that one value takes."""
        return as_dtype(self).width

    @property
    def alignment(self):
        """What the address of a value must be a multiple of."""
        return self.align

    @property
    def itemsize(self):
        """The bytes that one value takes. Packed and sparse types raise DTypeError."""
        if not as_dtype(self).size:
            raise DTypeError(f"{self} packs two values in a byte, so it has no itemsize", fix="use nbytes(count)")
        return self.size

    @property
    def fields(self):
        """A record's ``name -> (dtype, offset)``, where an array field's dtype is ``(dtype, shape)``; else None."""
        return self.members

    def nbytes(self, count):
        """The bytes that hold ``count`` values."""
        cdef int64_t width = as_dtype(self).width
        if not PyIndex_Check(count):
            raise TypeError(f"nbytes: count must be an integer, got {type(count).__name__}. Fix: pass an int.")
        count = PyNumber_Index(count)
        cdef int64_t total = rlx_packed_bytes(count, width) if 0 <= count <= INT64_MAX else -1
        if total < 0:
            raise ShapeError(f"the count of {self} values is negative or too large", fix="keep the bytes under 2**63")
        return total

    def __call__(self, value, /):
        """``value`` after a checked cast, as a NumPy scalar of the type that a kernel would work on it in."""
        from rlxbuf.dtypes._numpy import cast_scalar

        return cast_scalar(value, self)

    def __eq__(self, other):
        return same_dtype(self, other) if type(other) is DType else NotImplemented

    def __hash__(self):
        return id(self.key) >> 4

    def __str__(self):
        return self._short

    def __repr__(self):
        if self.kind == RECORD:
            listed = ", ".join([f"{name}: {kind!r} at {offset}" for name, (kind, offset) in self.members.items()])
            return f"<record {self._short} of {self.size} bytes: {listed}>"
        return f"rlxbuf.{self._short}"

    def __reduce__(self):
        from rlxbuf.dtypes._stored import VERSION, load_dtype

        return load_dtype, (VERSION, self._stored)


seal(DType)

cdef enum:
    MAX_REMEMBERED = 256

cdef dict keys = {}  # a description of each living type -> a weak reference to the Key that all equal types share
cdef dict names = {}
cdef dict foreign = {}  # id -> (the other library's type, kept alive so that its id stays its own; ours)
cdef list numbers = []  # by rlx_type
BUILT_IN = {}


@cython.internal
@cython.final
@cython.no_gc
cdef class Key:
    cdef object description
    cdef object __weakref__

    def __dealloc__(self):
        known = keys.get(self.description)
        if known is not None and known() is None:
            del keys[self.description]


cdef Key shared_key(description):
    cdef Key key = Key.__new__(Key)
    key.description = description
    new = ref(key)
    # Nothing below allocates an object, so no finaliser can let another thread in between.
    found = keys.setdefault(description, new)()
    if found is None:
        keys[description] = new
    return key if found is None else found


cdef DType new_dtype(Kind kind, str short, str name, int64_t width, int64_t align, bytes code, key, stored):
    cdef DType made = DType.__new__(DType)
    made.kind = kind
    made._short = short
    made.long_name = name
    made.width = width
    made.size = width // 8
    made.align = align
    made._format = code
    made.key = shared_key(key)
    made._stored = stored
    made._extent = (0, 0)
    return made


cdef int define(Kind kind, rlx_type code, str short, str name, bytes letters) except -1:
    cdef int64_t width = rlx_type_bits(code)
    cdef DType made = new_dtype(
        kind, short, name, 2 * width if kind == COMPLEX else width, max(width // 8, 1), letters, name, name
    )
    made.code = code
    BUILT_IN[short] = names[name] = made
    if kind == NUMBER:
        numbers.append(made)
    return 0


cdef int define_all() except -1:
    # In the order of rlx_type.
    for code, (short, name, letters) in enumerate([
        ("bool", "bool", b"?"),
        ("i8", "int8", b"b"),
        ("i16", "int16", b"h"),
        ("i32", "int32", b"i"),
        ("i64", "int64", b"l" if sizeof(long) == 8 else b"q"),
        ("u8", "uint8", b"B"),
        ("u16", "uint16", b"H"),
        ("u32", "uint32", b"I"),
        ("u64", "uint64", b"L" if sizeof(long) == 8 else b"Q"),
        ("f16", "float16", b"e"),
        ("bf16", "bfloat16", None),
        ("f32", "float32", b"f"),
        ("f64", "float64", b"d"),
        ("f8e4m3", "float8_e4m3fn", None),
        ("f8e5m2", "float8_e5m2", None),
        ("i4", "int4", None),
        ("u4", "uint4", None),
        ("f4e2m1", "float4_e2m1fn", None),
        ("f8e8m0", "float8_e8m0fnu", None),
    ]):
        define(NUMBER, code, short, name, letters)
    define(COMPLEX, RLX_F32, "c64", "complex64", b"Zf")
    return define(COMPLEX, RLX_F64, "c128", "complex128", b"Zd")


define_all()


def new_record(str name, members, int64_t size, int64_t align, bytes letters or None, key, stored, extent):
    """A record type from a layout that has been checked."""
    cdef DType made = new_dtype(RECORD, name, name, 8 * size, align, letters, key, stored)
    made.members, made._extent = members, extent
    return made


def new_sparse(str name, int64_t align, key, stored):
    """A variable-size type from parts that have been checked."""
    return new_dtype(SPARSE, name, name, 0, align, None, key, stored)


cdef DType number_type(rlx_type code):
    return numbers[<int>code]


def dtype(spelling):
    """The DType for a DType, a name of ours, NumPy's or safetensors', a NumPy or torch dtype, or a ctypes type."""
    if type(spelling) is DType:
        return spelling
    if type(spelling) is str:
        found = names.get(spelling)
    else:
        found = foreign.get(id(spelling), (None, None))[1]
    return parse_and_remember(spelling) if found is None else found


cdef DType parse_and_remember(spelling):
    from rlxbuf.dtypes._spellings import parse

    cdef DType found = parse(spelling)
    if type(spelling) is str:
        names[spelling] = found  # only a few dozen strings parse
    elif found.kind != RECORD and len(foreign) < MAX_REMEMBERED:  # a NumPy record's fields can be renamed in place
        foreign[id(spelling)] = spelling, found
    return found


cdef DType parse_dtype(object spelling):
    cdef DType found = dtype(spelling)
    if found.kind == SPARSE:
        raise DTypeError(
            f"{found} has a variable size, so no buffer or parameter can hold it",
            fix="keep its values and its indices in separate buffers",
        )
    return found


def is_lossless(src, dst):
    """Whether every value of the type ``src`` is also a value of ``dst``."""
    cdef DType source = as_dtype(src), target = as_dtype(dst)
    if source.kind == RECORD or target.kind == RECORD:
        return same_dtype(source, target)
    return source.kind <= target.kind and rlx_is_lossless(source.code, target.code)
