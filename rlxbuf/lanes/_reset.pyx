"""reset_lanes: checks every state, then submits one op."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport qsort

from rlxbuf._csrc cimport (
    RLX_FROM_ROW,
    RLX_FROM_STATE,
    RLX_FROM_VALUE,
    RLX_OP_RESET_LANES,
    rlx_lane_state,
    rlx_lanes,
    rlx_lanes_plan,
    rlx_op,
    rlx_type_is_float,
    rlx_type_mask,
)
from rlxbuf._pytypes cimport FastCall, add_shortcut, read_small_int
from rlxbuf.buffer._buffer cimport (
    Buffer,
    as_buffer,
    describe,
    has_shape,
    is_buffer,
    make_pattern,
    set_operand,
    shape_tuple,
    use_of,
)
from rlxbuf.dtypes._dtype cimport NUMBER, RECORD, DType, same_dtype
from rlxbuf.dtypes._scalars cimport is_scalar
from rlxbuf.runtime._queue cimport Operand
from rlxbuf.runtime._schedule cimport open_captures, submit

from rlxbuf.dtypes._records import whole
from rlxbuf.errors import DeviceError, DTypeError, Error, LayoutError, ShapeError

cdef enum:
    STACK_STATES = 16
    MAX_STATES = 1 << 16
    FEW_REGIONS = 48

cdef enum Role:
    STATE, SAVE, RESET_TO, MASK

cdef tuple ROLES = ("state", "save", "reset_to", "mask")

ctypedef struct Region:
    uintptr_t start, end
    Role role
    int entry

ctypedef struct Plan:
    rlx_op op
    PyObject *device
    PyObject *dtype  # of the state that is being checked
    PyObject *given[3]  # the state, save and reset_to that are being checked, as the caller gave them
    rlx_lane_state *states
    Operand *operands
    Region *regions
    int operand_count, region_count
    int entry  # the position in the list that is being checked, or -1 without a list


include "repeat.pxi"


cdef str name_of(Role role, int entry):
    return ROLES[<int>role] if entry < 0 or role == MASK else f"{ROLES[<int>role]}[{entry}]"


cdef object use_in_reset(Plan *plan, Role role, DType dtype, device):
    return use_of(name_of(role, plan.entry), <object>plan.given[<int>role], dtype, device, role <= SAVE)


cdef Buffer wrapped(Plan *plan, Role role, DType dtype, stream, list kept):
    # `kept` holds temporaries until the op has been submitted.
    cdef Buffer buffer
    try:
        buffer = as_buffer(<object>plan.given[<int>role], "", stream)
    except (Error, TypeError, BufferError) as error:
        use = use_in_reset(plan, role, dtype, <object>plan.device)
        raise use.refusal(error, f"reset_lanes: {name_of(role, plan.entry)}") from error.__cause__
    kept.append(buffer)
    return buffer


cdef int refuse_operand(Plan *plan, Buffer buffer, Role role) except -1:
    use = use_in_reset(plan, role, None if role == STATE else <DType>plan.dtype, <object>plan.device)
    if <PyObject *>buffer.home != plan.device:
        if role == STATE and plan.entry <= 0:  # then the mask is the cheaper one to move
            use = use_of("mask", None, None, buffer.home, False)
        raise DeviceError(
            f"reset_lanes: {name_of(role, plan.entry)} is on {buffer.home}, but mask is on {<object>plan.device}",
            fix=use.remedy(buffer.element),
        )
    raise LayoutError(f"reset_lanes: {name_of(role, plan.entry)} is read-only", fix=use.remedy(buffer.element))


cdef inline int admit(Plan *plan, Buffer buffer, Role role) except -1:
    if <PyObject *>buffer.home != plan.device or (role <= SAVE and buffer.frozen):
        return refuse_operand(plan, buffer, role)
    set_operand(&plan.operands[plan.operand_count], buffer)
    plan.operand_count += 1
    if buffer.span and role != MASK:
        add_region(plan, buffer, role)
    return 0


cdef inline void add_region(Plan *plan, Buffer buffer, Role role) noexcept:
    cdef uintptr_t start = <uintptr_t>buffer.data
    plan.regions[plan.region_count] = Region(start, start + buffer.span, role, plan.entry)
    plan.region_count += 1


cdef int refuse_companion(Plan *plan, Buffer other, Role role, Buffer state, int axis) except -1:
    message = f"reset_lanes: {name_of(role, plan.entry)} is {describe(other)}, but its state is {describe(state)}"
    if not same_dtype(other.element, state.element):
        raise DTypeError(message, fix=use_in_reset(plan, role, state.element, state.home).remedy(other.element))
    if role == SAVE:
        raise ShapeError(message, fix="give it the state's shape")
    shape = shape_tuple(state.dims, state.rank)
    raise ShapeError(
        message, fix=f"pass a scalar, one lane of shape {shape[:axis] + shape[axis + 1:]}, or a buffer of shape {shape}"
    )


cdef int resolve_axis(Plan *plan, axis, Buffer state) except -1:
    cdef int overflow = 0
    if type(axis) is not int:
        axis = whole(axis, "reset_lanes: axis")
    cdef int64_t found = PyLong_AsLongLongAndOverflow(axis, &overflow)
    if overflow or not -state.rank <= found < state.rank:
        raise ShapeError(
            f"reset_lanes: {name_of(STATE, plan.entry)} is {describe(state)}, which has no "
            f"{'such axis' if overflow else f'axis {found}'}",
            fix="pass the axis along which its lanes lie",
        )
    return found + state.rank if found < 0 else found


cdef int refuse_lanes(Plan *plan, Buffer state, int axis) except -1:
    if state.dims[axis] != plan.op.reset.lanes:
        raise ShapeError(
            f"reset_lanes: mask has {plan.op.reset.lanes} entries, but {name_of(STATE, plan.entry)} is "
            f"{describe(state)}, with {state.dims[axis]} lanes on axis {axis}",
            fix="pass one entry for each lane; a mask is never broadcast",
        )
    raise LayoutError(
        f"reset_lanes: the lanes of {name_of(STATE, plan.entry)}, {describe(state)}, share bytes",
        fix="give each lane an even number of packed values after the axis",
    )


cdef inline bint is_one_lane(Buffer source, Buffer state, int axis) noexcept:
    cdef int k
    if source.rank != state.rank - 1:
        return False
    for k in range(source.rank):
        if source.dims[k] != state.dims[k + (k >= axis)]:
            return False
    return True


cdef int add_value(Plan *plan, rlx_lane_state *entry, value, Buffer state, list kept) except -1:
    entry.origin = RLX_FROM_VALUE
    try:
        storage = make_pattern(&entry.value, state.element, value, "")
    except Error as error:
        error.args = (f"reset_lanes: {name_of(RESET_TO, plan.entry)}{error}",)
        raise
    if storage is not None:
        kept.append(storage)
    return 0


cdef inline int add_source(Plan *plan, rlx_lane_state *entry, Buffer source, Buffer state, int axis) except -1:
    admit(plan, source, RESET_TO)
    entry.source = source.data
    entry.value.record, entry.value.record_bytes = NULL, 0
    entry.origin = RLX_FROM_STATE if has_shape(source, state.dims, state.rank) else RLX_FROM_ROW
    cdef bint fits = entry.origin == RLX_FROM_STATE or is_one_lane(source, state, axis)
    if fits and same_dtype(source.element, state.element):
        return 0
    return refuse_companion(plan, source, RESET_TO, state, axis)


cdef int add_save(Plan *plan, rlx_lane_state *entry, Buffer save, Buffer state) except -1:
    admit(plan, save, SAVE)
    entry.save = save.data
    if same_dtype(save.element, state.element) and has_shape(save, state.dims, state.rank):
        return 0
    return refuse_companion(plan, save, SAVE, state, 0)


cdef inline int add_state(Plan *plan, Buffer state, reset_to, axis, save, stream, list kept) except -1:
    cdef rlx_lanes *reset = &plan.op.reset
    cdef rlx_lane_state *entry = &plan.states[reset.count]
    cdef int k, regions_before = plan.region_count
    cdef int64_t along, outer = 1, inner = 1
    plan.given[<int>SAVE], plan.given[<int>RESET_TO] = <PyObject *>save, <PyObject *>reset_to
    plan.dtype = <PyObject *>state.element
    admit(plan, state, STATE)
    if not (read_small_int(<PyObject *>axis, &along) and 0 <= along < state.rank):
        along = resolve_axis(plan, axis, state)
    if state.dims[along] != reset.lanes:
        return refuse_lanes(plan, state, along)
    if is_buffer(reset_to):
        add_source(plan, entry, <Buffer>reset_to, state, along)
    elif is_scalar(reset_to):
        add_value(plan, entry, reset_to, state, kept)
    else:
        add_source(plan, entry, wrapped(plan, RESET_TO, state.element, stream, kept), state, along)
    entry.save = NULL
    if save is not None:
        if not is_buffer(save):
            save = wrapped(plan, SAVE, state.element, stream, kept)
        add_save(plan, entry, <Buffer>save, state)
    if not state.count:
        plan.region_count = regions_before
        return 0
    for k in range(along):
        outer *= state.dims[k]
    for k in range(along + 1, state.rank):
        inner *= state.dims[k]
    if not state.element.size and inner & 1:
        return refuse_lanes(plan, state, along)
    entry.data, entry.outer = state.data, outer
    entry.run = inner * state.element.size if state.element.size else inner >> 1
    reset.count += 1
    if state.data == reset.mask.data and outer == 1 and 8 * entry.run == reset.mask.bits:
        reset.mask_is_state = True
    return 0


cdef inline bint overlap(const Region *a, const Region *b) noexcept:
    return a.start < b.end and b.start < a.end


cdef inline bint is_written_over(const Region *regions, int count, const Region *region) noexcept:
    cdef int k
    for k in range(count):
        if overlap(&regions[k], region) and regions[k].role <= SAVE:
            return True
    return False


cdef bint may_overlap(const Region *regions, int count) noexcept:
    # For a few regions, trying every pair beats sorting.
    cdef int k, other
    for k in range(count):
        if regions[k].role <= SAVE:
            for other in range(count):
                if overlap(&regions[other], &regions[k]) and other != k:
                    return True
    return False


cdef int by_start(const void *a, const void *b) noexcept nogil:
    cdef const Region *x = <const Region *>a
    cdef const Region *y = <const Region *>b
    return (x.start > y.start) - (x.start < y.start) or x.entry - y.entry or <int>x.role - <int>y.role


cdef int check_overlap(Region *regions, int count) except -1:
    # In address order, a region can only clash with the one before it that reaches furthest.
    cdef int k
    cdef Region *reach = NULL
    cdef Region *written_reach = NULL
    cdef Region *rival
    qsort(regions, count, sizeof(Region), by_start)
    for k in range(count):
        rival = reach if regions[k].role <= SAVE else written_reach
        if rival != NULL and rival.end > regions[k].start:
            raise LayoutError(
                f"reset_lanes: {name_of(regions[k].role, regions[k].entry)} overlaps "
                f"{name_of(rival.role, rival.entry)}",
                fix="give each state and save memory of its own, and reset from a copy",
            )
        if reach == NULL or regions[k].end > reach.end:
            reach = &regions[k]
        if regions[k].role <= SAVE:
            written_reach = &regions[k]
    return 0


cdef bint holds_records(state) except -1:
    if is_buffer(state):
        return (<Buffer>state).element.kind == RECORD
    return getattr(getattr(state, "dtype", None), "names", None) is not None


cdef bint is_one_record(reset_to, tuple states) except -1:
    # A tuple may list a value for each state, or be the scalar form of the record that they all hold.
    if not isinstance(reset_to, tuple) or not states:
        return False
    return all([holds_records(state) for state in states]) and not any([is_buffer(item) for item in reset_to])


cdef tuple per_state(given, str name, tuple states):
    # The entries of a list argument, or None where one value serves all the states.
    if not isinstance(given, (list, tuple)):
        return None
    cdef tuple entries = tuple(given)
    if len(entries) != len(states):
        raise ShapeError(
            f"reset_lanes: {name} lists {len(entries)} entries for {len(states)} states", fix="list one for each state"
        )
    return entries


cdef inline PyObject *entry_of(tuple entries, int k, for_all) noexcept:
    return <PyObject *>for_all if entries is None else PyTuple_GET_ITEM(entries, k)


cdef inline void set_mask(rlx_lanes *reset, Buffer mask) noexcept:
    reset.lanes, reset.mask_is_state = mask.count, False
    reset.mask.data, reset.mask.bits = mask.data, mask.element.width
    reset.mask.significant = rlx_type_mask(mask.element.code) >> rlx_type_is_float(mask.element.code)


cdef int run(Plan *plan, state, tuple states, reset_to, Buffer selector, axis, save, stream, const Key *key) except -1:
    cdef list kept = []
    cdef tuple values = None, axes = None, saves = None
    cdef int k
    plan.op.kind = RLX_OP_RESET_LANES
    plan.op.reset.states = plan.states
    plan.op.reset.count = 0
    plan.operand_count, plan.region_count, plan.entry = 0, 0, -1
    plan.device = <PyObject *>selector.home
    admit(plan, selector, MASK)
    if selector.element.kind != NUMBER:
        raise DTypeError(f"reset_lanes: mask is {describe(selector)}", fix="use a bool, integer or float mask")
    if selector.rank != 1:
        raise ShapeError(
            f"reset_lanes: mask must have rank 1, got {describe(selector)}", fix="pass `rb.wrap(mask).reshape(-1)`"
        )
    set_mask(&plan.op.reset, selector)
    if states is not None:
        values = None if is_one_record(reset_to, states) else per_state(reset_to, "reset_to", states)
        axes, saves = per_state(axis, "axis", states), per_state(save, "save", states)
        if (values is None and not is_scalar(reset_to)) or (saves is None and save is not None):
            raise TypeError(
                "reset_lanes: with a list of states, reset_to must be a list or one scalar, and save a list or None. "
                "Fix: list an entry for each state."
            )
    for k in range(1 if states is None else len(states)):
        plan.entry = -1 if states is None else k
        plan.given[<int>STATE] = entry_of(states, k, state)
        target = <object>plan.given[<int>STATE]
        if not is_buffer(target):
            target = wrapped(plan, STATE, None, stream, kept)
        add_state(
            plan, <Buffer>target, <object>entry_of(values, k, reset_to), <object>entry_of(axes, k, axis),
            <object>entry_of(saves, k, save), stream, kept,
        )
    if plan.region_count > FEW_REGIONS or may_overlap(plan.regions, plan.region_count):
        check_overlap(plan.regions, plan.region_count)
    if selector.span and not plan.op.reset.mask_is_state:
        add_region(plan, selector, MASK)
        if is_written_over(plan.regions, plan.region_count - 1, &plan.regions[plan.region_count - 1]):
            check_overlap(plan.regions, plan.region_count)
    rlx_lanes_plan(&plan.op.reset)
    if key != NULL:
        note_miss(key, plan, state, reset_to, axis, save)
    return submit(&plan.op, selector.home, stream, plan.operands, plan.operand_count, None)


cdef int check_and_run(state, reset_to, Buffer mask, axis, save, stream, const Key *key) except -1:
    cdef Plan plan
    cdef rlx_lane_state few_states[STACK_STATES]
    cdef Operand few_operands[3 * STACK_STATES + 1]
    cdef Region few_regions[3 * STACK_STATES + 1]
    cdef tuple states = tuple(state) if isinstance(state, (list, tuple)) else None
    cdef Py_ssize_t count = 1 if states is None else len(states)
    if count <= STACK_STATES:
        plan.states, plan.operands, plan.regions = few_states, few_operands, few_regions
        return run(&plan, state, states, reset_to, mask, axis, save, stream, key)
    if count > MAX_STATES:
        raise ShapeError(f"reset_lanes: {count} states were given", fix=f"pass at most {<int>MAX_STATES} in one call")
    plan.states = <rlx_lane_state *>PyMem_Malloc(
        count * sizeof(rlx_lane_state) + (3 * count + 1) * (sizeof(Operand) + sizeof(Region))
    )
    if plan.states == NULL:
        raise MemoryError
    plan.operands = <Operand *>(plan.states + count)
    plan.regions = <Region *>(plan.operands + 3 * count + 1)
    try:
        return run(&plan, state, states, reset_to, mask, axis, save, stream, NULL)
    finally:
        PyMem_Free(plan.states)


cdef inline int repeat_or_check(state, reset_to, mask, axis, save, stream) except -1:
    cdef Key key
    cdef Buffer selector = as_buffer(mask, "reset_lanes: mask", stream)
    cdef bint has_key = stream is None and not open_captures and make_key(&key, state, reset_to, axis, save)
    if not (has_key and run_repeat(&key, selector)):
        check_and_run(state, reset_to, selector, axis, save, stream, &key if has_key else NULL)
    return 0


def reset_lanes(state, reset_to, mask, *, axis=0, save=None, stream=None):
    """Overwrites, in place, each lane of ``state`` along ``axis`` whose entry in ``mask`` is nonzero.

    ``reset_to`` is a scalar, one lane, or a buffer shaped like ``state``. ``save``, shaped like ``state``, first
    receives the selected lanes' old values. ``state`` may be a list; the others are then lists too, or one scalar
    and one axis for all. The cost is one scan of the mask plus the lanes selected.
    """
    repeat_or_check(state, reset_to, mask, axis, save, stream)


cdef object reset_shortcut(PyObject *module, PyObject **args, Py_ssize_t positional, PyObject *names):
    if positional != 3 or names != NULL:
        return any_reset(module, args, positional, names)
    cdef PyObject *state = args[0]
    cdef PyObject *reset_to = args[1]
    cdef PyObject *mask = args[2]
    repeat_or_check(<object>state, <object>reset_to, <object>mask, 0, None, None)


cdef FastCall any_reset = add_shortcut(reset_lanes, reset_shortcut)
