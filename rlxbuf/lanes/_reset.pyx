"""reset_lanes: checks every state, then submits one op."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t
from libc.string cimport memcmp

from rlxbuf._csrc cimport (
    RLX_F8E8M0,
    RLX_FROM_ROW,
    RLX_FROM_STATE,
    RLX_FROM_VALUE,
    RLX_MAX_STATES,
    RLX_OP_RESET_LANES,
    RLX_READS,
    RLX_UPDATES,
    rlx_find_clash,
    rlx_lane_state,
    rlx_lanes,
    rlx_lanes_plan,
    rlx_op,
    rlx_operand,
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
from rlxbuf.runtime._memo cimport KEY_ITEMS, Entry, Key, expected, has_missed_before, recall, remember, take
from rlxbuf.runtime._schedule cimport begin_op, submit

from rlxbuf.dtypes._records import as_int
from rlxbuf.errors import DeviceError, DTypeError, Error, LayoutError, ShapeError

cdef enum:
    STACK_STATES = KEY_ITEMS // 4

cdef enum Role:  # an operand's `argument` is 4 * (its entry + 1) + its role
    MASK, STATE, SAVE, RESET_TO

cdef tuple ROLES = ("mask", "state", "save", "reset_to")
cdef dict labels = {}  # by `argument`, for the first few entries: making one costs more than checking a state

ctypedef struct Plan:
    rlx_op op  # its first operand is the mask
    PyObject *device
    PyObject *dtype  # of the state that is being checked
    PyObject *given[4]  # by role: what is being checked, as the caller gave it
    rlx_lane_state *states
    int entry  # the position in the list that is being checked, or -1 without a list


include "recall.pxi"


cdef str name_of(int role, int entry):
    return ROLES[role] if entry < 0 else f"{ROLES[role]}[{entry}]"


cdef str label_of(Plan *plan, Role role):
    argument = 4 * (plan.entry + 1) + role
    label = labels.get(argument)
    if label is None:
        label = f"reset_lanes: {name_of(role, plan.entry)}"
        if plan.entry < STACK_STATES:
            labels[argument] = label
    return label


cdef inline bint is_written(Role role) noexcept:
    return role == STATE or role == SAVE


cdef object use_in_reset(Plan *plan, Role role, DType dtype, device):
    return use_of(name_of(role, plan.entry), <object>plan.given[<int>role], dtype, device, is_written(role))


cdef Buffer wrapped(Plan *plan, Role role, DType dtype, stream, list kept):
    # `kept` holds temporaries until the op has been submitted.
    cdef Buffer buffer
    try:
        buffer = as_buffer(<object>plan.given[<int>role], label_of(plan, role), stream)
    except (Error, TypeError, BufferError) as error:
        raise use_in_reset(plan, role, dtype, <object>plan.device).refusal(error) from error.__cause__
    kept.append(buffer)
    return buffer


cdef int refuse_operand(Plan *plan, Buffer buffer, Role role) except -1:
    use = use_in_reset(plan, role, None if role == STATE else <DType>plan.dtype, <object>plan.device)
    if <PyObject *>buffer._device != plan.device:
        if role == STATE and plan.entry <= 0:  # then the mask is the cheaper one to move
            use = use_of("mask", None, None, buffer._device, False)
        raise DeviceError(
            f"{label_of(plan, role)} is on {buffer._device}, but mask is on {<object>plan.device}",
            fix=use.remedy(buffer._dtype),
        )
    raise LayoutError(f"{label_of(plan, role)} is read-only", fix=use.remedy(buffer._dtype))


cdef inline int admit(Plan *plan, Buffer buffer, Role role, int64_t lane_bits) except -1:
    cdef rlx_operand *operand = &plan.op.operands[plan.op.operand_count]
    if <PyObject *>buffer._device != plan.device or (is_written(role) and buffer._readonly):
        return refuse_operand(plan, buffer, role)
    # A save is updated, since its unselected lanes stay.
    set_operand(operand, buffer, RLX_UPDATES if is_written(role) else RLX_READS, lane_bits, 4 * (plan.entry + 1) + role)
    operand.owner = plan.given[<int>role]  # an array outlives the buffer that wraps it, in the memo
    plan.op.operand_count += 1
    return 0


cdef int refuse_companion(Plan *plan, Buffer other, Role role, Buffer state, int axis) except -1:
    message = f"{label_of(plan, role)} is {describe(other)}, but its state is {describe(state)}"
    if not same_dtype(other._dtype, state._dtype):
        raise DTypeError(message, fix=use_in_reset(plan, role, state._dtype, state._device).remedy(other._dtype))
    if role == SAVE:
        raise ShapeError(message, fix="give it the state's shape")
    shape = shape_tuple(state.dims, state.rank)
    raise ShapeError(
        message, fix=f"pass a scalar, one lane of shape {shape[:axis] + shape[axis + 1:]}, or a buffer of shape {shape}"
    )


cdef int resolve_axis(Plan *plan, axis, Buffer state) except -1:
    cdef int overflow = 0
    if type(axis) is not int:
        axis = as_int(axis, "reset_lanes: axis")
    cdef int64_t found = PyLong_AsLongLongAndOverflow(axis, &overflow)
    if overflow or not -state.rank <= found < state.rank:
        raise ShapeError(
            f"{label_of(plan, STATE)} is {describe(state)}, which has no "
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
    storage = make_pattern(&entry.value, state._dtype, value, label_of(plan, RESET_TO))
    if storage is not None:
        kept.append(storage)
    return 0


cdef inline int add_source(Plan *plan, rlx_lane_state *entry, Buffer source, Buffer state, int axis) except -1:
    entry.source = source.data
    entry.value.record, entry.value.record_bytes = NULL, 0
    entry.origin = RLX_FROM_STATE if has_shape(source, state.dims, state.rank) else RLX_FROM_ROW
    admit(plan, source, RESET_TO, 8 * entry.run if entry.origin == RLX_FROM_STATE else 0)
    cdef bint fits = entry.origin == RLX_FROM_STATE or is_one_lane(source, state, axis)
    if fits and same_dtype(source._dtype, state._dtype):
        return 0
    return refuse_companion(plan, source, RESET_TO, state, axis)


cdef int add_save(Plan *plan, rlx_lane_state *entry, Buffer save, Buffer state) except -1:
    admit(plan, save, SAVE, 8 * entry.run)
    entry.save = save.data
    if same_dtype(save._dtype, state._dtype) and has_shape(save, state.dims, state.rank):
        return 0
    return refuse_companion(plan, save, SAVE, state, 0)


cdef inline int add_state(Plan *plan, Buffer state, reset_to, axis, save, stream, list kept) except -1:
    cdef rlx_lanes *reset = &plan.op.reset
    cdef rlx_lane_state *entry = &plan.states[reset.count]
    cdef int k
    cdef int64_t along, outer = 1, inner = 1
    plan.given[<int>SAVE], plan.given[<int>RESET_TO] = <PyObject *>save, <PyObject *>reset_to
    plan.dtype = <PyObject *>state._dtype
    if not (read_small_int(<PyObject *>axis, &along) and 0 <= along < state.rank):
        along = resolve_axis(plan, axis, state)
    if state.dims[along] != reset.lanes:
        return refuse_lanes(plan, state, along)
    for k in range(along):
        outer *= state.dims[k]
    for k in range(along + 1, state.rank):
        inner *= state.dims[k]
    entry.data, entry.outer = state.data, outer
    entry.run = inner * state._dtype.size if state._dtype.size else inner >> 1
    admit(plan, state, STATE, 8 * entry.run)
    if is_buffer(reset_to):
        add_source(plan, entry, <Buffer>reset_to, state, along)
    elif is_scalar(reset_to):
        add_value(plan, entry, reset_to, state, kept)
    else:
        add_source(plan, entry, wrapped(plan, RESET_TO, state._dtype, stream, kept), state, along)
    entry.save = NULL
    if save is not None:
        if not is_buffer(save):
            save = wrapped(plan, SAVE, state._dtype, stream, kept)
        add_save(plan, entry, <Buffer>save, state)
    if not state.count:
        return 0
    if not state._dtype.size and inner & 1:
        return refuse_lanes(plan, state, along)
    reset.count += 1
    if state.data == reset.mask.data and outer == 1 and 8 * entry.run == reset.mask.bits:
        reset.mask_is_state = True
    return 0


cdef int check_overlap(rlx_op *op) except -1:
    cdef int pair[2]
    cdef int first = op.reset.mask_is_state  # that state stands for the mask
    if rlx_find_clash(op.operands + first, op.operand_count - first, pair):
        later, earlier = [name_of(pair[k] % 4, pair[k] // 4 - 1) for k in (1, 0)]
        raise LayoutError(
            f"reset_lanes: {later} overlaps {earlier}",
            fix="give each state and save memory of its own, and reset from a copy",
        )
    return 0


cdef bint holds_records(state) except -1:
    if is_buffer(state):
        return (<Buffer>state)._dtype.kind == RECORD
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
    reset.mask.data, reset.mask.bits = mask.data, mask._dtype.width
    reset.mask.significant = rlx_type_mask(mask._dtype.code) >> rlx_type_is_float(mask._dtype.code)


cdef int make_op(Plan *plan, state, tuple states, reset_to, Buffer selector, axis, save, stream, list kept) except -1:
    cdef tuple values = None, axes = None, saves = None
    cdef int k
    plan.op.reset.states, plan.op.reset.count = plan.states, 0
    plan.op.reset.lanes, plan.op.reset.mask_is_state = selector.count, False
    plan.entry, plan.device, plan.given[<int>MASK] = -1, <PyObject *>selector._device, <PyObject *>selector
    admit(plan, selector, MASK, selector._dtype.width)
    if selector._dtype.code == RLX_F8E8M0:
        raise DTypeError(f"reset_lanes: mask is {describe(selector)}, which has no zero", fix="use a bool mask")
    if selector._dtype.kind != NUMBER:
        raise DTypeError(f"reset_lanes: mask is {describe(selector)}", fix="use a bool, integer or float mask")
    if selector.rank != 1:
        raise ShapeError(
            f"reset_lanes: mask must have rank 1, got {describe(selector)}", fix="pass `rb.wrap(mask).reshape(-1)`"
        )
    set_mask(&plan.op.reset, selector)
    if states is not None:
        values = None if is_one_record(reset_to, states) else per_state(reset_to, "reset_to", states)
        axes, saves = per_state(axis, "axis", states), per_state(save, "save", states)
        kept += values, saves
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
    rlx_lanes_plan(&plan.op.reset)
    return check_overlap(&plan.op)


cdef int check_and_submit(state, reset_to, Buffer mask, axis, save, stream, const Key *key) except -1:
    cdef Plan plan
    cdef Key now
    cdef rlx_lane_state few_states[STACK_STATES]
    cdef rlx_operand few_operands[3 * STACK_STATES + 1]
    cdef tuple states = tuple(state) if isinstance(state, (list, tuple)) else None
    cdef Py_ssize_t count = 1 if states is None else len(states)
    cdef list kept = []
    if count > RLX_MAX_STATES:
        raise ShapeError(f"reset_lanes: {count} states were given", fix=f"pass at most {<int>RLX_MAX_STATES} in a call")
    plan.states = few_states
    begin_op(&plan.op, RLX_OP_RESET_LANES, mask.count, few_operands, 0)
    if count > STACK_STATES:
        kept.append(storage := bytearray(count * sizeof(rlx_lane_state) + (3 * count + 1) * sizeof(rlx_operand)))
        plan.states = <rlx_lane_state *><char *>storage
        plan.op.operands = <rlx_operand *>(plan.states + count)
    make_op(&plan, state, states, reset_to, mask, axis, save, stream, kept)
    # The checks allocate, so a finaliser may have changed a list since its key was made.
    if key.memo != NULL and has_missed_before(key):
        if encode_call(&now, mask, state, reset_to, axis, save) == now.words + key.length:
            if memcmp(now.words, key.words, 8 * key.length) == 0:
                remember(key, &plan.op)
    return submit(&plan.op, mask._device, stream, None)


cdef inline int recall_or_check(state, reset_to, mask, axis, save, stream) except -1:
    cdef Key key
    cdef Buffer selector = as_buffer(mask, "reset_lanes: mask", stream)
    cdef Entry *entry = expected(&key, first_word(selector))
    cdef const uint64_t *word = NULL if entry == NULL else entry.words + 1
    word = expect_argument(expect_argument(expect_argument(expect_argument(word, state), reset_to), axis), save)
    if word != NULL and replace_mask(entry, selector):
        return reset_again(key.memo, take(key.memo, entry), selector, stream)
    cdef rlx_op *op = recall(&key, encode_call(&key, selector, state, reset_to, axis, save))
    if op == NULL or not replace_mask(key.memo.last, selector):
        return check_and_submit(state, reset_to, selector, axis, save, stream, &key)
    return reset_again(key.memo, op, selector, stream)


def reset_lanes(state, reset_to, mask, *, axis=0, save=None, stream=None):
    """Overwrites, in place, each lane of ``state`` along ``axis`` whose entry in ``mask`` is nonzero.

    ``reset_to`` is a scalar, one lane, or a buffer shaped like ``state``. ``save``, shaped like ``state``, first
    receives the selected lanes' old values. ``state`` may be a list; the others are then lists too, or one scalar
    and one axis for all. The cost is one scan of the mask plus the lanes selected.
    """
    recall_or_check(state, reset_to, mask, axis, save, stream)


cdef object reset_shortcut(PyObject *module, PyObject **args, Py_ssize_t positional, PyObject *names):
    if positional != 3 or names != NULL:
        return any_reset(module, args, positional, names)
    cdef PyObject *state = args[0]
    cdef PyObject *reset_to = args[1]
    cdef PyObject *mask = args[2]
    recall_or_check(<object>state, <object>reset_to, <object>mask, 0, None, None)


cdef FastCall any_reset = add_shortcut(reset_lanes, reset_shortcut)
