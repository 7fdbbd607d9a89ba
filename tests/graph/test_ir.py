from fractions import Fraction

import pytest

import rlxbuf as rb

SCALE = rb.Program(
    "scale",
    [rb.In("x", rb.f32, "n"), rb.Scalar("by", rb.f32), rb.Out("y", rb.f32, "n"), rb.InOut("total", rb.f32, "n")],
    body="y[i] = by * x[i]; total[i] += x[i];",
)
SPREAD = rb.Program("spread", [rb.Out("y", rb.u8, "m"), rb.Out("z", rb.f64, ("m", "m"))], body="", over="m")


def test_nodes_describe_themselves_and_the_graph_lists_them():
    g = rb.Graph("demo")
    x = g.input("x", "n", rb.f32)
    y, total = g.call(SCALE, x, 2, g.zeros("n", "float32"))
    g.set_outputs([g.where(g.compare("gt", y, g.constant(0.5, rb.f32)), y, total)])
    assert (x.op, x.shape, x.dtype, x.inputs, x.name) == ("input", ("n",), rb.f32, (), "x")
    assert (y.op, y.inputs, y.name) == ("call", (x, g.nodes[1]), None)
    assert (g.name, repr(g), repr(x)) == ("demo", "<Graph 'demo' of 7 nodes>", "<Node %0: f32[n] = input('x')>")
    assert str(g).split("\n  ") == [
        "graph 'demo'",
        "%0: f32[n] = input('x')",
        "%1: f32[n] = constant(0)",
        "%2: f32[n] = call(scale, %0, %1).y",
        "%3: f32[n] = call(scale, %0, %1).total",
        "%4: f32[] = constant(0.5)",
        "%5: bool[n] = compare(gt, %2, %4)",
        "%6: f32[n] = where(%5, %2, %3)",
        "return %6",
    ]


def test_a_constant_takes_no_memory_for_its_shape():
    g, before = rb.Graph("g"), rb.stats().allocations
    assert g.full((1 << 30, 1 << 30), 1, rb.u8).op == "constant"
    assert "0x3f800000" in repr(g.constant(Fraction(10**5000 + 1, 10**5000), rb.f32))
    assert rb.stats().allocations == before


def test_a_node_is_neither_made_nor_changed_by_hand():
    x = rb.Graph("g").input("x", 3, rb.f32)
    with pytest.raises(TypeError, match="not made directly"):
        rb.Node()
    with pytest.raises(AttributeError, match="cannot be changed"):
        x.shape = (4,)
    with pytest.raises(AttributeError, match="cannot be changed"):
        del x.shape


@pytest.mark.parametrize(
    ("source", "target", "result"),
    [
        ((2, 6), (3, -1), (3, 4)),
        (("n", 6), ("n", 2, -1), ("n", 2, 3)),
        (("n", 6), (-1, 3, 2), ("n", 3, 2)),
        (("n", "m"), ("m", 1, -1), ("m", 1, "n")),
        ((0, 3), (-1, 5), (0, 5)),
        ((1,), (), ()),
        (("n", 6), (-1,), None),
        (("n",), ("m",), None),
        (("n",), (4,), None),
        ((6,), (4, -1), None),
        ((6,), (-1, -1), None),
        ((0, 3), (0, -1), None),
    ],
)
def test_reshape_keeps_the_count_whatever_the_names_stand_for(source, target, result):
    g = rb.Graph("g")
    x = g.input("x", source, rb.f32)
    if result is None:
        with pytest.raises(rb.ShapeError, match="cannot be seen as"):
            g.reshape(x, target)
    else:
        assert g.reshape(x, target).shape == result


REFUSALS = [
    (lambda g, x: rb.Graph(None), TypeError, "name of a graph must be a str"),
    (lambda g, x: g.input(3, 3, rb.f32), TypeError, "name of an input must be a str"),
    (lambda g, x: g.input("x", 3, rb.f32), rb.ProgramError, "already has an input 'x'"),
    (lambda g, x: g.input("y", -1, rb.f32), rb.ShapeError, "input 'y'.*negative"),
    (lambda g, x: g.input("y", "a b", rb.f32), rb.ShapeError, "no identifier"),
    (lambda g, x: g.input("y", (2.5,), rb.f32), TypeError, "needs an integer"),
    (lambda g, x: g.input("y", (1,) * 65, rb.f32), rb.ShapeError, "rank 65"),
    (lambda g, x: g.input("y", (2**32, 2**32), rb.u8), rb.ShapeError, "overflows"),
    (lambda g, x: g.input("y", 3, rb.sparse_bsr(rb.f32, 2, 2)), rb.DTypeError, "variable size"),
    (lambda g, x: g.constant(0.5, rb.i32), rb.CastError, "constant: 0.5"),
    (lambda g, x: g.full(3, 300, rb.i8), rb.CastError, "full: 300"),
    (lambda g, x: g.expand(x, (4, 3)), rb.ShapeError, r"does not broadcast to f32\[4, 3\]"),
    (lambda g, x: g.expand(x, ()), rb.ShapeError, "does not broadcast"),
    (lambda g, x: g.compare("==", x, x), rb.ProgramError, "'==' is no comparison"),
    (lambda g, x: g.compare("eq", x, 0), TypeError, "compare: b must be a Node"),
    (lambda g, x: g.compare("eq", x, g.nodes[1]), rb.DTypeError, r"a is f32\[4\], but b is bool"),
    (lambda g, x: g.compare("eq", x, g.nodes[2]), rb.ShapeError, r"b is f32\[1\]"),
    (lambda g, x: g.compare("eq", g.nodes[3], g.nodes[3]), rb.DTypeError, "c64 values cannot be compared"),
    (lambda g, x: g.where(x, x, x), rb.DTypeError, "cond must be bool"),
    (lambda g, x: g.where(g.nodes[1], x, g.nodes[3]), rb.DTypeError, "b is c64"),
    (lambda g, x: g.where(g.nodes[1], x, g.nodes[2]), rb.ShapeError, "only rank-0 operands broadcast"),
    (lambda g, x: g.reshape(rb.Graph("g").input("x", 4, rb.f32), 4), rb.ProgramError, "x is a node of another graph"),
    (lambda g, x: g.reshape(object.__new__(rb.Node), 4), rb.ProgramError, "another graph"),
    (lambda g, x: g.set_outputs(x), TypeError, "nodes must be a list"),
    (lambda g, x: g.set_outputs([x, None]), TypeError, r"nodes\[1\] must be a Node"),
    (lambda g, x: g.call(None), TypeError, "must be a Program"),
    (lambda g, x: g.call(rb.Program("echo", [])), rb.ProgramError, "has no output"),
    (lambda g, x: g.call(SCALE, x), rb.ProgramError, "takes 3 inputs, got 1"),
    (lambda g, x: g.call(SCALE, x, x, x), TypeError, "'by' is a Scalar"),
    (lambda g, x: g.call(SCALE, x, 1e300, x), rb.CastError, "argument 2 'by'"),
    (lambda g, x: g.call(SCALE, g.nodes[1], 1, x), rb.DTypeError, r"'x' must be f32\[n\]"),
    (lambda g, x: g.call(SCALE, x, 1, g.nodes[2]), rb.ShapeError, r"'total' must be f32\[4\], got f32\[1\]"),
    (lambda g, x: g.call(SCALE, x, 1, x, dims={"n": 5}), rb.ShapeError, r"'x' must be f32\[5\]"),
    (lambda g, x: g.call(SPREAD), rb.ProgramError, "no input has the dimension 'm'"),
    (lambda g, x: g.call(SPREAD, dims=3), TypeError, "dims must be a dict"),
    (lambda g, x: g.call(SPREAD, dims={"k": 3}), rb.ProgramError, "no dimension 'k'"),
    (lambda g, x: g.call(SPREAD, dims={"m": 2**40}), rb.ShapeError, "overflows"),
]


@pytest.mark.parametrize(("build", "error", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_a_refused_builder_names_the_cause_and_adds_no_node(build, error, message):
    g = rb.Graph("g")
    nodes = [g.input("x", 4, rb.f32), g.zeros(4, rb.bool), g.zeros(1, rb.f32), g.zeros(4, rb.c64)]
    with pytest.raises(error, match=message) as caught:
        build(g, nodes[0])
    assert "Fix: " in str(caught.value)
    assert g.nodes == nodes
