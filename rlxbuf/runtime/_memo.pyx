"""Adding to the memo. Its lookups are inlined from _memo.pxd."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from rlxbuf.runtime._core cimport core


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
    if nbytes > MEMO_BYTES // 16:
        return
    if memo.entry_count == MAX_ENTRIES or memo.used + nbytes > MEMO_BYTES:
        clear(memo)
    cdef Entry *entry = <Entry *>(<char *>memo + memo.used)
    entry.op, entry.length = <rlx_op *>(<char *>entry + key_bytes), key.length
    memcpy(entry.words, key.words, 8 * key.length)
    core.op_clone(entry.op, op)
    slot_of(key)[0] = entry
    memo.entry_count += 1
    memo.used += nbytes


def hits():
    """How many of this thread's calls have skipped their checks."""
    cdef Memo *memo = <Memo *>pthread_getspecific(own_memo)
    return 0 if memo == NULL else memo.hits
