"""Works out the sizes that are expressions of dimensions, and checks them against the arguments."""

from __future__ import annotations

from rlxbuf.dtypes._sizes import AnySize, Size, names_in, solve, substitute
from rlxbuf.errors import ProgramError, ShapeError, _about


def settled(
    names: tuple[str, ...],
    derived: tuple[tuple[Size, str], ...],
    largest: int,
    call: str,
    is_final: bool,
    given: tuple[int, ...],
) -> tuple[int, ...]:
    """``given`` has a size for each name and then for each expression, or -1. Returns the same, with more known.

    Each expression comes with the words that say where it stands.
    """
    known: dict[str, AnySize] = {name: size for name, size in zip(names, given, strict=False) if size >= 0}
    pairs = list(zip(derived, given[len(names) :], strict=True))
    try:
        while found := next(
            filter(None, (solve(substitute(size, known), n) for (size, _), n in pairs if n >= 0)), None
        ):
            known[found[0]] = max(found[1], 0)
        wanted = [substitute(size, known) for size, _ in derived]
    except ShapeError as error:
        raise _about(call, error) from None
    for name, size in known.items():
        if isinstance(size, int) and size > largest:
            raise ShapeError(f"{call}: the dimension {name} is {size}", fix=f"keep it at {largest} or less")
    for ((size, place), seen), value in zip(pairs, wanted, strict=True):
        if not isinstance(value, int):
            if is_final:
                name = next(names_in(value))
                raise ProgramError(
                    f"{call}: no argument tells the size of the dimension {name!r}",
                    fix=f"give some input {name} itself as a size; or in a dispatch, pass "
                    f"DispatchConfig(dims={{{name!r}: ...}})",
                )
        elif value < 0 or 0 <= seen != value:
            values = ", ".join(f"{name}={known[name]}" for name in dict.fromkeys(names_in(size)))
            raise ShapeError(
                f"{call}: {place} must have the size {size}, which is {value} with {values}"
                + (f", but has {seen}" if seen >= 0 else ""),
                fix="pass that shape" if value >= 0 else "use dimensions that make it 0 or more",
            )
    sizes = [known.get(name, -1) for name in names] + [
        value if isinstance(value, int) else n for (_, n), value in zip(pairs, wanted, strict=True)
    ]
    return tuple(size if isinstance(size, int) else -1 for size in sizes)
