"""Random kernels made of index arithmetic, for the proofs: that an index is in range, and that lanes do not race."""

import collections
import random

import numpy as np
from lang import compare, reference, support

import rlxbuf as rb


def _term(rng, names, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(names)
    a, b = _term(rng, names, depth - 1), _term(rng, names, depth - 1)
    number, size = rng.choice("1223448"), rng.choice(["n", "m", "m", "(m + 1)", "2", "3", "4"])
    forms = [f"({a} + {b})", f"({a} * {size} + {b})", f"({a} * {size} + {b})", f"({a} + {number})", f"({a} - {number})"]
    forms += [f"({a} - {b})", f"({size} - 1 - {a})", f"({a} * {number})", f"({a} // {size})", f"({a} % {size})"]
    forms += [
        f"({a} >> 1)",
        f"({a} & {rng.choice('1367')})",
        f"({a} ^ {number})",
        f"({a} << 1)",
        f"abs({a} - {number})",
    ]
    forms += [f"min({a}, {size} - 1)", f"max({a}, 0)", f"({a} if {b} < {size} else 0)", f"({a} * {b})", f"({a} | 1)"]
    return rng.choice(forms[: rng.choice([5, 10, 99])] + [f"i32({a})", f"({a} * 2**62)"] * (rng.random() < 0.1))


def generate(seed):
    rng = random.Random(seed)
    lanes, over = (["i", "j"], "n, m") if rng.random() < 0.3 else (["i"], "n")
    at, rank = ", ".join(lanes), rng.choice([1, 1, 2])
    names, lines, indent = [*lanes * 3, *rng.choice([[], ["a"], [f"slot[{at}]"] * 4, [f"x[{at}]"], ["0"]])], [], 1
    if rng.random() < 0.5:
        lines.append(
            f"    for k in range({rng.choice(['m', '2', '3', '1, m', 'm - 1, -1, -1', 'i', '0, m, 2', 'a'])}):"
        )
        names, indent = [*names, "k", "k"], 2
    indices = [_term(rng, names, rng.randrange(3)) for _ in range(rank)]
    for number in range(rng.choice([1, 2, 2, 3])):
        if number:
            axis = rng.randrange(rank)
            nearby = [indices[axis], f"{indices[axis]} + 1", f"{indices[axis]} + {rng.choice('nm')}"]
            indices[axis] = rng.choice([*nearby, _term(rng, names, 2)])
        guards = [f"0 <= {index} < {size}" for index, size in zip(indices, "qp", strict=False)]
        guards = rng.choice([guards, guards, guards, [], [guard.replace("0 <= ", "") for guard in guards]])
        if rng.random() < 0.3:
            sign = rng.choice(["<", "<=", "==", "!=", ">", ">="])
            guards = [*guards, f"{_term(rng, names, 1)} {sign} {rng.choice(['0', '1', 'm', _term(rng, names, 1)])}"]
        place = f"y[{', '.join(f'{index} + 0 * i' if index[0].isdigit() else index for index in indices)}]"
        action = rng.choice([f"{place} = i + {number}", f"{place} = {place} * 3 + i", f"out[{at}] += {place}"])
        lines.append(f"{'    ' * indent}if {' and '.join(guards) or 'True'}: {action}")
    params = f"y: InOut[i64, {'q, p' if rank == 2 else 'q'}], out: InOut[i64, {over}], x: In[i64, {over}]"
    params += f", slot: Distinct[i64, {over}], sizes: In[u8, m, p], a: i64"
    return (
        "\n".join(["p = Dim('p')", f"@rl.program(over=({over},))", f"def k({at}, {params}):", *lines, ""]),
        rank,
        lanes,
    )


def _trial(rng, rank, lanes):
    dims = dict(zip("nmqp", map(int, rng.integers(1, [9, 6, 70, 12])), strict=True))
    shape = (dims["n"], dims["m"])[: len(lanes)]
    count = int(np.prod(shape))
    return dims, {
        "y": rng.integers(0, 9, (dims["q"], dims["p"])[:rank]),
        "out": np.zeros(shape, "i8"),
        "x": rng.integers(-1, 5, shape),
        "slot": np.maximum(rng.permutation(count + 3)[:count] - 3, -1).reshape(shape),
        "sizes": np.zeros((dims["m"], dims["p"]), "u1"),
        "a": np.int64(rng.integers(-2, 5)),
    }


def _race(source, dims, arguments):
    """Two lanes that meet in `y` when NumPy runs each alone, one of them writing; or None."""
    readers, writers = collections.defaultdict(set), collections.defaultdict(set)
    for lane in np.ndindex(*arguments["out"].shape):
        held = {name: reference.Array(x.copy()) if x.shape else x for name, x in arguments.items()}
        touch = lambda index, is_write, lane=lane: (writers if is_write else readers)[index].add(lane)  # noqa: E731
        held["y"] = reference.Array(arguments["y"].copy(), touch)
        reference.run(source, [lane], None, dims, held)
    return next(((index, both) for index in writers if len(both := writers[index] | readers[index]) > 1), None)


def check(seed, compiles=True):
    """Returns whether the kernel was accepted."""
    source, rank, lanes = generate(seed)
    try:
        program = support.load(source)["k"]
    except rb.ProgramError as error:
        assert "could race" in str(error), f"seed {seed}: {error}"
        return False
    rng = np.random.default_rng(seed)
    for _ in range(12):
        dims, arguments = _trial(rng, rank, lanes)
        assert _race(source, dims, arguments) is None, f"seed {seed}: a race was accepted with {dims}"
        if compiles:
            wanted = compare.outcome(lambda held: program.interpret(**held), arguments, np.copy)
            for at_end in False, True:
                got = compare.outcome(lambda held: program(**held), arguments, lambda x: compare.guarded(x, at_end))  # noqa: B023
                assert got == wanted, f"seed {seed}: compiled code differs with {dims}"
    return True
