"""How a dtype is pickled. Stored pickles name this module and `load_dtype`, so neither may move.

Version 1 is a built-in type's long name, ``("record", name, size, ((field, type, shape, offset), ...))`` or
``("sparse_bsr", type, block_rows, block_cols)``, where each ``type`` is one of the first two.
"""

from __future__ import annotations

from rlxbuf.dtypes._dtype import DType
from rlxbuf.dtypes._records import Field, as_int, check_depth, record, sparse_bsr
from rlxbuf.dtypes._spellings import by_long_name
from rlxbuf.errors import DTypeError

VERSION = 1


def load_dtype(version: object, stored: object) -> DType:
    """Rebuilds a pickled dtype."""
    check_version(version, VERSION)
    match stored:
        case ("sparse_bsr", element, int(rows), int(cols)):
            return sparse_bsr(_load(element, 1, {}), rows, cols)
    return _load(stored, 1, {})


def check_version(version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise DTypeError(
            f"the pickle has format version {version!r}, and this rlxbuf reads up to {newest}", fix="upgrade rlxbuf"
        )


def _load(stored: object, depth: int, seen: dict[int, DType]) -> DType:
    """``seen`` holds the records loaded so far, by id: one that many fields share would cost exponential time."""
    if isinstance(stored, str):
        return by_long_name(stored)
    if id(stored) in seen:
        return seen[id(stored)]
    check_depth(depth)
    match stored:
        case ("record", str(name), int(size), tuple(entries)):
            fields = [_load_field(entry, depth, seen) for entry in entries]
            if len({field.name for field in fields}) == len(fields):
                return seen.setdefault(id(stored), record(name, fields, size))
    raise _damaged()


def _load_field(entry: object, depth: int, seen: dict[int, DType]) -> Field:
    match entry:
        case (str(name), kind, tuple(shape), int(offset)):
            lengths = tuple(as_int(n, f"field {name!r}") for n in shape)
            return Field(name, _load(kind, depth + 1, seen), lengths, offset)
    raise _damaged()


def _damaged() -> DTypeError:
    return DTypeError("the pickle does not describe a dtype", fix="restore it from an undamaged copy")
