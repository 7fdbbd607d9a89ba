# Each thread's memo, from the identities of a call's arguments to the op that passed its checks. It keeps nothing
# alive: a key matches only while its objects live and are unchanged, so the op's pointers are good whenever it does.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from rlxbuf._csrc cimport rlx_op
from rlxbuf.runtime._core cimport core
from rlxbuf.runtime._device cimport Device
from rlxbuf.runtime._schedule cimport op_failed, open_captures


cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned pthread_key_t
    void *pthread_getspecific(pthread_key_t key)

cdef enum:
    KEY_ITEMS = 64  # the most arguments in a key
    KEY_WORDS = 8 * KEY_ITEMS + 8
    MEMO_SLOTS = 256

cdef enum Caller:  # the low two bits of a key's first word
    KERNEL_RUN, DISPATCH, RESET_LANES


cdef struct Entry:
    rlx_op *op
    Entry *next  # the entry that was hit after this one, last time
    char *written_start  # all that the op writes lies from here to there
    char *written_end
    int64_t length
    uint64_t words[1]  # `length` of them


ctypedef struct Memo:
    bint is_busy  # one of its ops is running, so the calls of a signal handler or a native function must leave it alone
    int entry_count, miss_count
    uint64_t hits
    size_t used
    Entry *last  # the latest hit
    Entry none  # stands for no entry, and matches no key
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
    cdef const Entry *entry = key.memo.slots[slot]
    while entry != NULL and (entry.length != key.length or not expect(entry.words, key.words, key.words + key.length)):
        slot = (slot + 1) % MEMO_SLOTS
        entry = key.memo.slots[slot]
    return &key.memo.slots[slot]


cdef inline Entry *expected(Key *key, uint64_t first_word) noexcept:
    # Begins a key. A loop makes its calls in the same order each time, so the caller can first hold its arguments
    # against the entry that this returns, if any. That is quicker than making the key.
    cdef Memo *memo = <Memo *>pthread_getspecific(own_memo)
    if memo == NULL:
        memo = new_memo()
    key.words[0], key.memo = first_word, NULL if memo == NULL or memo.is_busy else memo
    return memo.last.next if key.memo != NULL and memo.last.next.words[0] == first_word else NULL


cdef inline const uint64_t *expect(const uint64_t *word, const uint64_t *start, const uint64_t *end) noexcept:
    # What follows `word` in an entry, if the words from `start` to `end` stand there; else NULL.
    while start < end and word[0] == start[0]:
        word, start = word + 1, start + 1
    return word if start == end else NULL


cdef inline rlx_op *take(Memo *memo, Entry *entry) noexcept:
    memo.last.next = entry
    memo.last = entry
    return entry.op


cdef inline rlx_op *recall(Key *key, const uint64_t *end) noexcept:
    # The op for a key that `expected` began and that ends at `end`, or NULL. `end` is NULL for a call that has no key.
    cdef uint64_t mixed = 0
    cdef int64_t k
    if end == NULL or key.memo == NULL:
        key.memo = NULL
        return NULL
    key.length = end - key.words
    for k in range(key.length):
        mixed = 9 * mixed + key.words[k]
    key.hash = mixed * 0x9E3779B97F4A7C15ULL
    cdef Entry *entry = slot_of(key)[0]
    return NULL if entry == NULL else take(key.memo, entry)


cdef int submit_busy(Memo *memo, rlx_op *op, Device device, stream, code) except -1


cdef inline int submit_recalled(Memo *memo, rlx_op *op, PyObject *device, stream, code) except -1:
    memo.hits += 1
    if not op.is_plain_memory or stream is not None or open_captures:
        return submit_busy(memo, op, <Device>device, stream, code)
    memo.is_busy = True  # all that `submit` would do is to run it
    cdef int64_t outcome = core.op_run(op)
    memo.is_busy = False
    return op_failed(op, code, outcome) if outcome else 0
