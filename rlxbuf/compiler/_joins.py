"""Where paths meet, the values that a variable has on each go through one Cell, or one local array for a row."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rlxbuf.compiler._builder import is_same
from rlxbuf.compiler._ir import JUMPS, Block, Cell, Const, Memory, Var
from rlxbuf.compiler._rows import Computed, RowBuilder, Standin, View, fixed_shape, views_in, whole
from rlxbuf.compiler._source import Position
from rlxbuf.compiler._values import Unusable, Value, describe, is_static, leaves

_IN_PLACE = (
    "assign to the elements of one row, as in row[:] = ...; that may be a local array made with rl.zeros if its size "
    "is a constant, and else the lane's row of an Out parameter"
)


@dataclass
class Edge:
    """The end of one path: its block, and the variables as they stand there."""

    block: Block
    variables: dict[str, Value]
    at: Position


@dataclass
class _Rows:
    memory: Memory
    standin: Standin


def _form(value: Value) -> object:
    """Values can meet if they have the same form. None stands for no form."""
    if isinstance(value, Var):
        return "number"
    if isinstance(value, tuple):
        forms = tuple(map(_form, value))
        return None if None in forms else ("tuple", forms)
    if isinstance(value, View | Computed):
        record = value.memory.dtype if isinstance(value, View) and value.memory.type == "record" else None
        return None if fixed_shape(value) is None else ("row", fixed_shape(value), record)
    return ("static", value) if is_static(value) else None


def _clash(name: str, values: Sequence[Value]) -> Unusable:
    for value in values:
        if isinstance(value, Unusable):
            return value
    kinds = list(dict.fromkeys(map(describe, values)))
    if "unset" in kinds:
        return Unusable(f"{name} is not set on every path to here", "give it a value before the if or the loop")
    if "None" in kinds:
        return Unusable(f"{name} is None on some paths to here", "give it a value on every path")
    what = f"{kinds[0]} on one path and {kinds[1] if kinds[1:] else 'another'} on another"
    if kinds == ["a row"]:
        return Unusable(f"{name} is {what}, and they do not have one small, constant size", _IN_PLACE)
    if kinds == ["a random stream"]:
        return Unusable(
            f"{name} is {what}", "choose the counter on each path, and make one rl.Random from it afterwards"
        )
    return Unusable(f"{name} is {what}", "give each its own name, and use it only on its own path")


class Joins(RowBuilder):
    def other_variables(self) -> Iterable[Value]:
        """Those of the functions that called this one."""
        return ()

    @contextlib.contextmanager
    def _at_end_of(self, edge: Edge) -> Iterator[None]:
        jump = [edge.block.pop()] if edge.block and edge.block[-1].op in JUMPS else []
        with self.inside(edge.block), self.placed(edge.at):
            yield
        edge.block += jump

    def _place_for(self, name: str, value: Value, since: int, is_carried: bool) -> Any:
        if isinstance(value, Var):
            return Cell(name, is_carried)
        if isinstance(value, tuple):
            return tuple(self._place_for(name, item, since, is_carried) for item in value)
        if isinstance(value, View | Computed):
            *_, sizes, record = _form(value)  # type: ignore[misc]
            return _Rows(self.local(name, record, sizes), Standin(since, is_copy=True))  # type: ignore[has-type]
        return value

    def _put(self, place: Any, value: Value, edge: Edge) -> None:
        if isinstance(place, Cell):
            self.emit("set", (value,), detail=place)
        elif isinstance(place, tuple):
            for part, item in zip(place, value, strict=True):
                self._put(part, item, edge)
        elif isinstance(place, _Rows):
            if place.memory.dtype:
                self.assign(whole(place.memory), value)
            else:
                self.fill(place.memory, value)
            if isinstance(value, View):
                sources = set(value.standin.sources if value.standin else ())
                if not self._is_only_name_of(value, edge):
                    sources |= {value.memory, *value.memory.fields.values()}
                # An array that was made on the way here is made afresh before anything can write it again.
                older = {each for each in sources if self.made_at.get(each.root, -1) < place.standin.since}
                place.standin.sources |= older
                place.standin.has_twin |= older != sources or bool(value.standin and value.standin.has_twin)

    def _is_only_name_of(self, view: View, edge: Edge) -> bool:
        """Then a copy can be told from the array by no program."""
        values = leaves((*edge.variables.values(), *self.other_variables()))
        rows = (part for row in values if isinstance(row, View | Computed) for part in views_in(row))
        return view.memory.is_local and sum(row.memory.root is view.memory.root for row in rows) <= 1

    def _take(self, place: Any, is_carried: bool = False) -> Value:
        if isinstance(place, Cell):
            return self.fresh("get", (), place)
        if isinstance(place, tuple):
            return tuple(self._take(part, is_carried) for part in place)
        if isinstance(place, _Rows):
            view = self.copy(whole(place.memory), place.memory.name) if is_carried else whole(place.memory)
            return View(view.memory, view.axes, place.standin)
        return place

    def _can_meet(self, values: Sequence[Value]) -> bool:
        rows = [fixed_shape(leaf) for leaf in leaves(values[0]) if isinstance(leaf, View | Computed)]
        forms = [*map(_form, values)]
        return None not in forms and forms.count(forms[0]) == len(forms) and all(self.has_room(row, 2) for row in rows)

    def join(self, names: Iterable[str], edges: list[Edge], since: int, is_exit: bool = False) -> dict[str, Any]:
        """Ends each edge with what keeps these variables. `after_join` then gives their values.

        A value made inside a loop or before an early return (``is_exit``) goes through a cell even from a single edge.
        """
        places = {}
        for name in names:
            values = [edge.variables.get(name, ...) for edge in edges]
            first = values[0]
            if first is not ... and (isinstance(first, Const) or not is_exit) and all(_is(first, v) for v in values):
                places[name] = [first]
            elif self._can_meet(values):
                places[name] = self._place_for(name, first, since, False)
                for edge, value in zip(edges, values, strict=True):
                    with self._at_end_of(edge):
                        self._put(places[name], value, edge)
            else:
                places[name] = [_clash(name if name.isidentifier() is False else repr(name), values)]
        return places

    def after_join(self, places: dict[str, Any]) -> dict[str, Value]:
        return {name: place[0] if isinstance(place, list) else self._take(place) for name, place in places.items()}

    def carry_in(self, names: Iterable[str], entry: Edge) -> dict[str, Any]:
        """Before a loop that sets these variables: keeps those that already have a value."""
        places: dict[str, Any] = {}
        for name in names:
            value = entry.variables[name]
            if self._can_meet([value]) and not is_static(value):
                places[name] = self._place_for(name, value, self.clock, True)
                self._put(places[name], value, entry)
            else:
                places[name] = _clash(repr(name), [value, 0 if value is None else value])
        return places

    def at_loop_top(self, places: dict[str, Any]) -> dict[str, Value]:
        return {name: self._take(place, True) for name, place in places.items()}

    def carry_round(self, places: dict[str, Any], entry: Edge, edges: list[Edge]) -> None:
        for edge in edges:
            with self._at_end_of(edge):
                for name, place in places.items():
                    first, value = entry.variables[name], edge.variables[name]
                    if isinstance(place, Unusable):
                        continue
                    if _form(first) == _form(value):
                        self._put(place, value, edge)
                        continue
                    clash = _clash(repr(name), [first, value])
                    for part in leaves(place):
                        if isinstance(part, Cell | _Rows):
                            kept = part.memory if isinstance(part, _Rows) else part
                            self.emit("refuse", detail=(kept, entry.at.error(clash.message, clash.fix)))


def _is(a: Value, b: Value) -> bool:
    return a is b or (isinstance(a, Var) and isinstance(b, Var) and is_same(a, b))
