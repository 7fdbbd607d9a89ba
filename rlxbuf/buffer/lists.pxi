# Nested lists into a new host buffer. A row is a list, tuple, range or array; anything else is a value.

from libc.stdint cimport int64_t

from rlxbuf._csrc cimport (
    RLX_CHECKED,
    RLX_MAX_RANK,
    RLX_OP_CAST,
    RLX_READS,
    RLX_WRITES,
    rlx_op,
    rlx_operand,
    rlx_packed_bytes,
)
from rlxbuf.buffer._buffer cimport Buffer, copy_on_host, describe, has_shape, new_host, set_operand
from rlxbuf.dtypes._dtype cimport COMPLEX, NUMBER, RECORD, DType, as_dtype, same_dtype
from rlxbuf.dtypes._scalars cimport is_scalar, load_scalar, store_scalar
from rlxbuf.runtime._core cimport VALUES_PER_TURN, take_turn
from rlxbuf.runtime._device cimport CPU
from rlxbuf.runtime._memory cimport wait_for_host
from rlxbuf.runtime._schedule cimport begin_op, submit

from rlxbuf.errors import DTypeError, ShapeError

cdef enum ValueKind:  # each can represent the values of those before it
    BOOLS, INTEGERS, REALS, COMPLEXES

cdef tuple DEFAULT_TYPES = ("bool", "int64", "float64", "complex128")

ctypedef struct Walk:
    const int64_t *dims
    int rank
    bint records
    int64_t visited, turn_began


cdef inline int count_value(Walk *state) except -1:
    state.visited += 1
    return take_turn(&state.turn_began) if state.visited % VALUES_PER_TURN == 0 else 0


cdef inline object as_row(item, bint records):
    # A list, tuple, range or Buffer for a row, and None for a value. With `records`, a tuple is a value.
    if type(item) is float or type(item) is int:
        return None
    if isinstance(item, (list, range)) or (isinstance(item, tuple) and not records):
        return item
    if is_scalar(item) or not getattr(item, "shape", ()):
        return None
    cdef Buffer row = read_data(item, None, None)
    if row._device is not CPU:
        return copied(row, CPU, None)
    wait_for_host(row.allocation)
    return row


cdef int64_t length_of(row) except -1:
    try:
        return len(row)
    except OverflowError:
        raise ShapeError("array: a range is longer than 64 bits can count", fix="use a shorter one") from None


cdef int nested_shape(data, int64_t *dims, bint records) except -1:
    # The shape that the first row at each depth implies.
    cdef list sizes = []
    cdef int axis
    row = as_row(data, records)
    while row is not None and len(sizes) <= RLX_MAX_RANK:
        if isinstance(row, Buffer):
            sizes += row.shape
            break
        sizes.append(length_of(row))
        row = as_row(row[0], records) if sizes[-1] else None
    if len(sizes) > RLX_MAX_RANK:
        raise ShapeError(f"array: the lists nest more than {<int>RLX_MAX_RANK} deep", fix="flatten some of them")
    for axis in range(len(sizes)):
        dims[axis] = sizes[axis]
    return len(sizes)


cdef int kind_of(value) except -1:
    if type(value) is float:
        return REALS
    if isinstance(value, int):
        return BOOLS if type(value) is bool else INTEGERS
    if isinstance(value, complex):
        return COMPLEXES
    return kind_of_name(getattr(getattr(value, "dtype", None), "name", ""))


cdef int kind_of_name(name) except -1:
    # By name, since NumPy's kind letter is "V" for every type of ml_dtypes.
    if name.startswith(("int", "uint")):
        return INTEGERS
    return BOOLS if name == "bool" else COMPLEXES if name.startswith("complex") else REALS


cdef inline int store_item(Buffer into, int64_t position, value) except -1:
    # Positions come in rising order, so an even one may clear the nibble after it.
    cdef int64_t index = position if into.rank else -1
    cdef char nibble
    if into._dtype.size:
        return store_scalar(into._dtype, value, into.data + position * into._dtype.size, "array", index)
    store_scalar(into._dtype, value, &nibble, "array", index)
    into.data[position // 2] = into.data[position // 2] | nibble << 4 if position % 2 else nibble
    return 0


cdef bint store_at_once(Buffer source, int64_t first, Buffer into) except -1:
    # False where the values must go one by one, which is also how one that does not fit gets its error.
    cdef DType have = source._dtype, want = into._dtype
    cdef char *dst = into.data + (first * want.size if want.size else first // 2)
    cdef rlx_op op
    cdef rlx_operand operands[2]
    cdef int64_t parts = 1 if have.kind == NUMBER else 2
    if not want.size and first % 2:
        return False
    if have.kind != want.kind or have.kind > COMPLEX:
        return same_dtype(have, want) and copy_on_host(dst, source.data, source._nbytes) == 0
    set_operand(&operands[0], into, RLX_WRITES, want.width // parts, 0)
    set_operand(&operands[1], source, RLX_READS, have.width // parts, 1)
    operands[0].data, operands[0].nbytes = dst, rlx_packed_bytes(source.count, want.width)
    begin_op(&op, RLX_OP_CAST, source.count * parts, operands, 2)
    op.cast.dst_type, op.cast.src_type, op.cast.mode = want.code, have.code, RLX_CHECKED
    return submit(&op, CPU, None, None) == 0


cdef int walk_array(Buffer source, int64_t first, Buffer into, Walk *state) except -1:
    cdef int64_t k
    if into is None:
        if source._dtype.kind == RECORD:
            raise DTypeError(f"array: the list holds records, {describe(source)}", fix="pass their dtype")
        return kind_of_name(source._dtype.long_name)
    if store_at_once(source, first, into):
        return BOOLS
    for k in range(source.count):
        count_value(state)
        store_item(into, first + k, load_scalar(source._dtype, source.data, k))
    return BOOLS


cdef int refuse_ragged(int depth) except -1:
    raise ShapeError(
        f"array: the nested lists are ragged at depth {depth}", fix="give every row at one depth the same length"
    )


cdef int walk(data, Walk *state, int depth, int64_t position, Buffer into) except -1:
    # Stores the values below `data`, the row at `position` among those of its depth. With None for `into`, it only
    # checks the shape and finds the widest ValueKind.
    cdef int64_t k
    cdef const int64_t *dims = state.dims
    cdef int widest = BOOLS, rank = state.rank
    count_value(state)
    row = as_row(data, state.records)
    if (row is None) != (depth == rank):
        return refuse_ragged(depth)
    if row is None:
        return kind_of(data) if into is None else store_item(into, position, data)
    if isinstance(row, Buffer):
        if not has_shape(row, dims + depth, rank - depth):
            return refuse_ragged(depth)
        take_turn(&state.turn_began)
        return walk_array(row, position * (<Buffer>row).count, into, state)
    if length_of(row) != dims[depth]:
        return refuse_ragged(depth)
    previous = None
    for k in range(dims[depth]):
        if k >= len(row):
            raise ShapeError("array: a list shrank while it was read", fix="leave it alone during the call")
        item = row[k]
        # `[row] * n`, nested, can describe more empty rows than could ever be visited.
        if not k or item is not previous or (into is not None and into.count):
            widest = max(widest, walk(item, state, depth + 1, position * dims[depth] + k, into))
        else:
            count_value(state)
        previous = item
    return widest


cdef Buffer from_lists(data, DType dtype):
    cdef int64_t dims[RLX_MAX_RANK]
    cdef bint records = dtype is not None and dtype.kind == RECORD
    cdef int kind, rank = nested_shape(data, dims, records)
    # Allocated before anything is read, so that a shape too large for memory is refused at once.
    cdef Buffer buffer = new_host(dims, rank, as_dtype("float64") if dtype is None else dtype, False)
    cdef Walk state = Walk(&dims[0], rank, records, 0, 0)
    if dtype is None:
        kind = walk(data, &state, 0, 0, None)
        dtype = as_dtype(DEFAULT_TYPES[kind if buffer.count else REALS])
        if dtype.size == buffer._dtype.size:
            buffer._dtype = dtype
        else:
            buffer = new_host(dims, rank, dtype, False)
    walk(data, &state, 0, 0, buffer)
    return buffer
