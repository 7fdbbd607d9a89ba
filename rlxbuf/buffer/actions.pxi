# Fill, copy and cast: each is checked here and becomes one op.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memmove, memset

from rlxbuf._csrc cimport (
    RLX_CHECKED,
    RLX_EXACT,
    RLX_OP_CAST,
    RLX_OP_COPY,
    RLX_OP_FILL,
    RLX_PATTERN_BYTES,
    RLX_READS,
    RLX_SATURATE,
    RLX_UNCHECKED,
    RLX_WRITES,
    rlx_clash_with,
    rlx_find_clash,
    rlx_mode,
    rlx_op,
    rlx_operand,
    rlx_pattern,
    rlx_pattern_init,
)
from rlxbuf.dtypes._dtype cimport NUMBER, same_dtype
from rlxbuf.dtypes._scalars cimport refuse_cast, store_scalar
from rlxbuf.runtime._device cimport enter, leave
from rlxbuf.runtime._schedule cimport begin_op, open_captures, submit

from rlxbuf.errors import DeviceError, DTypeError, LayoutError, ShapeError

cdef enum:
    SHORT_BYTES = 1 << 16


cdef int refuse_readonly(str what) except -1:
    raise LayoutError(f"{what} is read-only", fix="write to a copy of it, made with .copy(), and use that from then on")


cdef object make_pattern(rlx_pattern *pattern, DType dtype, object value, str what):
    cdef char small[RLX_PATTERN_BYTES]
    cdef bytearray record = None
    cdef char *storage = small
    if dtype.size > RLX_PATTERN_BYTES or dtype.size & (dtype.size - 1):
        record = bytearray(dtype.size)
        storage = record
    store_scalar(dtype, value, storage, what, -1)
    if not dtype.size:
        storage[0] |= storage[0] << 4
    rlx_pattern_init(pattern, storage, max(dtype.size, 1))
    return record


cdef int fill_with(Buffer dst, const rlx_pattern *pattern, object stream) except -1:
    cdef rlx_op op
    cdef rlx_operand operand
    set_operand(&operand, dst, RLX_WRITES, dst._dtype.width, 0)
    begin_op(&op, RLX_OP_FILL, dst.count, &operand, 1)
    op.fill = pattern[0]
    return submit(&op, dst._device, stream, None)


cdef int fill_zero(Buffer dst, object stream) except -1:
    cdef rlx_pattern zero
    rlx_pattern_init(&zero, b"\0", 1)
    return fill_with(dst, &zero, stream)


cdef int fill_value(Buffer dst, value, stream, str what) except -1:
    cdef rlx_pattern pattern
    if dst._readonly:
        refuse_readonly(f"{what}: the buffer")
    _storage = make_pattern(&pattern, dst._dtype, value, what)
    return fill_with(dst, &pattern, stream)


cdef int copy_bytes(Buffer dst, char *dst_data, Buffer src, const char *src_data, int64_t nbytes, stream) except -1:
    cdef rlx_op op
    cdef rlx_operand[2] operands = [
        rlx_operand(dst_data, nbytes, 8, RLX_WRITES, 0, <PyObject *>dst, <PyObject *>dst.allocation),
        rlx_operand(<char *>src_data, nbytes, 8, RLX_READS, 1, <PyObject *>src, <PyObject *>src.allocation),
    ]
    begin_op(&op, RLX_OP_COPY, nbytes, operands, 2)
    op.copy.dst_context = op.copy.src_context = NULL
    if dst._device is not src._device and dst._device is not CPU and src._device is not CPU:
        leave(enter(dst._device))  # creates the contexts, which borrowed memory may not have needed
        leave(enter(src._device))
        op.copy.dst_context, op.copy.src_context = dst._device.context, src._device.context
    return submit(&op, src._device if dst._device is CPU else dst._device, stream, None)


cdef Buffer host_bytes_at(const char *data, int64_t nbytes):
    cdef Buffer buffer = new_object(CPU, &nbytes, 1, U8)
    buffer.data = <char *>data
    return buffer


cdef inline int copy_on_host(char *dst, const char *src, int64_t nbytes) except -1:
    if nbytes > SHORT_BYTES:
        return copy_bytes(host_bytes_at(dst, nbytes), dst, host_bytes_at(src, nbytes), src, nbytes, None)
    if nbytes:
        memmove(dst, src, nbytes)
    return 0


cdef int zero_on_host(char *dst, int64_t nbytes) except -1:
    if nbytes > SHORT_BYTES:
        return fill_zero(host_bytes_at(dst, nbytes), None)
    memset(dst, 0, nbytes)
    return 0


cdef inline int check_destination(Buffer dst, Buffer src, str what) except -1:
    if not has_shape(src, dst.dims, dst.rank):
        raise ShapeError(
            f"{what}: src is {describe(src)}, but the destination is {describe(dst)}",
            fix="reshape or slice one of them until the shapes are equal",
        )
    return refuse_readonly(f"{what}: the destination") if dst._readonly else 0


cdef inline bint is_plain_host_copy(Buffer dst, Buffer src) noexcept:
    return (
        dst.allocation is None and src.allocation is None and not dst._readonly
        and same_dtype(dst._dtype, src._dtype) and has_shape(src, dst.dims, dst.rank)
    )


cdef inline int copy_into(Buffer dst, source, stream, str what) except -1:
    if stream is None and not open_captures and type(source) is HostBuffer and is_plain_host_copy(dst, <Buffer>source):
        return copy_on_host(dst.data, (<Buffer>source).data, dst._nbytes)
    return submit_copy(dst, source, stream, what)


cdef int submit_copy(Buffer dst, source, stream, str what) except -1:
    cdef Buffer src = as_buffer(source, "copy_from: src", stream)
    if not same_dtype(dst._dtype, src._dtype):
        raise DTypeError(
            f"{what}: src is {describe(src)}, but the destination is {describe(dst)}",
            fix=use_of("src" if what == "copy_from" else "value", source, dst._dtype, dst._device, False).remedy(
                src._dtype
            ),
        )
    check_destination(dst, src, what)
    return copy_bytes(dst, dst.data, src, src.data, dst._nbytes, stream)


cdef Buffer copied(Buffer src, Device device, object stream):
    cdef Buffer dst = new_buffer(src.dims, src.rank, src._dtype, device, None if device is CPU else stream)
    copy_bytes(dst, dst.data, src, src.data, src._nbytes, stream)
    return dst


cdef Buffer moved(Buffer buffer, Device device, bint copy, stream):
    if buffer._device is device and not copy:
        return buffer
    refuse_in_capture("a transfer to a new buffer")
    return copied(buffer, device, stream)


cdef int decode_bytes(Buffer dst, const char *data) except -1:
    wait_for_host(dst.allocation)
    copy_on_host(dst.data, data, dst._nbytes)
    clear_spare_nibble(dst)
    return 0


cdef inline int parse_mode(mode) except -1:
    # Literals are interned, so identity nearly always settles it.
    if mode is "saturate":
        return RLX_SATURATE
    if mode is "checked":
        return RLX_CHECKED
    if isinstance(mode, str):
        for name, code in (
            ("unchecked", RLX_UNCHECKED), ("exact", RLX_EXACT), ("checked", RLX_CHECKED), ("saturate", RLX_SATURATE)
        ):
            if mode == name:
                return code
    raise ValueError(f'{mode!r:.40} is no cast mode. Fix: pass "checked", "exact", "saturate" or "unchecked".')


cdef inline int check_castable(DType source, DType target, str what) except -1:
    if source.kind != NUMBER or target.kind != NUMBER:
        raise DTypeError(
            f"{what}: {source} cannot be cast to {target}; complex and record types are only stored and copied",
            fix="keep the type, view the bytes as another, or convert the values in NumPy",
        )
    return 0


cdef int report_bad_value(Buffer dst, Buffer src, rlx_mode mode, int64_t index, stream, str what) except -1:
    cdef int64_t size = src._dtype.size, nbytes = max(size, 1)
    cdef Buffer value = new_host(&nbytes, 1, U8, False)
    copy_bytes(value, value.data, src, src.data + (index * size if size else index // 2), nbytes, stream)
    return refuse_cast(src._dtype, dst._dtype, mode, value.data, 0 if size else index % 2, index, what)


cdef inline int submit_cast(Buffer dst, Buffer src, rlx_mode mode, stream, str what) except -1:
    cdef rlx_op op
    cdef rlx_operand operands[2]
    set_operand(&operands[0], dst, RLX_WRITES, dst._dtype.width, 0)
    set_operand(&operands[1], src, RLX_READS, src._dtype.width, 1)
    if rlx_clash_with(&operands[1], operands, 1) != NULL:
        raise LayoutError(f"{what}: src overlaps the destination", fix="cast into separate memory, or use astype")
    begin_op(&op, RLX_OP_CAST, dst.count, operands, 2)
    op.cast.dst_type, op.cast.src_type, op.cast.mode = dst._dtype.code, src._dtype.code, mode
    cdef int64_t outcome = submit(&op, dst._device, stream, None)
    return report_bad_value(dst, src, mode, outcome - 1, stream, what) if outcome else 0


cdef int cast_into(Buffer dst, source, rlx_mode mode, stream) except -1:
    cdef Buffer src = as_buffer(source, "cast_from: src", stream)
    if src._device is not dst._device:
        raise DeviceError(
            f"cast_from: src is on {src._device}, but the destination is on {dst._device}",
            fix=use_of("src", source, None, dst._device, False).remedy(),
        )
    check_castable(src._dtype, dst._dtype, "cast_from")
    check_destination(dst, src, "cast_from")
    return submit_cast(dst, src, mode, stream, "cast_from")


cdef Buffer converted(Buffer src, DType dtype, rlx_mode mode, object stream, str what):
    check_castable(src._dtype, dtype, what)
    cdef Buffer dst = new_buffer(src.dims, src.rank, dtype, src._device, stream)
    submit_cast(dst, src, mode, stream, what)
    return dst


def find_overlap(list written):
    """The positions of two of these buffers that share a byte, or None."""
    cdef bytearray storage = bytearray(len(written) * sizeof(rlx_operand))
    cdef rlx_operand *operands = <rlx_operand *><char *>storage
    cdef int pair[2]
    cdef int k
    for k in range(len(written)):
        set_operand(&operands[k], <Buffer?>written[k], RLX_WRITES, 0, k)
    return (pair[0], pair[1]) if rlx_find_clash(operands, len(written), pair) else None
