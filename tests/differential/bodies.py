"""Seeded random C bodies whose results C defines: each index writes only its own row, and nothing is undefined."""

import random
from dataclasses import dataclass, field

import numpy as np

TYPES = {"bool": "?", "f32": "f4", "f64": "f8"} | {f"{s}{8 * n}": f"{s}{n}" for s in "iu" for n in (1, 2, 4, 8)}
FLOATS = ("f32", "f64")
INTEGERS = tuple(name for name in TYPES if name[0] in "iu")
# A vectoriser gives up at the first construct that it dislikes, so each body draws only a few of these.
FEATURES = (
    "branches", "choices", "run-time indices", "loops", "run-time loops", "local arrays", "records", "casts",
    "roundings", "division", "shifts", "returns", "gathers", "prelude", "helpers", "pointers", "where",
)  # fmt: skip
HEADER = """
RLX_FN f32 blend(f32 a, f32 b, f32 t) { return t > 0.5f ? a + t * (b - a) : a; }
RLX_FN void swap(f32 *a, f32 *b) { f32 kept = *a; *a = *b; *b = kept; }
"""


@dataclass
class Array:
    """A buffer parameter. Each index owns ``width`` values: a row, a column of [width, n], or a record's fields."""

    name: str
    role: str
    layout: str  # "flat", "rows", "columns", "wide" (rows of the named dimension m) or "records"
    width: int
    types: list[str]  # of each of the `width` values

    @property
    def shape(self):
        return {"rows": ("n", self.width), "columns": (self.width, "n"), "wide": ("n", "m")}.get(self.layout, ("n",))

    @property
    def dtype(self):
        if self.layout != "records":
            return np.dtype(TYPES[self.types[0]])
        return np.dtype([(f"f{k}", TYPES[kind]) for k, kind in enumerate(self.types)], align=True)

    def at(self, k, index="i"):
        return {
            "flat": f"{self.name}[{index}]",
            "rows": f"{self.name}[{self.width} * {index} + {k}]",
            "columns": f"{self.name}[{k} * n + {index}]",
            "wide": f"{self.name}[{index} * m + {k}]",
            "records": f"{self.name}[{index}].f{k}",
        }[self.layout]


@dataclass
class Case:
    """The scalars are ``axis``, an i32 that is 0 or 1, and ``scale``, an f32."""

    seed: int
    arrays: list[Array]
    body: str
    header: str = ""
    where: str | None = None
    wide: int = 2  # the size of m


@dataclass
class _Scope:
    variables: list[tuple[str, str]] = field(default_factory=list)
    arrays: list[tuple[str, str, int]] = field(default_factory=list)  # name, type, length
    counters: list[tuple[str, int]] = field(default_factory=list)  # name, the bound that it stays under

    def inner(self):
        return _Scope(list(self.variables), list(self.arrays), list(self.counters))


class _Writer:
    def __init__(self, seed):
        self.seed, self.rng, self.names = seed, random.Random(seed), 0
        rng = self.rng
        self.features = set(rng.sample(FEATURES, rng.choice([1, 2, 2, 3, 3, 4, 6])))
        self.features |= {name for name in ("branches", "choices", "roundings") if rng.random() < 0.25}
        self.size = rng.choice([1, 1, 1, 2, 2, 3])  # short bodies are vectorised most often
        self.palette = rng.choice([
            ["f32"], ["f32"], ["f32"], ["f64"], ["f64"], ["i32"], ["f32", "f64"], ["f32", "i32"],
            ["f32", "f32", "bool"], rng.sample(INTEGERS, 2), [rng.choice(INTEGERS)],
            ["f32", *rng.sample(list(TYPES), 2)],
        ])  # fmt: skip
        self.wide = rng.choice([2, 3, 5, 16, 19, 70])
        width = rng.choice([2, 2, 2, 3, 4, 4, 5, 8])
        layouts = list(
            rng.choice([["rows"], ["rows"], ["rows", "flat"], ["rows", "flat", "columns"], ["flat", "columns"]])
        )
        layouts += ["records"] * 2 * self.has("records") + ["wide"] * 2 * self.has("run-time loops")
        self.is_regular = rng.random() < 0.3  # rows of one width, whose values are all treated alike
        if self.is_regular:
            self.size, layouts = min(self.size, 2), ["rows"]
            self.features &= {"casts", "division", "shifts", "prelude", "where"}
            self.features |= set(rng.sample(["choices", "branches", "roundings"], rng.choice([1, 1, 2])))
        roles = [rng.choice(["InOut", "Out"]), "In", *rng.choices(["In", "InOut", "Out"], k=rng.randrange(4))]
        self.arrays = [self.declare(f"a{k}", role, rng.choice(layouts), width) for k, role in enumerate(roles)]
        if self.has("where"):
            self.arrays.append(Array("mask", rng.choice(["In", "InOut"]), "flat", 1, [rng.choice(list(TYPES))]))

    def has(self, feature):
        return feature in self.features

    def chance(self, feature, probability):
        return self.has(feature) and self.rng.random() < probability

    def declare(self, name, role, layout, usual_width):
        width = usual_width if self.is_regular or self.rng.random() < 0.8 else self.rng.choice([2, 3, 4, 6])
        width = {"flat": 1, "wide": self.wide}.get(layout, width)
        if layout == "records":
            return Array(name, role, layout, width, self.rng.choices(self.palette, k=width))
        return Array(name, role, layout, width, [self.rng.choice(self.palette)] * width)

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def position(self, length, scope):
        """An index under ``length``."""
        rng = self.rng
        counters = [name for name, bound in scope.counters if bound <= length]
        if counters and self.is_regular:
            return counters[-1]
        if counters and rng.random() < 0.9:
            return rng.choice([counters[-1]] * 4 + [rng.choice(counters), f"({length - 1} - {counters[-1]})"])
        if length > 1 and self.chance("run-time indices", 0.35):
            return rng.choice(["axis", "(1 - axis)", f"(axis + {length - 2})", f"({self.condition(_Scope(), 0)})"])
        return rng.randrange(length)

    def element(self, array, scope, index="i"):
        if array.layout == "records":
            k = self.rng.randrange(array.width)
            return array.at(k, index), array.types[k]
        return array.at(self.position(array.width, scope), index), array.types[0]

    def leaf(self, scope):
        """A value, and its type."""
        rng, roll = self.rng, self.rng.random()
        if roll < 0.25 and scope.variables:
            return rng.choice(scope.variables)
        if roll < 0.45 and scope.arrays:
            name, kind, length = rng.choice(scope.arrays)
            return f"{name}[{self.position(length, scope)}]", kind
        if roll > 0.85:
            return self.constant()
        array = rng.choice([array for array in self.arrays if array.role != "Out"])
        if len(self.arrays) < 8 and rng.random() < 0.3:  # where no other statement reads it, a load stays conditional
            like = self.arrays[0]
            self.arrays.append(array := Array(f"a{len(self.arrays)}", "In", like.layout, like.width, like.types))
        if array.role == "In" and self.chance("gathers", 0.4):
            other = ["(n - 1 - i)", "0", "(i / 2)", "(i + 1 < n ? i + 1 : 0)", "(i ? i - 1 : 0)", "(i * 7 % n)"]
            return self.element(array, scope, rng.choice(other))
        return self.element(array, scope)

    def constant(self):
        rng, kind = self.rng, self.rng.choice(self.palette)
        if kind in FLOATS:
            text = rng.choice(["0.0", "1.0", "0.1", "-0.0", "2.0", "-1.5", "0.333"]) + "f" * (kind == "f32")
            return rng.choice([(f"({text})", kind)] * 3 + [("scale", "f32")])
        return rng.choice(["0", "1", "2", "3", "7", "100", "255", "(-1)", "axis", "(i32)i"]), "i32"

    def convert(self, value, target):
        """Text that C converts to ``target`` with a defined result."""
        text, kind = value
        if kind in FLOATS and target in INTEGERS:
            return f"fmin(fmax({text}, {0 if target[0] == 'u' else -100}), 100)"
        return text

    def condition(self, scope, depth):
        rng = self.rng
        flags = [name for name, kind in scope.variables if kind == "bool"]
        if flags and rng.random() < (0.85 if self.is_regular else 0.5):
            return rng.choice(flags)
        if depth and rng.random() < 0.25:
            join = rng.choice(["&&", "||", "&", "|"])
            return f"({self.condition(scope, depth - 1)}) {join} ({self.condition(scope, depth - 1)})"
        plain = _Scope(scope.variables, counters=scope.counters[: rng.randrange(3)])
        text, kind = self.value(scope, depth) if depth else self.leaf(plain)
        if kind == "bool":
            return rng.choice([f"{text} != 0", f"!{text}"])
        other = self.leaf(plain)[0] if rng.random() < 0.4 else "0" if kind[0] != "u" else "50"
        return f"{text} {rng.choice(['<', '>', '<', '>', '<=', '>=', '==', '!='])} {other}"

    def value(self, scope, depth):
        """An expression and its type. Any integer type will do for an integer result: only floats need care."""
        rng = self.rng
        if not depth or rng.random() < 0.15:
            return self.leaf(scope)
        (a, a_kind), (b, b_kind) = self.value(scope, depth - 1), self.value(scope, depth - 1)
        kind = max(a_kind, b_kind, key=lambda kind: FLOATS.index(kind) if kind in FLOATS else -1)
        kind = "i32" if kind == "bool" else kind
        forms = [(f"({a} {operator} {b})", kind) for operator in "++-*"]
        forms.append(rng.choice([(f"{rng.choice(['min', 'max'])}({a}, {b})", kind), (f"(-{a} + abs({b}))", kind)]))
        if kind in FLOATS and rng.random() < 0.3:  # a zero's sign depends on how these are written
            other = rng.choice([a, f"fabs({a})", f"({kind})({self.condition(scope, 0)})"])
            forms.append((rng.choice(["(0.0 - {})", "(-{} + 0.0)", "({} - 0.0)", "({} * 0.0)"]).format(other), "f64"))
        if self.has("choices"):
            forms += [(f"({self.condition(scope, depth - 1)} ? {a} : {b})", kind)] * 4
            forms += [(f"({self.condition(scope, 0)} ? 0 : {a})", a_kind if a_kind in FLOATS else "i32")] * 2
        if self.has("casts"):
            target = rng.choice([*self.palette, *self.palette, *FLOATS, rng.choice(list(TYPES))])
            forms += [(f"({target}){self.convert((a, a_kind), target)}", target)] * 3
        if self.has("roundings"):
            name = rng.choice(["floor", "ceil", "trunc", "rint", "round", "sqrt", "fabs"])
            forms += [(f"(f32){a}", "f32")] * 3 + [(f"{name}({a})", "f32" if a_kind == "f32" else "f64")]
            forms += [(f"fma({a}, {b}, scale)", "f64" if kind == "f64" else "f32")]
        if self.has("division") and kind in FLOATS:
            forms += [(f"({a} / {b})", kind)] * 2
        if kind not in FLOATS:
            forms.append((f"({a} {rng.choice('&|^')} {b})", kind))
            if self.has("division"):
                forms += [(f"({a} {rng.choice('/%')} {rng.choice(['2', '3', '7', '16', f'(({b} & 7) + 1)'])})", kind)]
            if self.has("shifts"):
                count = rng.choice(["1", "3", "7", "9", f"({b} & 15)"])
                forms += [(f"({a} >> {count})", kind), (f"((u32){a} << {count})", "u32")]
        if self.has("prelude"):
            name = rng.choice(["rlx_sin", "rlx_cos", "rlx_exp", "rlx_log", "rlx_tanh"])
            narrow = rng.choice(["f16", "bf16", "f8e4m3"])
            forms += [(f"{name}({a})", "f32"), (f"{narrow}_to_f32(f32_to_{narrow}({a}))", "f32")]
        if self.has("helpers"):
            forms.append((f"blend({a}, {b}, {self.leaf(scope)[0]})", "f32"))
        return rng.choice(forms)

    def assign(self, target, scope):
        place, kind = target
        value = self.value(scope, self.rng.choice([0, *range(1, self.size + 1), self.size]))
        may_update = kind != "bool" and (kind in FLOATS or value[1] not in FLOATS)
        operator = self.rng.choice(["=", "=", "=", "+=", "-=", "*="]) if may_update else "="
        return f"{place} {operator} {self.convert(value, kind)};"

    def written(self):
        return self.rng.choice([self.arrays[0], *(array for array in self.arrays if array.role != "In")])

    def target(self, scope):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.25 and scope.variables:
            return rng.choice(scope.variables)
        if roll < 0.45 and scope.arrays:
            name, kind, length = rng.choice(scope.arrays)
            return f"{name}[{self.position(length, scope)}]", kind
        return self.element(self.written(), scope)

    def whole_row(self, scope):
        """One statement for each value of a row, alike or not: the shape that vectorisers group."""
        array = self.written()
        if array.layout == "wide" or array.width == 1:
            return self.assign(self.element(array, scope), scope)
        order = list(range(array.width))
        if self.rng.random() < 0.3 and not self.is_regular:
            self.rng.shuffle(order)
        if array.layout == "records" or (self.rng.random() < 0.3 and not self.is_regular):
            return " ".join(self.assign((array.at(k), array.types[k]), scope) for k in order)
        inner = scope.inner()
        inner.counters.append(("@", array.width))
        statement = self.assign((array.at("@"), array.types[0]), inner)
        if self.chance("branches", 0.4):
            other = f" else {self.assign((array.at('@'), array.types[0]), inner)}" * (self.rng.random() < 0.6)
            statement = f"if ({self.condition(self.rng.choice([scope, inner]), 0)}) {statement}{other}"
        return " ".join(statement.replace("@", str(k)) for k in order)

    def loop(self, scope, depth):
        rng, inner, k = self.rng, scope.inner(), self.fresh()
        bound = rng.choice([array.width for array in self.arrays if array.layout != "wide"] + [2])
        head = f"for (int {k} = 0; {k} < {bound}; {k}++)"
        if self.chance("run-time loops", 0.7):
            is_wide = any(array.layout == "wide" for array in self.arrays) and rng.random() < 0.7
            limit, bound = ("m", self.wide) if is_wide else (f"1 + ({self.condition(scope, 0)})", 2)
            head = f"for (i64 {k} = 0; {k} < {limit}; {k}++)"
        inner.counters.append((k, bound))
        return f"{head} {{ {self.block(inner, depth - 1)} }}"

    def local_array(self, scope):
        name, kind, length = self.fresh(), self.rng.choice(self.palette), self.rng.choice([2, 2, 3, 4])
        values = [self.convert(self.value(scope, self.size - 1), kind) for _ in range(length)]
        text = f"{kind} {name}[{length}] = {{{', '.join(values)}}};"
        if length == 2 and self.rng.random() < 0.5:  # no store has a constant index
            first = f"{name}_first"
            text = f"int {first} = {self.condition(scope, 0)}; {kind} {name}[2]; "
            text += f"{name}[{first}] = {values[0]}; {name}[1 - {first}] = {values[1]};"
        scope.arrays.append((name, kind, length))
        return text

    def statement(self, scope, depth):
        rng = self.rng
        if depth and self.chance("branches", 0.35):
            text = f"if ({self.condition(scope, self.size // 2)}) {{ {self.block(scope.inner(), depth - 1)} }}"
            return text + (f" else {{ {self.block(scope.inner(), depth - 1)} }}" if rng.random() < 0.4 else "")
        if depth and (self.chance("loops", 0.3) or self.chance("run-time loops", 0.3)):
            return self.loop(scope, depth)
        if self.chance("returns", 0.15):
            return f"if ({self.condition(scope, self.size // 2)}) return;"
        if self.chance("local arrays", 0.3):
            return self.local_array(scope)
        array, name = self.written(), self.fresh()
        if array.layout == "records" and rng.random() < 0.3:
            k = rng.randrange(array.width)
            change = self.assign((f"{name}.f{k}", array.types[k]), scope)
            return f"{array.name}_t {name} = {array.name}[i]; {change} {array.name}[i] = {name};"
        if array.layout == "rows" and self.chance("pointers", 0.4):
            scope.arrays += [(name, array.types[0], array.width)] * (array.role == "InOut")
            first = self.assign((f"*{name}", array.types[0]), scope)
            return f"{array.types[0]} *{name} = &{array.at(0)}; {first}"
        if array.layout != "records" and array.types[0] == "f32" and self.chance("helpers", 0.3):
            return f"swap(&{self.element(array, scope)[0]}, &{self.element(array, scope)[0]});"
        if self.chance("prelude", 0.15):
            scope.arrays.append((f"{name}.v", "f32", 4))
            return f"rlx_f32x4 {name} = rlx_uniform4(7, i, {self.convert(self.leaf(_Scope()), 'u32')});"
        if rng.random() < 0.3:
            kind = rng.choice([*self.palette * 3, "bool"])
            value = (
                self.condition(scope, self.size // 2)
                if kind == "bool"
                else self.convert(self.value(scope, self.size), kind)
            )
            scope.variables.append((name, kind))
            return f"{kind} {name} = {value};"
        return self.whole_row(scope) if rng.random() < 0.5 else self.assign(self.target(scope), scope)

    def block(self, scope, depth):
        return " ".join(self.statement(scope, depth) for _ in range(self.rng.randint(1, min(self.size, 2))))

    def case(self):
        scope, lines = _Scope(), []
        if self.chance("branches", 0.6) or self.chance("choices", 0.6):
            lines.append(f"bool done = {self.condition(scope, 0)};")
            scope.variables.append(("done", "bool"))
        for _ in range(self.rng.randint(self.size - 1, self.size + 1 - self.is_regular)):
            lines.append(self.whole_row(scope) if self.is_regular else self.statement(scope, 2))
        lines.append(self.whole_row(scope))
        header, where = HEADER * self.has("helpers"), "mask" if self.has("where") else None
        return Case(self.seed, self.arrays, "\n".join(lines), header, where, self.wide)


def generate(seed):
    return _Writer(seed).case()
