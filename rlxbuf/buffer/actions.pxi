# Fill, copy and cast: each is checked here and becomes one op.

from libc.stdint cimport int64_t
from libc.string cimport memmove

from rlxbuf._csrc cimport (
    RLX_CHECKED,
    RLX_EXACT,
    RLX_OP_CAST,
    RLX_OP_COPY,
    RLX_OP_FILL,
    RLX_PATTERN_BYTES,
    RLX_SATURATE,
    RLX_UNCHECKED,
    rlx_mode,
    rlx_op,
    rlx_overlap,
    rlx_pattern,
    rlx_pattern_init,
)
from rlxbuf.dtypes._dtype cimport NUMBER, same_dtype
from rlxbuf.dtypes._scalars cimport refuse_cast, store_scalar
from rlxbuf.runtime._device cimport enter, leave
from rlxbuf.runtime._queue cimport Operand
from rlxbuf.runtime._schedule cimport open_captures, run_on_cpu, submit

from rlxbuf.errors import DeviceError, DTypeError, LayoutError, ShapeError

cdef enum:
    SHORT_COPY_BYTES = 1 << 16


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
    cdef Operand operand
    op.kind = RLX_OP_FILL
    op.fill.dst = dst.data
    op.fill.half_byte = not dst.element.size and dst.count % 2
    op.fill.nbytes = dst.span - op.fill.half_byte
    op.fill.value = pattern[0]
    set_operand(&operand, dst)
    return submit(&op, dst.home, stream, &operand, 1, None)


cdef int fill_zero(Buffer dst, object stream) except -1:
    cdef rlx_pattern zero
    rlx_pattern_init(&zero, b"\0", 1)
    return fill_with(dst, &zero, stream)


cdef int fill_value(Buffer dst, value, stream, str what) except -1:
    cdef rlx_pattern pattern
    if dst.frozen:
        refuse_readonly(f"{what}: the buffer")
    _storage = make_pattern(&pattern, dst.element, value, what)
    return fill_with(dst, &pattern, stream)


cdef int copy_bytes(Buffer dst, char *dst_data, Buffer src, const char *src_data, int64_t nbytes, stream) except -1:
    cdef rlx_op op
    cdef Operand operands[2]
    op.kind = RLX_OP_COPY
    op.copy.dst, op.copy.src, op.copy.nbytes = dst_data, src_data, nbytes
    op.copy.dst_context = op.copy.src_context = NULL
    if dst.home is not src.home and dst.home is not CPU and src.home is not CPU:
        leave(enter(dst.home))  # borrowed memory may be the first thing that we see of a device
        leave(enter(src.home))
        op.copy.dst_context, op.copy.src_context = dst.home.context, src.home.context
    set_operand(&operands[0], dst)
    set_operand(&operands[1], src)
    return submit(&op, src.home if dst.home is CPU else dst.home, stream, operands, 2, None)


cdef inline int check_destination(Buffer dst, Buffer src, str what) except -1:
    if not has_shape(src, dst.dims, dst.rank):
        raise ShapeError(
            f"{what}: src is {describe(src)}, but the destination is {describe(dst)}",
            fix="reshape or slice one of them until the shapes are equal",
        )
    return refuse_readonly(f"{what}: the destination") if dst.frozen else 0


cdef inline bint is_short_host_copy(Buffer dst, Buffer src) noexcept:
    return (
        0 < dst.span <= SHORT_COPY_BYTES and dst.allocation is None and src.allocation is None and not dst.frozen
        and same_dtype(dst.element, src.element) and has_shape(src, dst.dims, dst.rank)
    )


cdef inline int copy_into(Buffer dst, source, stream, str what) except -1:
    # Building and running an op would double the cost of a short copy.
    if stream is None and not open_captures and type(source) is HostBuffer and is_short_host_copy(dst, <Buffer>source):
        memmove(dst.data, (<Buffer>source).data, dst.span)
        return 0
    return submit_copy(dst, source, stream, what)


cdef int submit_copy(Buffer dst, source, stream, str what) except -1:
    cdef Buffer src = as_buffer(source, "copy_from: src", stream)
    if not same_dtype(dst.element, src.element):
        raise DTypeError(
            f"{what}: src is {describe(src)}, but the destination is {describe(dst)}",
            fix=use_of("src" if what == "copy_from" else "value", source, dst.element, dst.home, False).remedy(
                src.element
            ),
        )
    check_destination(dst, src, what)
    return copy_bytes(dst, dst.data, src, src.data, dst.span, stream)


cdef Buffer copied(Buffer src, Device device, object stream):
    cdef Buffer dst = new_buffer(src.dims, src.rank, src.element, device, None if device is CPU else stream)
    copy_bytes(dst, dst.data, src, src.data, src.span, stream)
    return dst


cdef Buffer moved(Buffer buffer, Device device, bint copy, stream):
    if buffer.home is device and not copy:
        return buffer
    refuse_in_capture("a transfer to a new buffer")
    return copied(buffer, device, stream)


cdef int decode_bytes(Buffer dst, const char *data) except -1:
    cdef rlx_op op
    wait_for_host(dst.allocation)
    if dst.span > SHORT_COPY_BYTES:
        op.kind = RLX_OP_COPY
        op.copy.dst, op.copy.src, op.copy.nbytes = dst.data, data, dst.span
        run_on_cpu(&op, NULL, 0, None)
    elif dst.span:
        memmove(dst.data, data, dst.span)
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
    cdef int64_t size = src.element.size, nbytes = max(size, 1)
    cdef Buffer value = new_host(&nbytes, 1, U8, False)
    copy_bytes(value, value.data, src, src.data + (index * size if size else index // 2), nbytes, stream)
    return refuse_cast(src.element, dst.element, mode, value.data, 0 if size else index % 2, index, what)


cdef inline int submit_cast(Buffer dst, Buffer src, rlx_mode mode, stream, str what) except -1:
    cdef rlx_op op
    cdef Operand operands[2]
    op.kind = RLX_OP_CAST
    op.cast.dst, op.cast.src, op.cast.count, op.cast.mode = dst.data, src.data, dst.count, mode
    op.cast.dst_type, op.cast.src_type = dst.element.code, src.element.code
    set_operand(&operands[0], dst)
    set_operand(&operands[1], src)
    cdef int64_t outcome = submit(&op, dst.home, stream, operands, 2, None)
    return report_bad_value(dst, src, mode, outcome - 1, stream, what) if outcome else 0


cdef int cast_into(Buffer dst, source, rlx_mode mode, stream) except -1:
    cdef Buffer src = as_buffer(source, "cast_from: src", stream)
    if src.home is not dst.home:
        raise DeviceError(
            f"cast_from: src is on {src.home}, but the destination is on {dst.home}",
            fix=use_of("src", source, None, dst.home, False).remedy(),
        )
    check_castable(src.element, dst.element, "cast_from")
    check_destination(dst, src, "cast_from")
    if rlx_overlap(dst.data, dst.span, src.data, src.span):
        raise LayoutError("cast_from: src overlaps the destination", fix="cast into separate memory, or use astype")
    return submit_cast(dst, src, mode, stream, "cast_from")


cdef Buffer converted(Buffer src, DType dtype, rlx_mode mode, object stream, str what):
    check_castable(src.element, dtype, what)
    cdef Buffer dst = new_buffer(src.dims, src.rank, dtype, src.home, stream)
    submit_cast(dst, src, mode, stream, what)
    return dst
