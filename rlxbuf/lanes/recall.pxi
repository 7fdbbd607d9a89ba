# A reset in the memo. Its key holds every argument but the mask, which is checked anew at each call.

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from rlxbuf._csrc cimport RLX_READS, rlx_clash_with, rlx_op, rlx_operand
from rlxbuf._pytypes cimport read_small_int
from rlxbuf.buffer._buffer cimport (
    BOOL_TAG,
    FLOAT_TAG,
    INT_TAG,
    LIST_TAG,
    NONE_TAG,
    TUPLE_TAG,
    Buffer,
    encode_key,
    expect_key,
    is_buffer,
    set_operand,
)
from rlxbuf.dtypes._dtype cimport NUMBER
from rlxbuf.runtime._memo cimport RESET_LANES, Entry, Key, Memo, expect, submit_recalled
from rlxbuf.runtime._schedule cimport open_captures

cdef enum:
    SHORT_BYTES = 1 << 16  # far too few for a reset to release the GIL


cdef inline uint64_t *encode_item(uint64_t *word, PyObject *item) noexcept:
    # As `encode_key`, and also for None and plain numbers.
    cdef int64_t number
    cdef double real
    if item == <PyObject *>None:
        word[0] = NONE_TAG
    elif read_small_int(item, &number):
        word[0] = <uint64_t>number << 3 | INT_TAG
    elif type(<object>item) is float:
        word[0], real = FLOAT_TAG, PyFloat_AS_DOUBLE(<object>item)
        memcpy(word + 1, &real, sizeof(real))
        return word + 2
    elif type(<object>item) is bool:
        word[0] = (8 if <object>item is True else 0) | BOOL_TAG
    else:
        return encode_key(word, item)
    return word + 1


cdef inline uint64_t *encode_argument(uint64_t *word, given) noexcept:
    if word == NULL:
        return NULL
    if type(given) is not list and type(given) is not tuple:
        return encode_item(word, <PyObject *>given)
    cdef PyObject **items = PySequence_Fast_ITEMS(given)
    cdef Py_ssize_t k, count = PySequence_Fast_GET_SIZE(given)
    if count > STACK_STATES:
        return NULL
    word[0] = count << 3 | (LIST_TAG if type(given) is list else TUPLE_TAG)
    word += 1
    for k in range(count):
        word = encode_item(word, items[k])
        if word == NULL:
            break
    return word


cdef inline uint64_t first_word(Buffer mask) noexcept:
    return <uint64_t>(mask._device.ordinal + 1) << 2 | RESET_LANES


cdef uint64_t *encode_call(Key *key, Buffer mask, state, reset_to, axis, save) noexcept:
    key.words[0] = first_word(mask)
    cdef uint64_t *word = encode_argument(encode_argument(key.words + 1, state), reset_to)
    return encode_argument(encode_argument(word, axis), save)


cdef const uint64_t *expect_item(const uint64_t *word, PyObject *item) noexcept:
    cdef uint64_t words[8]
    return expect(word, words, encode_item(words, item))


cdef const uint64_t *expect_items(const uint64_t *word, given) noexcept:
    cdef PyObject **items = PySequence_Fast_ITEMS(given)
    cdef Py_ssize_t k, count = PySequence_Fast_GET_SIZE(given)
    if word[0] != <uint64_t>count << 3 | (LIST_TAG if type(given) is list else TUPLE_TAG):
        return NULL
    word += 1
    for k in range(count):
        word = expect_key(word, items[k]) if is_buffer(<object>items[k]) else expect_item(word, items[k])
        if word == NULL:
            break
    return word


cdef inline const uint64_t *expect_argument(const uint64_t *word, given) noexcept:
    # What follows `word` in an entry, if `encode_argument` would have written that; else NULL.
    if word == NULL:
        return NULL
    if given is None:
        return word + 1 if word[0] == NONE_TAG else NULL
    if type(given) is list or type(given) is tuple:
        return expect_items(word, given)
    return expect_item(word, <PyObject *>given)


cdef inline bint replace_mask(const Entry *entry, Buffer mask) noexcept:
    # Puts the mask into a remembered op, if it passes every check.
    cdef rlx_op *op = entry.op
    cdef rlx_operand operand
    if mask.rank != 1 or mask.count != op.lanes or mask._dtype.kind != NUMBER:
        return False
    set_operand(&operand, mask, RLX_READS, mask._dtype.width, MASK)
    if op.reset.mask_is_state:
        if mask.data != op.reset.mask.data or mask._dtype.width != op.reset.mask.bits:
            return False
    elif operand.data < entry.written_end and operand.data + operand.nbytes > entry.written_start:
        if operand.data != op.operands.data or operand.nbytes != op.operands.nbytes:
            if rlx_clash_with(&operand, op.operands + 1, op.operand_count - 1) != NULL:
                return False
    op.operands[0] = operand
    if mask.allocation is not None:
        op.is_plain_memory = False
    set_mask(&op.reset, mask)
    return True


cdef inline int reset_again(Memo *memo, rlx_op *op, Buffer mask, stream) except -1:
    if op.is_plain_memory and op.lanes * op.reset.lane_bytes < SHORT_BYTES and not open_captures:
        return submit_recalled(memo, op, <PyObject *>mask._device, stream, None)
    return reset_holding(memo, op, mask, stream)


cdef int reset_holding(Memo *memo, rlx_op *op, Buffer mask, stream) except -1:
    # The operands are held, since another thread may empty the caller's lists once the GIL is released.
    cdef PyObject *held[3 * STACK_STATES]
    cdef int k, count = op.operand_count - 1
    for k in range(count):
        held[k] = op.operands[k + 1].owner
        Py_XINCREF(held[k])
    try:
        return submit_recalled(memo, op, <PyObject *>mask._device, stream, None)
    finally:
        for k in range(count):
            Py_XDECREF(held[k])
