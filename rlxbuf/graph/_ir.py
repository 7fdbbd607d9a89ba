"""The ordinary builders. Each checks its arguments before it adds a node."""

from __future__ import annotations

from rlxbuf.dtypes._dtype import BUILT_IN
from rlxbuf.dtypes._dtype import dtype as as_dtype
from rlxbuf.dtypes._scalars import scalar_bytes
from rlxbuf.errors import DTypeError, ProgramError, ShapeError
from rlxbuf.graph import _shapes
from rlxbuf.graph._node import Call, Constant, Node, new_node, type_of
from rlxbuf.kernel._params import In, Out, Scalar
from rlxbuf.kernel._program import Program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from rlxbuf.dtypes._dtype import DType
    from rlxbuf.graph._shapes import Dim, Shape

BOOL = BUILT_IN["bool"]
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def is_real(dtype: DType) -> bool:
    """Whether the type is bool, an integer or a float."""
    return not dtype.fields and not dtype.name.startswith("complex")


def listed(items: object, what: str) -> list[object]:
    if not isinstance(items, list | tuple):
        raise TypeError(f"{what} must be a list, got {type(items).__name__}. Fix: put the entries in a list.")
    return list(items)


def _check_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name of {what} must be a str, got {type(name).__name__}. Fix: pass a str.")
    return name


def _storable(dtype: object) -> DType:
    element = as_dtype(dtype)
    element.nbytes(0)  # refuses a sparse type
    return element


def _same_dtype(what: str, a: Node, b: Node) -> None:
    if a.dtype != b.dtype:
        raise DTypeError(
            f"{what}: a is {type_of(a)}, but b is {type_of(b)}", fix="give them one dtype; a graph never converts"
        )


def _common_shape(what: str, **operands: Node) -> Shape:
    shapes = {node.shape for node in operands.values() if node.shape}
    if len(shapes) > 1:
        raise ShapeError(
            f"{what}: the shapes differ: {', '.join(f'{name} is {type_of(node)}' for name, node in operands.items())}",
            fix="use expand; only rank-0 operands broadcast by themselves",
        )
    return shapes.pop() if shapes else ()


class Builders:
    """The nodes of a graph, and the builders that the others are composed from."""

    def __init__(self, name: str) -> None:
        self._name = _check_name(name, "a graph")
        self._nodes: list[Node] = []
        self._inputs: dict[str, Node] = {}
        self._outputs: list[Node] = []

    @property
    def name(self) -> str:
        """The graph's name, for listings and messages."""
        return self._name

    @property
    def nodes(self) -> list[Node]:
        """Every node, in the order of building, so each comes after its inputs."""
        return list(self._nodes)

    def _add(
        self, op: str, shape: Shape, dtype: DType, *inputs: Node, detail: object = None, name: str | None = None
    ) -> Node:
        _shapes.check_size(shape, dtype, op)
        node = new_node(
            op=op, shape=shape, dtype=dtype, inputs=inputs, name=name, _index=len(self._nodes), _detail=detail
        )
        self._nodes.append(node)
        return node

    def _own(self, node: object, what: str) -> Node:
        if not isinstance(node, Node):
            raise TypeError(
                f"{what} must be a Node, got {type(node).__name__}. Fix: make one with graph.input or graph.constant."
            )
        index = getattr(node, "_index", len(self._nodes))
        if index >= len(self._nodes) or self._nodes[index] is not node:
            raise ProgramError(f"{what} is a node of another graph", fix=f"build it in graph {self._name!r}")
        return node

    def input(self, name: str, shape: Dim | Sequence[Dim], dtype: object) -> Node:
        """A buffer that ``compile`` is given under ``name``. A size may be a name, which the buffers then fix."""
        if _check_name(name, "an input") in self._inputs:
            raise ProgramError(f"graph {self._name!r} already has an input {name!r}", fix="choose another name")
        node = self._add("input", _shapes.parse(shape, f"input {name!r}"), _storable(dtype), name=name)
        self._inputs[name] = node
        return node

    def constant(self, value: object, dtype: object) -> Node:
        """A rank-0 node: the scalar ``value``, converted once as a checked cast."""
        element = _storable(dtype)
        return self._add("constant", (), element, detail=Constant(scalar_bytes(element, value, "constant"), value))

    def full(self, shape: Dim | Sequence[Dim], value: object, dtype: object) -> Node:
        """A constant of any shape, which stores its one value once."""
        sizes, element = _shapes.parse(shape, "full"), _storable(dtype)
        return self._add("constant", sizes, element, detail=Constant(scalar_bytes(element, value, "full"), value))

    def zeros(self, shape: Dim | Sequence[Dim], dtype: object) -> Node:
        """A constant whose bytes are all zero."""
        sizes, element = _shapes.parse(shape, "zeros"), _storable(dtype)
        return self._add("constant", sizes, element, detail=Constant(bytes(element.nbytes(1)), 0))

    def reshape(self, x: Node, shape: Dim | Sequence[Dim]) -> Node:
        """The same values in another shape. One size may be -1."""
        x, wanted = self._own(x, "reshape: x"), _shapes.parse(shape, "reshape", lowest=-1)
        sizes = _shapes.reshaped(x.shape, wanted)
        if sizes is None:
            raise ShapeError(
                f"reshape: x is {type_of(x)}, which cannot be seen as {_shapes.describe(x.dtype, wanted)}",
                fix="keep the number of values, and each named dimension as an axis of its own",
            )
        return self._add("reshape", sizes, x.dtype, x)

    def expand(self, x: Node, shape: Dim | Sequence[Dim]) -> Node:
        """``x`` repeated along its axes of size 1 and along new leading axes, as NumPy broadcasts."""
        x, sizes = self._own(x, "expand: x"), _shapes.parse(shape, "expand")
        if not _shapes.broadcasts(x.shape, sizes):
            raise ShapeError(
                f"expand: x is {type_of(x)}, which does not broadcast to {_shapes.describe(x.dtype, sizes)}",
                fix="reshape x so that each of its axes, counted from the last, is 1 or the wanted size",
            )
        return self._add("expand", sizes, x.dtype, x)

    def compare(self, op: str, a: Node, b: Node) -> Node:
        """A bool node; ``op`` is "eq", "ne", "lt", "le", "gt" or "ge". NaN satisfies only "ne", and -0.0 equals 0.0."""
        if not isinstance(op, str) or op not in COMPARISONS:
            raise ProgramError(f"compare: {op!r:.40} is no comparison", fix=f"pass one of {list(COMPARISONS)}")
        a, b = self._own(a, "compare: a"), self._own(b, "compare: b")
        _same_dtype("compare", a, b)
        if not is_real(a.dtype):
            raise DTypeError(
                f"compare: {a.dtype} values cannot be compared", fix="compare their parts in a Program, with graph.call"
            )
        return self._add("compare", _common_shape("compare", a=a, b=b), BOOL, a, b, detail=op)

    def where(self, cond: Node, a: Node, b: Node) -> Node:
        """``a`` where the bool ``cond`` is true and ``b`` elsewhere, bit for bit."""
        cond, a, b = self._own(cond, "where: cond"), self._own(a, "where: a"), self._own(b, "where: b")
        if cond.dtype != BOOL:
            raise DTypeError(f"where: cond must be bool, got {type_of(cond)}", fix='compare it with zero, using "ne"')
        _same_dtype("where", a, b)
        return self._add("where", _common_shape("where", cond=cond, a=a, b=b), a.dtype, cond, a, b)

    def call(self, program: Program, *inputs: object, dims: Mapping[str, Dim] | None = None) -> tuple[Node, ...]:
        """Runs ``program`` on a node for each In and InOut and a number for each Scalar, in order.

        Returns a node for each Out, which starts as zeros, and each InOut. ``dims`` sizes the names that no input has.
        """
        from copy import deepcopy

        if not isinstance(program, Program):
            raise TypeError(f"call: program must be a Program, got {type(program).__name__}. Fix: pass an rb.Program.")
        what = f"call of {program.name!r}"
        taken = [param for param in program.params if not isinstance(param, Out)]
        written = [param for param in program.params if not isinstance(param, In | Scalar)]
        if not written:
            raise ProgramError(f"{what}: the program has no output", fix="declare an Out or an InOut")
        if len(inputs) != len(taken):
            raise ProgramError(
                f"{what} takes {len(taken)} inputs, got {len(inputs)}", fix=f"pass {[param.name for param in taken]}"
            )
        bound = _given_dims(program, dims, what)
        operands, scalars, shapes = [], {}, {}
        labels = dict(zip(program.params, program._signature.labels_in(what), strict=True))
        for param, given in zip(taken, inputs, strict=True):
            label = labels[param]
            if isinstance(param, Scalar):
                if isinstance(given, Node):
                    raise TypeError(f"{label} is a Scalar, got a Node. Fix: pass a number, or declare it as an In.")
                scalar_bytes(param.dtype, given, label)
                scalars[param.name] = deepcopy(given)  # a record's value can hold lists and arrays
                continue
            node = self._own(given, label)
            wanted = _shapes.describe(param.dtype, _shapes.substitute(param.shape, bound))
            if node.dtype != param.dtype:
                raise DTypeError(f"{label} must be {wanted}, got {type_of(node)}", fix="pass a node of that dtype")
            if not _shapes.match(param.shape, node.shape, bound):
                raise ShapeError(f"{label} must be {wanted}, got {type_of(node)}", fix="reshape or expand it")
            operands.append(node)
            shapes[label] = param.shape, node.shape
        _shapes.settle(shapes, bound)
        for name in program.dims:
            if name not in bound:
                raise ProgramError(f"{what}: no input has the dimension {name!r}", fix=f"pass dims={{{name!r}: ...}}")
        call = Call(program, scalars, {param.name: _shapes.substitute(param.shape, bound) for param in program.params})
        for param in written:
            _shapes.check_size(call.shapes[param.name], param.dtype, what)
        return tuple(
            self._add("call", call.shapes[param.name], param.dtype, *operands, detail=(call, param.name))
            for param in written
        )

    def set_outputs(self, nodes: Sequence[Node]) -> None:
        """Chooses the graph's results, in place of any earlier choice. Nodes that they do not need are never run."""
        given = listed(nodes, "set_outputs: nodes")
        self._outputs = [self._own(node, f"set_outputs: nodes[{k}]") for k, node in enumerate(given)]


def _given_dims(program: Program, dims: Mapping[str, Dim] | None, what: str) -> dict[str, Dim]:
    if dims is None:
        return {}
    if not hasattr(dims, "items"):
        raise TypeError(f"{what}: dims must be a dict, got {type(dims).__name__}. Fix: map names to sizes.")
    bound = {name: _shapes.parse([size], f"{what}, dims")[0] for name, size in list(dims.items())}
    for name in bound:
        if name not in program.dims:
            raise ProgramError(f"{what}: there is no dimension {name!r}", fix=f"use {list(program.dims)}")
    return bound
