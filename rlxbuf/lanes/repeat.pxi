# The hot loop's case on the CPU: the buffers of a recent call again. A buffer's address, shape and type never change,
# so the op that was checked then is still right. Calls are known by serial numbers, and keep nothing alive.

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy

from rlxbuf._csrc cimport RLX_OP_IS_LONG, rlx_lane_state, rlx_op
from rlxbuf._pytypes cimport read_small_int
from rlxbuf.buffer._buffer cimport Buffer, HostBuffer
from rlxbuf.dtypes._dtype cimport NUMBER
from rlxbuf.runtime._native cimport native

cdef enum:
    RECENT_CALLS = 7  # prime, since buffers are made in runs of equal length
    MISSES_PER_ENTRY = 11  # remembering each call would slow a loop that makes new views by a fifth
    KEY_WORDS = 4 * (2 * STACK_STATES + 1)

cdef enum Tag:  # the low three bits of a word of a key
    IS_BUFFER, IS_INT, IS_FLOAT, IS_BOOL, IS_NONE, IS_LIST, IS_TUPLE

ctypedef struct Key:
    int length
    uint64_t words[KEY_WORDS]

ctypedef struct Recent:
    rlx_op op
    uint64_t mask_serial
    int written_count
    unsigned misses
    Key key
    rlx_lane_state states[STACK_STATES]
    Region written[2 * STACK_STATES]

cdef Recent recent_calls[RECENT_CALLS]


cdef inline uint64_t *spell_item(uint64_t *word, PyObject *item) noexcept:
    # Returns the end of the item's words, or NULL for an item that could change or that takes more than a look.
    cdef int64_t number
    cdef double real
    if type(<object>item) is HostBuffer:
        word[0] = (<Buffer>item).serial << 3 | IS_BUFFER
    elif item == <PyObject *>None:
        word[0] = IS_NONE
    elif read_small_int(item, &number):
        word[0] = <uint64_t>number << 3 | IS_INT
    elif type(<object>item) is float:
        word[0], real = IS_FLOAT, PyFloat_AS_DOUBLE(<object>item)
        memcpy(word + 1, &real, sizeof(real))
        return word + 2
    elif type(<object>item) is bool:
        word[0] = (8 if <object>item is True else 0) | IS_BOOL
    else:
        return NULL
    return word + 1


cdef inline uint64_t *spell(uint64_t *word, given) noexcept:
    if word == NULL:
        return NULL
    if type(given) is not list and type(given) is not tuple:
        return spell_item(word, <PyObject *>given)
    cdef PyObject **items = PySequence_Fast_ITEMS(given)
    cdef Py_ssize_t k, count = PySequence_Fast_GET_SIZE(given)
    if count > STACK_STATES:
        return NULL
    for k in range(count):
        word = spell_item(word, items[k])
        if word == NULL:
            return NULL
    word[0] = count << 3 | (IS_LIST if type(given) is list else IS_TUPLE)
    return word + 1


cdef inline bint make_key(Key *key, state, reset_to, axis, save) noexcept:
    cdef uint64_t *end = spell(spell(spell(spell(key.words, state), reset_to), axis), save)
    key.length = 0 if end == NULL else end - key.words
    return end != NULL


cdef inline bint same_key(const Key *a, const Key *b) noexcept:
    return a.length == b.length and memcmp(a.words, b.words, a.length * sizeof(uint64_t)) == 0


cdef inline Recent *place_of(const Key *key) noexcept:
    return &recent_calls[key.words[0] % RECENT_CALLS]


cdef inline bint take_mask(Recent *recent, Buffer mask) noexcept:
    # Puts another mask into the op, if it passes every check.
    cdef uintptr_t start = <uintptr_t>mask.data
    cdef Region region = Region(start, start + mask.span, MASK, -1)
    if mask.rank != 1 or mask.count != recent.op.reset.lanes or mask.element.kind != NUMBER:
        return False
    if mask.allocation is not None or is_written_over(recent.written, recent.written_count, &region):
        return False
    set_mask(&recent.op.reset, mask)
    recent.mask_serial = mask.serial
    return True


cdef inline bint run_repeat(const Key *key, Buffer mask) noexcept:
    # Returns False, having written nothing, for any other call. It holds the GIL throughout and runs no Python code,
    # so the caller's lists keep the buffers alive, and no other thread can replace the op.
    cdef Recent *recent = place_of(key)
    if not same_key(&recent.key, key) or (mask.serial != recent.mask_serial and not take_mask(recent, mask)):
        return False
    return native.op_run_if_short(&recent.op) != RLX_OP_IS_LONG


cdef inline void note_miss(const Key *key, const Plan *plan, state, reset_to, axis, save) noexcept:
    cdef Recent *recent = place_of(key)
    cdef Key now  # the checks allocate, so a finaliser may have changed a list since its key was made
    if recent.misses % MISSES_PER_ENTRY == 0 and make_key(&now, state, reset_to, axis, save) and same_key(&now, key):
        remember(recent, key, plan)
    recent.misses += 1


cdef void remember(Recent *recent, const Key *key, const Plan *plan) noexcept:
    cdef int k
    for k in range(plan.operand_count):
        if <object>plan.operands[k].allocation is not None:  # pinned memory may have to be waited for
            return
    for k in range(plan.op.reset.count):
        if plan.states[k].value.record != NULL:  # it is freed when the call ends
            return
    recent.op, recent.mask_serial = plan.op, (<Buffer>plan.operands[0].buffer).serial
    recent.op.reset.states = recent.states
    memcpy(recent.states, plan.states, plan.op.reset.count * sizeof(rlx_lane_state))
    recent.key.length = key.length
    memcpy(recent.key.words, key.words, key.length * sizeof(uint64_t))
    recent.written_count = 0
    for k in range(plan.region_count):
        if plan.regions[k].role <= SAVE:
            recent.written[recent.written_count] = plan.regions[k]
            recent.written_count += 1
