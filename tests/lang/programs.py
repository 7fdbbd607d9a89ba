"""Random kernels. A `plain` one keeps to what means the same in CPython with NumPy, so `reference` can run it."""

import random
from dataclasses import dataclass

INTEGERS, FLOATS = ("i32", "u32", "i64", "u64"), ("f32", "f64")
NUMBERS = (*INTEGERS, *FLOATS)
STORED = ("bool", "i8", "u8", "i16", "u16", "f16", "bf16", *NUMBERS, "f32", "f32", "f32", "i32", "i32", "i64")
PROMOTED = {  # the pairs whose arithmetic has this type, in NumPy too
    "i64": [("i32", "i64"), ("u32", "i64"), ("i32", "u32")],
    "u64": [("u32", "u64")],
    "f64": [("f32", "f64"), ("i32", "f64"), ("i64", "f64")],
}
ELEMENTARY = ["sin", "cos", "tan", "exp", "log", "tanh", "atan", "asin", "acos", "log1p", "expm1", "sinh", "log2"]
ELEMENTARY += ["cbrt", "erf"]
RECORD = "rb.struct('P', x=f32, tag=u8, pos=(f64, 2), k=i32)"
FIELDS = {"x": "f32", "tag": "u8", "pos[0]": "f64", "pos[1]": "f64", "k": "i32"}


def loaded(kind):
    return kind if kind in (*NUMBERS, "bool") else "f32" if "f" in kind else "i32"


@dataclass
class Param:
    name: str
    role: str
    kind: str
    shape: tuple

    def __str__(self):
        kind = {"bool": "rl.bool"}.get(self.kind, self.kind)
        return (
            f"{self.name}: {kind if self.role == 'Scalar' else f'{self.role}[{kind}, ' + ', '.join(self.shape) + ']'}"
        )


class Generator:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.is_plain, self.risk = seed % 2 == 0, rng.choice([0, 0, 0, 0.03, 0.15])
        self.lane, self.over = ("i, j", ("n", "c")) if rng.random() < 0.2 else ("i", ("n",))
        self.width = rng.choice(["m", "m", "3", "4", "8", "19", "70"])
        self.kinds = rng.choice([STORED, STORED, ("f32", "i32", "bool", "f32", "u8"), ("f32",), ("f64", "i64")])
        self.params, self.helpers, self.functions, self.lines = {}, [], [], []
        self.variables, self.count, self.loops, self.has_stream, self.in_helper = {}, 0, 0, False, False
        for _ in range(rng.choice([0, 0, 1, 2])):
            self.helper()
        self.variables = dict.fromkeys(self.lane.split(", "), "i64")
        self.block(1, rng.randint(1, 8), 3)
        if self.chance(0.2):
            self.shared_loop()
            self.block(1, rng.randint(0, 2), 2)
        for name in [name for name in self.variables if name[0] == "v"][-4:]:
            self.lines.append(f"    {self.param('y', 'InOut', self.variables[name], self.over)}[{self.lane}] = {name}")
        self.param("y", "InOut", "f32", self.over)
        self.mask = self.param("x", "In", "bool", self.over) if rng.random() < 0.1 else None

    @property
    def source(self):
        listed = ", ".join([self.lane, *map(str, self.params.values())])
        head = f"@rl.program(over=({', '.join(self.over)},), where={self.mask!r})\ndef k({listed}):"
        outside = [f"c, P = Dim('c'), {RECORD}", "TABLE, GRID = (3, -1, 4, 1, -5), ((0.5, -2.0), (1.25, 8.0))"]
        return "\n".join([*outside, *self.helpers, head, *self.lines, ""])

    def chance(self, share):
        return self.rng.random() < share

    def fresh(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def param(self, letter, role, kind, shape):
        name = f"{letter}_{kind}"
        return self.params.setdefault(name, Param(name, role, kind, shape)).name

    def stored_type(self, kind):
        return self.rng.choice([each for each in self.kinds if loaded(each) == kind] or [kind])

    def any_type(self, among=NUMBERS):
        return self.rng.choice(
            [kind for kind in map(loaded, self.kinds) if kind in among] * 3 + list(among[:1]) or among
        )

    # Expressions

    def literal(self, kind):
        if kind in FLOATS:
            return self.rng.choice(["0.5", "2", "0.1", "3.25", "(-1.5)", "1e-3", "7", "0.0", "100.0"])
        return self.rng.choice(["0", "1", "2", "3", "7", "100", "255", "65537", *["(-1)", "(-9)"] * (kind[0] == "i")])

    def index(self, size, depth):
        """It is in range, unless the program takes risks."""
        value = self.expression(self.rng.choice(["i32", "i64"]), depth)
        if self.chance(self.risk):
            return self.rng.choice([value, f"{value} % ({size} + 1)", f"min({value}, {size} - 1)"])
        return self.rng.choice([f"{value} % {size}", f"max(min({value}, {size} - 1), 0)", "0"])

    def own_element(self, kind, depth):
        lane, over = self.lane, self.over
        form = self.rng.randrange(7)
        if form < 3:
            return f"{self.param('y', 'InOut', kind, over)}[{lane}]"
        if form < 5:
            plane = self.rng.choice(["0", "1", self.index("2", depth)])
            return f"{self.param('z', 'InOut', kind, ('2', *over))}[{plane}, {lane}]"
        if form == 5 and (names := [name for name, stored in FIELDS.items() if stored == kind]):
            return f"{self.param('p', 'InOut', 'P', over)}[{lane}].{self.rng.choice(names)}"
        return f"{self.param('r', 'InOut', kind, (*over, self.width))}[{lane}, {self.index(self.width, depth)}]"

    def leaf(self, kind, depth):
        rng, stored = self.rng, self.stored_type(kind)
        names = [name for name, own in self.variables.items() if own == kind]
        if names and (self.in_helper or self.chance(0.55)):
            return rng.choice(names)
        if self.in_helper:
            name = rng.choice(list(self.variables))
            return f"({name} > 1)" if kind == "bool" else f"rl.cast({name}, {kind}, 'saturate')"
        form, lane = rng.randrange(10 if depth > 0 else 5), self.lane
        if form < 3:
            return f"{self.param('x', 'In', stored, self.over)}[{lane}]"
        if form == 3:
            return f"{self.param('s', 'In', stored, ('3', *self.over))}[{rng.randrange(3)}, {lane}]"
        if form == 4:
            return self.param("a", "Scalar", stored, ())
        if form == 5:
            return f"{self.param('t', 'In', stored, ('q',))}[{self.index('q', depth - 1)}]"
        if form == 6:
            name = self.param("w", "In", stored, (*self.over, self.width))
            return f"{name}[{lane}, {self.index(self.width, depth - 1)}]"
        if form == 7 and len(self.over) == 1:
            name, shift = self.param("x", "In", stored, self.over), rng.choice([1, 2, 17])
            safe = [f"{name}[(i + {shift}) % n]", f"({name}[i - {shift}] if i >= {shift} else {name}[i])"]
            return f"{name}[i + {shift}]" if self.chance(self.risk) else rng.choice([*safe, f"{name}[n - 1 - i]"])
        return self.own_element(stored, depth - 1)

    def test(self, depth):
        rng, form = self.rng, self.rng.randrange(10)
        if depth <= 0 or form == 0:
            return self.leaf("bool", depth)
        if form < 3:
            return f"({self.test(depth - 1)} {rng.choice(['and', 'or', '&', '|', '^'])} {self.test(depth - 1)})"
        if form == 3:
            return f"(not {self.test(depth - 1)})"
        if form == 4 and not self.in_helper:
            kind = self.any_type()
            return f"rl.{rng.choice(['any', 'all'])}({self.row(kind, depth - 1)} > {self.literal(kind)})"
        kind = self.any_type()
        other = kind if kind in FLOATS and self.is_plain else self.any_type(INTEGERS if self.is_plain else NUMBERS)
        right = self.literal(kind) if self.chance(0.5) else self.expression(other, depth - 1)
        chain = f"{self.literal(kind)} <= " if form == 5 else ""
        return f"({chain}{self.expression(kind, depth - 1)} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {right})"

    def operands(self, kind, depth):
        a, b = self.rng.choice([(kind, kind)] * 5 + PROMOTED.get(kind, []) * (self.kinds is STORED))
        if not self.is_plain and kind == "f32" and self.chance(0.15):
            b = self.any_type(INTEGERS)
        left = self.expression(a, depth)
        right = self.literal(kind) if a == kind and self.chance(0.3) else self.expression(b, depth)
        return (left, right) if self.chance(0.7) else (right, left)

    def expression(self, kind, depth):
        if kind == "bool":
            return self.test(depth)
        rng, form, deeper = self.rng, self.rng.randrange(20), depth - 1
        if depth <= 0 or form < 3:
            return self.leaf(kind, depth)
        if form < 9:
            a, b = self.operands(kind, deeper)
            return f"({a} {rng.choice('+-*' + ('/' if kind in FLOATS else '&|^'))} {b})"
        same = self.expression(kind, deeper)
        if form == 9:
            other = self.literal(kind) if self.chance(0.4) else self.expression(kind, deeper)
            return f"{rng.choice(['min', 'max'])}({same}, {other})"
        if form == 10:
            test, other = self.test(deeper), self.expression(kind, deeper)
            return rng.choice([f"({same} if {test} else {other})", f"rl.where({test}, {same}, {other})"])
        if form == 11:
            return rng.choice(
                [f"(-{same})", f"abs({same})", f"({same} * {self.test(deeper)})", f"rl.clip({same}, 1, 50)"]
            )
        if form < 14:
            return self.conversion(kind, deeper)
        if form == 14 and (fitting := [each for each in self.functions if each[1] == kind]):
            name, _, kinds = rng.choice(fitting)
            return f"{name}({', '.join(self.expression(each, deeper) for each in kinds)})"
        if form == 15 and not self.in_helper:
            how = rng.choice(["max", "min", *["sum"] * 3 * (kind not in ("i32", "u32")), *["argmax"] * (kind == "i64")])
            return f"rl.{how}({self.row(self.any_type() if how == 'argmax' else kind, deeper)})"
        return self.of_floats(kind, same, deeper) if kind in FLOATS else self.of_integers(kind, same, deeper)

    def conversion(self, kind, depth):
        source = self.any_type()
        value = self.expression(source, depth)
        if self.chance(self.risk):
            return f"{kind}(int({value}))" if source in FLOATS and kind in INTEGERS else f"{kind}({value})"
        if source in FLOATS and kind in INTEGERS and self.chance(0.6):
            how = self.rng.choice(["int", "round", "math.floor", "math.ceil"])
            return f"{kind}({how}(rl.clip(rl.where({value} < 9e9, {value}, 1), 0, 1000)))"
        is_wrapped = source in INTEGERS and kind in INTEGERS and self.chance(0.5)
        return f"rl.cast({value}, {self.stored_type(kind)}, {'unchecked' if is_wrapped else 'saturate'!r})"

    def of_integers(self, kind, same, depth):
        rng, other = self.rng, self.expression(kind, depth)
        divisor = other if self.chance(self.risk) else rng.choice([f"({other} | 1)", "3", "8", "7", "10"])
        count = other if self.chance(self.risk) and not self.is_plain else rng.choice([f"({other} & 127)", "3", "31"])
        table = f"{kind}(abs(TABLE[{self.index('5', depth)}]))"
        forms = [f"({same} // {divisor})", f"({same} % {divisor})", f"({same} << {count})", f"({same} >> {count})"]
        forms += [f"(~{same})", table, f"({same} ** 2)"]
        if not self.is_plain and not self.in_helper and self.has_stream:
            forms += [f"{kind}(rng.integers(2, 90))", f"{kind}(rng.categorical({self.row('f32', 0)} * 0 + 1))"]
        return rng.choice(forms)

    def of_floats(self, kind, same, depth):
        rng = self.rng
        forms = [f"{kind}(math.sqrt(abs({same})))", f"({same} % 2.5)", f"({same} // 0.75)"]
        forms += [f"({same} + GRID[{self.index('2', depth)}][1])"]
        if not self.is_plain:
            other, whole = self.expression(kind, depth), self.expression("i32", depth)
            forms += [f"rl.fma({same}, {other}, 0.3)", f"({same} + {whole} * 0.5)", f"({same} - {whole} / 7)"]
            forms += [f"({same} % {other})", f"({same} ** 2)", f"math.copysign({same}, {whole} - 0.5)"]
        if not self.is_plain and kind == "f32":
            forms += [f"math.{rng.choice(ELEMENTARY[: rng.choice([2, 6, 99])])}({same})"] * 6
            forms += [f"math.atan2({same}, 0.7)", f"(abs({same}) ** 1.7)"]
            forms += ["rng.uniform(-1, 2)", "rng.normal()"] * 3 * (self.has_stream and not self.in_helper)
        return rng.choice(forms)

    def row(self, kind, depth):
        rng, form = self.rng, self.rng.randrange(8)
        if depth > 0 and form < 4:
            other = self.row(kind, depth - 1) if form < 2 else self.expression(kind, depth - 1)
            return f"({self.row(kind, depth - 1)} {rng.choice('+-*')} {other})"
        if depth > 0 and form == 4:
            a, b = self.row(kind, depth - 1), self.row(kind, depth - 1)
            return rng.choice([f"rl.where({a} > 1, {a}, {b})", f"abs({a})", f"max({a}, {b})", f"{a}[::-1]"])
        stored = self.stored_type(kind)
        if form == 5:
            return self.param("b", "In", stored, (self.width,))
        if form == 7 and self.chance(0.5):
            return f"{self.param('u', 'In', stored, (self.width, *self.over))}[:, {self.lane}]"
        letter, role = ("r", "InOut") if form == 6 and self.width != "m" else ("w", "In")
        return f"{self.param(letter, role, stored, (*self.over, self.width))}[{self.lane}]"

    def to_store(self, stored, value):
        is_narrow = stored != loaded(stored)
        return f"rl.cast({value}, {stored}, 'saturate')" if is_narrow and not self.chance(self.risk) else value

    # Statements

    def block(self, indent, count, depth):
        for _ in range(count):
            self.statement(indent, depth)

    def inner(self, indent, depth, **more):
        outer, self.variables = self.variables, {**self.variables, **more}
        self.block(indent + 1, self.rng.randint(1, 3), depth - 1)
        self.variables = outer

    def statement(self, indent, depth):
        rng, form = self.rng, self.rng.randrange(24)

        def line(text):
            self.lines.append("    " * indent + text)

        own = [name for name in self.variables if name[0] == "v"]
        if form < 4 or (form < 8 and not own):
            kind, name = self.any_type((*NUMBERS, "bool")), self.fresh("v")
            line(f"{name} = {self.expression(kind, 3)}")
            self.variables[name] = kind
        elif form < 8:
            kind = self.variables[name := rng.choice(own)]
            line(f"{name} {rng.choice(['=', '=', '+=', '*=']) if kind != 'bool' else '='} {self.expression(kind, 2)}")
        elif form < 11 and depth:
            line(f"if {self.test(2)}:")
            self.inner(indent, depth)
            for word in rng.choice([[], [], ["else:"], [f"elif {self.test(1)}:", "else:"]]):
                line(word)
                self.inner(indent, depth)
        elif form < 13 and depth and self.loops < 2:
            self.loop(indent, depth, line)
        elif form == 13:
            result = f" {self.expression(self.result, 1)}" if self.in_helper else ""
            jump = rng.choice(["break", "continue"] * 2 * bool(self.loops) + [f"return{result}"])
            line(f"if {self.test(1)} and {self.test(1)}: {jump}")
        elif form == 14 and self.chance(self.risk * 5):
            line(f'assert {self.test(1)} or {self.test(1)} or {self.test(1)}, f"saw {{{self.expression("i32", 1)}}}"')
        elif self.in_helper:
            line("pass")
        elif form == 15 and not self.is_plain and indent == 1:
            line(f"rng = rl.Random({self.expression('u64', 0)}, i, {self.expression('i32', 1)})")
            self.has_stream = True
        elif form < 18:
            self.shared_statement(line)
        elif form < 20:
            self.row_statement(line)
        else:
            stored = rng.choice(self.kinds)
            target, value = self.own_element(stored, 1), self.to_store(stored, self.expression(loaded(stored), 3))
            line(f"{target} {rng.choice(['=', '=', '+=']) if stored in NUMBERS else '='} {value}")

    def loop(self, indent, depth, line):
        rng, name = self.rng, self.fresh("k")
        self.loops += 1
        if self.chance(0.35):
            line(f"{name} = {self.expression('i32', 1)} & 7")
            line(f"while {name} > 0{f' and {self.test(1)}' if self.chance(0.3) else ''}:")
            line(f"    {name} -= 1")
            self.inner(indent, depth, **{name: "i32"})
        else:
            bounds = [
                "3",
                "1, 5",
                "4, -2, -2",
                f"{self.expression('i64', 1)} & 3",
                f"{self.expression('i32', 1)} % 5, 4",
            ]
            is_row = not self.in_helper and self.loops == 1 and self.chance(0.4)
            line(f"for {name}_ in range({self.width if is_row else rng.choice(bounds)}):")
            line(f"    {name} = i64({name}_)")
            more = {name: "i64"}
            if is_row:
                stored, element = rng.choice(self.kinds), self.fresh("e")
                source = self.param("w", "In", stored, (*self.over, self.width))
                line(f"    {element} = {source}[{self.lane}, {name}_]")
                more[element] = loaded(stored)
                target = self.param("r", "InOut", stored, (*self.over, self.width))
                line(f"    {target}[{self.lane}, {name}_] = {element}")
            self.inner(indent, depth, **more)
        self.loops -= 1

    def shared_loop(self):
        """It walks down a buffer whose lanes come last."""
        stored, name = self.rng.choice(self.kinds), self.fresh("e")
        element = f"{self.param('c', 'InOut', stored, (self.width, *self.over))}[t, {self.lane}]"
        self.lines += [f"    for t in range({self.width}):", f"        {name} = {element}"]
        self.inner(1, 2, **{name: loaded(stored)})
        self.lines.append(f"        {element} = {self.to_store(stored, self.expression(loaded(stored), 1))}")

    def row_statement(self, line):
        rng, stored = self.rng, self.rng.choice([kind for kind in self.kinds if kind != "bool"])
        kind, name = loaded(stored), self.param("r", "InOut", stored, (*self.over, self.width))
        form, target = rng.randrange(8), f"{name}[{self.lane}"
        if form == 6:
            grid = f"{self.param('g', 'InOut', stored, (*self.over, '3', self.width))}[{self.lane}"
            value, result = self.to_store(stored, self.row(kind, 1)), self.fresh("v")
            line(
                rng.choice([f"{grid}] = {value}", f"{grid}] = 3", f"{grid}, 1:] = {grid}, :-1]", f"{grid}, :, 1:] = 5"])
            )
            line(f"{result} = rl.{rng.choice(['min', 'max'])}({grid}{rng.choice(['', ', :, 1:'])}] + 0)")
            self.variables[result] = kind
        elif form == 7:
            source = self.param("w", "In", stored, (*self.over, self.width))
            line(f"for each in range({rng.choice(['', '1, '])}{self.width}):")
            line(f"    if {source}[{self.lane}, each] > 1 or {self.test(0)}:")
            value = f"{source}[{self.lane}, each] + {self.expression(kind, 1)}"
            line(f"        {target}, each] = {self.to_store(stored, value)}")
        elif form < 3:
            line(f"{target}] = {self.to_store(stored, self.row(kind, 2) if form else self.expression(kind, 1))}")
        elif form == 3:
            line(rng.choice([f"{target}, 1:] = {target}, :-1]", f"{target}, :-2] = {target}, 2:]"]))
        elif form == 4:
            line(f"{target}, {self.index('3', 1)}:{rng.choice(['', '2', '-1'])}] = {self.literal('u32')} & 63")
        else:
            local, result = self.fresh("l"), self.fresh("v")
            line(f"{local} = rl.zeros(5, {kind})")
            for _ in range(2):
                line(f"{local}[{self.index('5', 1)}] += {self.expression(kind, 1)}")
            line(f"{result} = {rng.choice([f'{local}[' + self.index('5', 1) + ']', f'rl.max({local})'])}")
            self.variables[result] = kind

    def shared_statement(self, line):
        rng, form, kind = self.rng, self.rng.randrange(6), self.any_type()
        place = rng.choice(["0", self.index("q", 1)])
        if form == 0:
            slot = f"{self.param('slot', 'Distinct', 'i32', self.over)}[{self.lane}]"
            cell = f"{self.param('d', 'InOut', kind, ('2 * ' + ' * '.join(self.over),))}[{slot}]"
            line(f"if {slot} >= 0: {cell} = {self.expression(kind, 1)}")
        elif form == 1:
            how = rng.choice(["min", "max"])
            cell = f"{self.param(how, 'InOut', kind, ('q',))}[at]"
            line(f"at = {place}")
            line(f"{cell} = {how}({cell}, {self.expression(kind, 1)} + 0{'.0' * (kind in FLOATS)})")
        elif kind in INTEGERS:
            letter, sign = rng.choice([("sum", "+="), ("sum", "-="), ("or", "|="), ("and", "&=")])
            line(f"{self.param(letter, 'InOut', kind, ('q',))}[{place}] {sign} {self.expression(kind, 1)}")
        elif self.is_plain:  # whole numbers, which add up the same in any order
            line(f"{self.param('count', 'InOut', kind, ('2',))}[{rng.randrange(2)}] += {self.test(1)}")
        elif form == 2:
            line(f"{self.param('rows', 'InOut', kind, (self.width,))}[:] += {self.row(kind, 1)}")
        else:
            line(f"{self.param('total', 'InOut', kind, ('2',))}[{rng.randrange(2)}] += {self.expression(kind, 1)}")

    def helper(self):
        name, kinds = self.fresh("helper"), [self.any_type() for _ in range(self.rng.randint(1, 3))]
        self.in_helper, self.result = True, self.any_type()
        self.variables = {self.fresh("v"): kind for kind in kinds}
        self.lines = [f"def {name}({', '.join(self.variables)}):"]
        self.block(1, self.rng.randint(1, 3), 2)
        self.helpers += [*self.lines, f"    return {self.expression(self.result, 2)}"]
        self.functions.append((name, self.result, kinds))
        self.in_helper, self.lines = False, []
