"""Integer and bit instructions. The C is compiled with -fwrapv."""

from __future__ import annotations

from .emitter import Emitter, Handlers, c_type
from .syntax import BITS, Instruction

handlers = Handlers()

# {0}, {1}, ... are the sources, all of the instruction's type. Division by zero is unspecified, but must not trap.
_PLAIN = {
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "cnot": "!{0}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "div": "{1} == 0 ? -1 : {signed} && {1} == -1 ? -{0} : {0} / {1}",
    "rem": "{1} == 0 ? -1 : {signed} && {1} == -1 ? 0 : {0} % {1}",
    "sad": "{2} + ({0} < {1} ? {1} - {0} : {0} - {1})",
    "popc": "__builtin_popcountll({0})",
    "clz": "{bits} - bit_length({0})",
    "brev": "sim_brev({0}, {bits})",
    "bfe": "sim_bfe({0}, {1}, {2}, {bits}, {signed})",
    "bfi": "sim_bfi({0}, {1}, {2}, {3}, {bits})",
    "prmt": "sim_prmt({0}, {1}, {2})",
    "lop3": "sim_lop3({0}, {1}, {2}, {3})",
}


def clamp(value: str, type_: str) -> str:
    """Limit a C integer to the range of an integer type."""
    signed = type_[0] == "s"
    high = f"(s128){(1 << BITS[type_] - signed) - 1}ull"
    low = f"(-{high} - 1)" if signed else "0"
    return f"((s128){value} < {low} ? {low} : (s128){value} > {high} ? {high} : (s128){value})"


@handlers.on(*_PLAIN)
def _plain(e: Emitter, ins: Instruction) -> None:
    template = _PLAIN[ins.opcode]
    e.write(ins.operands[0], template.format(*e.sources(ins), bits=BITS[ins.type], signed=int(ins.type[0] == "s")))


@handlers.on("not")
def _not(e: Emitter, ins: Instruction) -> None:
    e.write(ins.operands[0], ("!" if ins.type == "pred" else "~") + e.sources(ins)[0])


@handlers.on("min", "max")
def _extreme(e: Emitter, ins: Instruction) -> None:
    a, b = e.sources(ins)
    value = f"({a} {'<' if ins.opcode == 'min' else '>'} {b} ? {a} : {b})"
    e.write(ins.operands[0], f"{value} < 0 ? 0 : {value}" if ins.take("relu") else value)


def _sum(e: Emitter, ins: Instruction, a: str, sign: str, b: str) -> None:
    """Write `a` plus or minus `b`, with the instruction's saturation, carry in and carry out."""
    bits = BITS[ins.type]
    carry_in = f" {sign} t->carry" if ins.opcode in ("addc", "subc", "madc") else ""
    if ins.take("sat"):
        e.write(ins.operands[0], clamp(f"((s64){a} {sign} {b})", ins.type))
    elif ins.take("cc"):
        e.emit(f"u128 sum = (u128)(u{bits}){a} {sign} (u{bits}){b}{carry_in}; t->carry = sum >> {bits} & 1;")
        e.write(ins.operands[0], "sum")
    else:
        e.write(ins.operands[0], f"{a} {sign} {b}{carry_in}")


@handlers.on("add", "addc", "sub", "subc")
def _add(e: Emitter, ins: Instruction) -> None:
    a, b = e.sources(ins)
    _sum(e, ins, a, "+" if ins.opcode.startswith("add") else "-", b)


@handlers.on("mul", "mad", "madc", "mul24", "mad24")
def _multiply(e: Emitter, ins: Instruction) -> None:
    bits, part = BITS[ins.type], ins.take("lo", "hi", "wide")
    wide = f"{ins.type[0]}{2 * bits}"
    a, b = (e.read(operand, ins.type) for operand in ins.operands[1:3])
    high_shift = bits
    if ins.opcode.endswith("24"):
        a, b, high_shift = f"({a} << 8 >> 8)", f"({b} << 8 >> 8)", 16
    product = {"lo": f"({a} * {b})", "hi": f"(({wide}){a} * {b} >> {high_shift})", "wide": f"(({wide}){a} * {b})"}[part]
    if ins.opcode.startswith("mul"):
        e.write(ins.operands[0], product)
    else:
        _sum(e, ins, product, "+", e.read(ins.operands[3], wide if part == "wide" else ins.type))


@handlers.on("dp4a")
def _dot_product(e: Emitter, ins: Instruction) -> None:
    a, b, c = e.sources(ins, "u32")
    a_byte, b_byte = (f"{type_[0]}8" for type_ in ins.types)
    terms = [f"({a_byte})({a} >> {shift}) * ({b_byte})({b} >> {shift})" for shift in range(0, 32, 8)]
    e.write(ins.operands[0], " + ".join([c, *terms]))


@handlers.on("dp2a")
def _dot_product_of_halves(e: Emitter, ins: Instruction) -> None:
    first = 16 * (ins.take("lo", "hi") == "hi")
    a, b, c = e.sources(ins, "u32")
    a_half, b_byte = f"{ins.types[0][0]}16", f"{ins.types[1][0]}8"
    terms = [f"({a_half})({a} >> {16 * k}) * ({b_byte})({b} >> {first + 8 * k})" for k in range(2)]
    e.write(ins.operands[0], " + ".join([c, *terms]))


@handlers.on("shl", "shr")
def _shift(e: Emitter, ins: Instruction) -> None:
    value, count, bits = e.read(ins.operands[1], ins.type), e.read(ins.operands[2], "u32"), BITS[ins.type]
    beyond = f"{value} >> {bits - 1}" if ins.opcode == "shr" and ins.type[0] == "s" else "0"
    e.write(ins.operands[0], f"{count} < {bits} ? {value} {'<<' if ins.opcode == 'shl' else '>>'} {count} : {beyond}")


@handlers.on("shf")
def _funnel_shift(e: Emitter, ins: Instruction) -> None:
    low, high, count = e.sources(ins)
    count = f"({count} < 32 ? {count} : 32)" if ins.take("clamp", "wrap") == "clamp" else f"({count} & 31)"
    both = f"((u64){high} << 32 | {low})"
    e.write(ins.operands[0], f"{both} << {count} >> 32" if ins.take("l", "r") == "l" else f"{both} >> {count}")


@handlers.on("bfind")
def _find_top_bit(e: Emitter, ins: Instruction) -> None:
    (a,) = e.sources(ins)
    e.emit(f"{c_type(ins.type)} a = {a}; u32 length = bit_length(a < 0 ? ~a : a);")
    e.write(ins.operands[0], f"length ? {BITS[ins.type]} - length : -1" if ins.take("shiftamt") else "length - 1")
