"""What the tokens of a body and its header show, without a compiler. No answer here can change a result."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from itertools import pairwise

from rlxbuf.toolchain import _sources

_TOKEN = re.compile(
    r"//(?:\\\n|[^\n])*|/\*.*?\*/"  # a comment
    r"|(/\*).*"  # one without an end
    r"""|("(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|\w+|\+\+|[+<]=|\S)""",
    re.DOTALL,
)
# Over tokens joined by spaces.
_COUNTED_LOOP = re.compile(r"\bfor \( (?:\w+ ){0,3}(\w+) = \w+ ; \1 (<=?) (\w+) ; (?:\1 \+\+|\+\+ \1|\1 \+= \d+) \)")
_CONSTANT = re.compile(r"(?:# define|\bconst \w+|\benum \{) (\w+) (?:= )?(\d+)\b(?! [-+*<|])")
# A name that starts or goes on with a condition, and is all of its operand.
_TRUTH = re.compile(
    r"(?:\b(?:if|while)\s*\(|&&|\|\||!)\s*(\w+)(?=\s*(?:[);?]|&&|\|\|))"
    r"|(?<![=!<>])[=(,]\s*(\w+)(?=\s*(?:\?|&&|\|\|))"
)
_NOT_CALLS = frozenset(
    ["if", "else", "for", "switch", "return", "sizeof", "typeof", "defined", "__attribute__", "_Static_assert"]
)

MAX_UNROLLED = 16  # iterations; compilers leave a longer loop as a loop
MAX_ITERATIONS = 4096  # of all counted loops, were they nested
MAX_INLINED_TOKENS = 20_000
LONG_TOKENS = 4000


def _scan(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _TOKEN.finditer(text) if match.lastindex)


def _tokens(text: str) -> list[str]:
    return [match[match.lastindex or 0] for match in _scan(text)]


@functools.cache
def _prelude_names() -> frozenset[str]:
    names = set(re.findall(r"^#define (\w+)\(", _sources.read("prelude.h"), re.MULTILINE))
    return frozenset(names | {f"{name}f" for name in names})


def _is_prelude_function(name: str) -> bool:
    return name in _prelude_names() or bool(
        re.fullmatch(r"rlx_\w+|f32_to_\w+|\w+_to_f32|\w4\w*_(load|pack|store)", name)
    )


def _calls(tokens: list[str]) -> list[str]:
    return [name for name, after in pairwise(tokens) if after == "(" and name.isidentifier()]


def _inline_functions(header: list[str]) -> dict[str, list[str]]:
    """The tokens of each function that is marked RLX_FN, by name."""
    functions: dict[str, list[str]] = {}
    start, name, depth = -1, "", 0
    for at, token in enumerate(header):
        if token == "RLX_FN":
            start, name, depth = at, "", 0
        elif start >= 0:
            name = name or (header[at - 1] if token == "(" else "")
            depth += (token == "{") - (token == "}")
            if depth == 0 and token in ("}", ";"):
                functions[name], start = header[header.index("(", start) : at] if name else [], -1
    return functions


class Text:
    """A body and its header."""

    def __init__(self, body: str, header: str) -> None:
        self._body, self._header, self._body_text = _tokens(body), _tokens(header), body
        self._functions = _inline_functions(self._header)

    def _inlined_tokens(self) -> int:
        """The size of the largest function, the body among them, with all its helpers inlined."""
        sizes: dict[str, int] = {}
        for name, tokens in [*self._functions.items(), ("", self._body)]:
            sizes[name] = min(len(tokens) + sum(sizes.get(callee, 0) for callee in _calls(tokens)), 1 << 60)
        return max(sizes.values())

    def can_inline(self) -> bool:
        """False where helpers that call each other many times would multiply the text."""
        return self._inlined_tokens() <= max(MAX_INLINED_TOKENS, 8 * (len(self._body) + len(self._header)))

    def is_long(self) -> bool:
        return self._inlined_tokens() > LONG_TOKENS

    def may_take_long(self) -> bool:
        """False only if one index has a bounded time: no loop but short counted ones, and no unknown function."""
        tokens = self._header + self._body
        joined = " ".join(tokens)
        macros = set(re.findall(r"# define (\w+)", joined))
        unknown = set(_calls(tokens)) - _NOT_CALLS - macros - self._functions.keys()
        if {"while", "goto", "include"} & set(tokens) or not all(map(_is_prelude_function, unknown)):
            return True
        constants, loops, iterations = dict(_CONSTANT.findall(joined)), _COUNTED_LOOP.findall(joined), 1
        for _, comparison, bound in loops:
            digits = constants.get(bound, bound)
            count = int(digits) + (comparison == "<=") if re.fullmatch("[0-9]{1,2}", digits) else MAX_UNROLLED + 1
            iterations *= count or 1
            if count > MAX_UNROLLED or iterations > MAX_ITERATIONS:
                return True
        return len(loops) != tokens.count("for") or not self.can_inline()

    def is_set_to_one_constant(self, name: str) -> bool:
        """Whether all that is ever assigned to the variable is one value, which no subscript or call gives."""
        joined = " ".join(self._header + self._body)
        values = set(re.findall(rf"(?<!\S){re.escape(name)} = (?!=)([^;,]*)", joined))
        return len(values) == 1 and not re.search(r"\[|\w \(", values.pop())

    def mentions(self, name: str) -> bool:
        return name in self._body or name in self._header

    def declared(self) -> set[str]:
        """The names that the body declares with a value, which may hide parameters."""
        return set(re.findall(r"(?<!\S)(?!else )\w+ (?:\* )*(\w+) = (?!=)", " ".join(self._body)))

    def tested_as_truths(self, buffers: set[str]) -> Iterator[tuple[int, str]]:
        """The line and name of each of these buffers that is a whole condition, as in `if (done)`."""
        code = _TOKEN.sub(lambda m: m[0] if m[2] and m[0][0] not in "\"'" else "\n" * m[0].count("\n"), self._body_text)
        line, at = 1, 0
        for found in _TRUTH.finditer(code):
            if (name := found[1] or found[2]) in buffers:
                line, at = line + code.count("\n", at, found.end()), found.end()
                yield line, name

    def subscripts(self, name: str) -> list[list[str]]:
        """The tokens of each subscript of ``name`` in the body, without those of subscripts nested in it."""
        found: list[list[str]] = []
        open_ones: list[list[str]] = []
        for before, token in pairwise(["", *self._body]):
            if token == "[":
                open_ones.append([])
                found += open_ones[-1:] if before == name else []
            elif token == "]":
                del open_ones[-1:]
            elif open_ones:
                open_ones[-1].append(token)
        return found


def unbalanced(text: str) -> tuple[int, str] | None:
    """The line of a brace without a partner or of a comment without an end, and what is wrong there."""
    opened: list[int] = []
    at, problem = -1, "a '{' that is never closed"
    for match in _scan(text):
        if match[1] or (match[2] == "}" and not opened):
            at, problem = match.start(), "a comment that never ends" if match[1] else "a '}' that closes nothing"
            break
        if match[2] == "{":
            opened.append(match.start())
        elif match[2] == "}":
            opened.pop()
    if at < 0 and not opened:
        return None
    return text.count("\n", 0, opened[-1] if at < 0 else at) + 1, problem
