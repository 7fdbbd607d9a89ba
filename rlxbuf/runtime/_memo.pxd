# Each thread's memo, from the identities of a call's arguments to the op that passed its checks. It keeps nothing
# alive: a key matches only while its objects live and are unchanged, so the op's pointers are good whenever it does.

from libc.stdint cimport int64_t, uint64_t

from rlxbuf._csrc cimport rlx_op
from rlxbuf.runtime._device cimport Device
from rlxbuf.runtime._schedule cimport submit


cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned pthread_key_t
    void *pthread_getspecific(pthread_key_t key)

cdef enum:
    KEY_ITEMS = 64  # the most arguments in a key
    KEY_WORDS = 8 * KEY_ITEMS + 8
    MEMO_SLOTS = 256

cdef enum Caller:  # the low two bits of a key's first word
    KERNEL_RUN, DISPATCH, RESET_LANES


ctypedef struct Entry:
    rlx_op *op
    int64_t length
    uint64_t words[1]  # `length` of them


ctypedef struct Memo:
    bint is_busy  # one of its ops is running, so the calls of a signal handler or a native function must leave it alone
    int entry_count, miss_count
    uint64_t hits
    size_t used
    Entry *slots[MEMO_SLOTS]  # by hash, then in the next free one
    uint64_t missed[64]  # a bit for the hash of each recent miss


ctypedef struct Key:
    Memo *memo  # NULL if this call must not be remembered
    int64_t length
    uint64_t hash
    uint64_t words[KEY_WORDS]


cdef pthread_key_t own_memo
cdef Memo *new_memo() noexcept

# After a miss. Only a call that comes back is remembered, so a loop that makes new views pays for no copy.
cdef bint has_missed_before(const Key *key) noexcept
cdef void remember(const Key *key, const rlx_op *op) noexcept


cdef inline Entry **slot_of(const Key *key) noexcept:
    # The key's own slot, or the free one that it would take.
    cdef size_t slot = key.hash >> 56
    cdef const Entry *entry
    cdef uint64_t difference
    cdef int64_t k
    while key.memo.slots[slot] != NULL:
        entry, difference = key.memo.slots[slot], 0
        if entry.length == key.length:
            for k in range(key.length):
                difference |= entry.words[k] ^ key.words[k]
            if not difference:
                break
        slot = (slot + 1) % MEMO_SLOTS
    return &key.memo.slots[slot]


cdef inline rlx_op *recall(Key *key, const uint64_t *end) noexcept:
    # The op for the words up to `end`, or NULL. `end` is NULL for a call that has no key.
    cdef Memo *memo = NULL if end == NULL else <Memo *>pthread_getspecific(own_memo)
    cdef uint64_t mixed = 0
    cdef int64_t k
    if memo == NULL and end != NULL:
        memo = new_memo()
    if memo == NULL or memo.is_busy:
        key.memo = NULL
        return NULL
    key.memo, key.length = memo, end - key.words
    for k in range(key.length):
        mixed = 9 * mixed + key.words[k]
    key.hash = mixed * 0x9E3779B97F4A7C15ULL
    cdef Entry *entry = slot_of(key)[0]
    return NULL if entry == NULL else entry.op


cdef inline int submit_recalled(Memo *memo, rlx_op *op, Device device, stream, code) except -1:
    memo.hits += 1
    memo.is_busy = True
    try:
        return submit(op, device, stream, code)
    finally:
        memo.is_busy = False
