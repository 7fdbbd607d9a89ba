"""Adding to the memo. Its lookups are inlined from _memo.pxd."""

from cpython.object cimport PyObject
from libc.stdint cimport SIZE_MAX, UINT64_MAX, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from rlxbuf._csrc cimport RLX_WRITES
from rlxbuf.runtime._core cimport core
from rlxbuf.runtime._schedule cimport submit


cdef extern from "<pthread.h>" nogil:
    int pthread_key_create(pthread_key_t *key, void (*destroy)(void *) noexcept nogil)
    int pthread_setspecific(pthread_key_t key, const void *value)

cdef enum:
    MAX_ENTRIES = MEMO_SLOTS // 2
    MEMO_BYTES = 256 << 10  # the Memo, and then its entries

if pthread_key_create(&own_memo, free):
    raise MemoryError


cdef void clear(Memo *memo) noexcept:
    memset(memo.slots, 0, sizeof(memo.slots))
    memo.entry_count, memo.used = 0, (sizeof(Memo) + 15) & ~15
    memo.last = memo.none.next = &memo.none
    memo.none.words[0] = UINT64_MAX


cdef Memo *new_memo() noexcept:
    # Without memory, calls are just checked each time.
    cdef Memo *memo = <Memo *>malloc(MEMO_BYTES)
    if memo == NULL or pthread_setspecific(own_memo, memo):
        free(memo)
        return NULL
    memset(memo, 0, sizeof(Memo))
    clear(memo)
    return memo


cdef bint has_missed_before(const Key *key) noexcept:
    cdef Memo *memo = key.memo
    cdef uint64_t *word = &memo.missed[key.hash >> 58]
    cdef uint64_t bit = <uint64_t>1 << (key.hash >> 52 & 63)
    if word[0] & bit:
        return True
    memo.miss_count += 1
    if memo.miss_count > MAX_ENTRIES:  # a longer cycle of calls would not fit
        memset(memo.missed, 0, sizeof(memo.missed))
        memo.miss_count = 1
    word[0] |= bit
    return False


cdef void remember(const Key *key, const rlx_op *op) noexcept:
    cdef Memo *memo = key.memo
    cdef size_t key_bytes = (sizeof(Entry) + 8 * key.length + 15) & ~15, nbytes = key_bytes + core.op_clone(NULL, op)
    cdef int k
    if nbytes > MEMO_BYTES // 16:
        return
    if memo.entry_count == MAX_ENTRIES or memo.used + nbytes > MEMO_BYTES:
        clear(memo)
    cdef Entry *entry = <Entry *>(<char *>memo + memo.used)
    entry.op, entry.next, entry.length = <rlx_op *>(<char *>entry + key_bytes), entry, key.length
    memcpy(entry.words, key.words, 8 * key.length)
    core.op_clone(entry.op, op)
    entry.op.is_plain_memory, entry.written_start, entry.written_end = op.operand_count, <char *>SIZE_MAX, NULL
    for k in range(op.operand_count):
        if op.operands[k].allocation != <PyObject *>None:
            entry.op.is_plain_memory = False
        if op.operands[k].access & RLX_WRITES:
            entry.written_start = min(entry.written_start, op.operands[k].data)
            entry.written_end = max(entry.written_end, op.operands[k].data + op.operands[k].nbytes)
    slot_of(key)[0] = entry
    take(memo, entry)
    memo.entry_count += 1
    memo.used += nbytes


cdef int submit_busy(Memo *memo, rlx_op *op, Device device, stream, code) except -1:
    memo.is_busy = True
    try:
        return submit(op, device, stream, code)
    finally:
        memo.is_busy = False


def hits():
    """How many of this thread's calls have skipped their checks."""
    cdef Memo *memo = <Memo *>pthread_getspecific(own_memo)
    return 0 if memo == NULL else memo.hits
