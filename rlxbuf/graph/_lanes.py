"""The lane builders. They add no kind of node: a reset is a `where` over a broadcast mask."""

from __future__ import annotations

from rlxbuf.dtypes._scalars import scalar_bytes
from rlxbuf.errors import DTypeError, ShapeError
from rlxbuf.graph._ir import BOOL, Builders, is_real, listed
from rlxbuf.graph._node import Node, type_of
from rlxbuf.graph._shapes import is_dynamic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from rlxbuf.graph._shapes import Shape


class LaneBuilders(Builders):
    """Builders that select along axis 0 by a mask with one entry for each lane."""

    def lane_mask_like(self, mask: Node, like: Node) -> Node | None:
        """A bool node shaped like ``like``, true in the lanes whose ``mask`` entry is nonzero.

        None where ``like`` has rank 0, a shape is dynamic, or ``mask`` is not ``[like.shape[0]]``.
        """
        mask, like = self._mask(mask, "lane_mask_like"), self._own(like, "lane_mask_like: like")
        if not like.shape or is_dynamic(like.shape) or mask.shape != like.shape[:1]:
            return None
        return self._broadcast(mask, like.shape)

    def reset_lanes(self, state: Node, reset_to: Node, mask: Node) -> Node:
        """``state`` with the lanes that ``mask`` selects taken from ``reset_to``: a state, one lane, or rank 0."""
        return self._reset("reset_lanes", [("state", state, "reset_to", reset_to)], mask)[0]

    def reset_lanes_to(self, state: Node, value: object, mask: Node) -> Node:
        """``state`` with the scalar ``value``, converted to its dtype, in the lanes that ``mask`` selects."""
        return self._reset("reset_lanes_to", [("state", state, "value", value)], mask)[0]

    def reset_lanes_many(self, states: Sequence[Node], resets: Sequence[object], mask: Node) -> list[Node]:
        """Resets each state to its node or scalar in ``resets``. States of one shape share one broadcast."""
        olds, news = listed(states, "reset_lanes_many: states"), listed(resets, "reset_lanes_many: resets")
        if len(olds) != len(news):
            raise ShapeError(
                f"reset_lanes_many: resets lists {len(news)} entries for {len(olds)} states",
                fix="list one for each state",
            )
        pairs = [(f"states[{k}]", old, f"resets[{k}]", news[k]) for k, old in enumerate(olds)]
        return self._reset("reset_lanes_many", pairs, mask)

    def _mask(self, mask: object, what: str) -> Node:
        node = self._own(mask, f"{what}: mask")
        if not is_real(node.dtype):
            raise DTypeError(f"{what}: mask is {type_of(node)}", fix="use a bool, integer or float mask")
        return node

    def _broadcast(self, mask: Node, shape: Shape) -> Node:
        column = self.reshape(mask, shape[:1] + (1,) * (len(shape) - 1))
        selected = self.compare("ne", column, self.constant(0, mask.dtype))
        return self._add("expand", shape, BOOL, selected, detail=mask)  # lowering knows a lane mask by this detail

    def _reset(self, what: str, pairs: Sequence[tuple[str, object, str, object]], mask: Node) -> list[Node]:
        mask = self._mask(mask, what)
        checked = [(self._check_pair(what, *pair, mask), pair[-1]) for pair in pairs]
        broadcasts: dict[Shape, Node] = {}
        results = []
        for state, reset_to in checked:
            if state.shape not in broadcasts:
                broadcasts[state.shape] = self._broadcast(mask, state.shape)
            fresh = reset_to if isinstance(reset_to, Node) else self.constant(reset_to, state.dtype)
            if fresh.shape not in ((), state.shape):
                fresh = self.expand(fresh, state.shape)
            results.append(self.where(broadcasts[state.shape], fresh, state))
        return results

    def _check_pair(self, what: str, name: str, given: object, reset_name: str, reset_to: object, mask: Node) -> Node:
        state, label = self._own(given, f"{what}: {name}"), f"{what}: {reset_name}"
        if not state.shape or mask.shape != state.shape[:1]:
            raise ShapeError(
                f"{what}: mask is {type_of(mask)}, but {name} is {type_of(state)}",
                fix="pass a rank-1 mask with one entry for each lane on the state's axis 0; it is never broadcast",
            )
        if not isinstance(reset_to, Node):
            scalar_bytes(state.dtype, reset_to, label)
            return state
        mismatch = f"{label} is {type_of(self._own(reset_to, label))}, but {name} is {type_of(state)}"
        if reset_to.dtype != state.dtype:
            raise DTypeError(mismatch, fix="give them one dtype; a graph never converts")
        if reset_to.shape not in ((), state.shape[1:], state.shape):
            raise ShapeError(mismatch, fix="pass a node shaped like the state, like one lane, or of rank 0")
        return state
