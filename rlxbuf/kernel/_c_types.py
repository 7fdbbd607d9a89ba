"""The C spelling of a program's types, and the definitions of its records."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rlxbuf.dtypes._dtype import DType
from rlxbuf.dtypes._records import Field, c_layout, fields_of
from rlxbuf.dtypes._sizes import AnySize, Size
from rlxbuf.errors import ProgramError
from rlxbuf.kernel._params import Param
from rlxbuf.toolchain._identifiers import problem

_STANDARD = {
    "bool": "bool",
    "f32": "float",
    "f64": "double",
    **{f"{sign[0]}{bits}": f"{sign}{bits}_t" for sign in ("int", "uint") for bits in (8, 16, 32, 64)},
}

# With `_t` these are types of C itself, so such a parameter's record goes by its own name alone.
_TAKEN_ALIAS = re.compile(r"size|ptrdiff|max_align|wchar|char(8|16|32)|u?int(ptr|max|(_least|_fast)?(8|16|32|64))")


class Types:
    """The records that a program uses, each before any that contains it. Equal records are one C type."""

    def __init__(self, program: str, params: Sequence[Param]) -> None:
        self._program = program
        self._tags: dict[DType, str] = {}
        self._aliases: dict[str, DType] = {}
        self._opaque: dict[DType, None] = {}  # the types that the prelude defines as structs
        for param in params:
            self._visit(param.dtype)
        for param in params:
            if param.dtype.fields and not _TAKEN_ALIAS.fullmatch(param.name):
                self._alias(f"{param.name}_t", param.dtype)

    def _visit(self, kind: DType) -> None:
        if not kind.fields:
            if str(kind) not in _STANDARD:
                self._opaque[kind] = None
        elif self._aliases.get(kind.name) != kind:
            self._check(kind.name, "a record")
            for field in fields_of(kind):
                self._check(field.name, f"a field of {kind.name}")
                self._visit(field.dtype)
            self._tags.setdefault(kind, kind.name)
            self._alias(kind.name, kind)

    def _check(self, name: str, what: str) -> None:
        if reason := problem(name):
            raise ProgramError(
                f"in program {self._program!r}, {name[:80]!r} cannot name {what}: it {reason}",
                fix="make the record with other names, and view the data as that",
            )

    def _alias(self, name: str, kind: DType) -> None:
        if self._aliases.setdefault(name, kind) != kind:
            raise ProgramError(
                f"program {self._program!r} has two different records called {name!r}", fix="rename one of them"
            )

    def spell(self, kind: DType) -> str:
        """A spelling that no parameter or field can shadow."""
        if kind.fields:
            return f"struct {self._tags[kind]}"
        return "rlx_f8e8m0" if str(kind) == "f8e8m0" else _STANDARD.get(str(kind), str(kind))

    def definitions(self) -> str:
        """The records and their other names. Guards let two programs' headers share a record."""
        records = [self._define(kind) for kind in self._tags]
        return "".join(records + [f"typedef {self.spell(kind)} {name};\n" for name, kind in self._aliases.items()])

    def opaque_definitions(self) -> str:
        """What the prelude would define, for code that is compiled without it."""
        text = ""
        for kind in self._opaque:
            if kind.name.startswith("complex"):
                members = f"{'float' if kind.bits == 64 else 'double'} re, im"
            else:
                members = f"uint{max(kind.bits, 8)}_t bits"
            text += _guarded(self.spell(kind), f"typedef struct {{ {members}; }} {self.spell(kind)};\n")
        return text

    def _define(self, kind: DType) -> str:
        fields = sorted(fields_of(kind), key=lambda field: field.offset)
        name, spelled = self._tags[kind], self.spell(kind)
        is_natural = c_layout(fields) == ([field.offset for field in fields], kind.itemsize)
        lines, end = [], 0
        for field in [*fields, None]:
            start = field.offset if field else kind.itemsize
            if start > end and not is_natural:
                lines.append(f"    unsigned char rlx_gap_{end}[{start - end}];\n")
            if field:
                lines.append(self._member(field))
                end = start + field.size
        text = f"{spelled} {{\n{''.join(lines)}}};\n"
        if kind.alignment < max(field.dtype.alignment for field in fields):
            text = f"#pragma pack(push, 1)\n{text}#pragma pack(pop)\n"
        facts = [f"sizeof({spelled}) == {kind.itemsize}", f"RLX_ALIGNOF({spelled}) == {kind.alignment}"]
        facts += [f"RLX_OFFSETOF({spelled}, {field.name}) == {field.offset}" for field in fields]
        checks = "".join(f'RLX_STATIC_ASSERT({fact}, "{name} is laid out differently in Python");\n' for fact in facts)
        return _guarded(name, text) + checks

    def _member(self, field: Field) -> str:
        return f"    {self.spell(field.dtype)} {field.name}{''.join(f'[{n}]' for n in field.shape)};\n"


def _guarded(name: str, definition: str) -> str:
    return f"#ifndef RLX_HAS_{name}\n#define RLX_HAS_{name}\n{definition}#endif\n"


def size_in_c(size: AnySize) -> str:
    if not isinstance(size, Size):
        return str(size)
    left, right = size_in_c(size.left), size_in_c(size.right)
    return f"rlx_floor_divide({left}, {right})" if size.op == "//" else f"({left} {size.op} {right})"
