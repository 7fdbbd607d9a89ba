"""Output layouts."""

import pytest

import rlxbuf as rb


def program(dtype, shape, byte_range=None):
    return rb.Program("p", [rb.In("x", rb.f32, "m"), rb.Out("y", dtype, shape, byte_range)])


@pytest.mark.parametrize(
    ("dtype", "shape", "byte_range", "sizes", "window"),
    [
        (rb.i4, 3, None, (2, 1, 2), (0, 4, 0)),
        (rb.f32, 0, None, (0, 1, 0), (0, 0, 0)),
        (rb.u8, 8, (8, 8), (8, 2, 0), (8, 0, 0)),
        (rb.u8, 8, (5, 5), (8, 2, 0), (4, 0, 0)),
        (rb.u8, 6, (0, 6), (6, 2, 6), (0, 8, 0)),
        (rb.f32, (2, 2), (5, 10), (16, 4, 5), (4, 8, 1)),
        (rb.f32, 2**40, None, (2**42, 2**40, 2**42), (0, 2**42, 0)),
    ],
)
def test_a_layout_widens_its_range_to_whole_words(dtype, shape, byte_range, sizes, window):
    (layout,) = program(dtype, shape, byte_range).output_layouts()
    assert (layout.binding, layout.name) == (1, "y")
    assert (layout.full_size, layout.word_count, layout.read_size) == sizes
    assert (layout.copy_offset, layout.copy_size, layout.trim_start) == window


def test_layouts_follow_the_dimensions_and_compare_by_value():
    made = program(rb.f64, ("self", 3))
    assert made.output_layouts(self=2)[0].full_size == 48
    assert made.output_layouts(self=2) == made.output_layouts(self=2, m=9) != made.output_layouts(self=3)
    assert len({*made.output_layouts(self=2), *made.output_layouts(self=2)}) == 1


@pytest.mark.parametrize(
    ("made", "dims", "error", "message"),
    [
        (rb.Program("p", [rb.In("x", rb.f32, 1)]), {}, rb.ProgramError, "program 'p' has no output"),
        (program(rb.u8, "n"), {}, rb.ProgramError, "argument 2 'y'.*dimension 'n', whose size is unknown"),
        (program(rb.u8, "n"), {"k": 1}, rb.ProgramError, "there is no dimension 'k'"),
        (program(rb.u8, "n"), {"n": -1}, rb.ShapeError, "dimension 'n' is negative or too large"),
        (program(rb.u8, "n"), {"n": 2**63}, rb.ShapeError, "dimension 'n' is negative or too large"),
        (program(rb.u8, "n"), {"n": 1.0}, TypeError, "dimension 'n' needs an integer"),
        (program(rb.u8, ("n", "n")), {"n": 2**32}, rb.ShapeError, "argument 2 'y'.*overflows 64 bits"),
        (program(rb.f64, "n"), {"n": 2**62}, rb.ShapeError, "argument 2 'y'.*overflows 64 bits"),
        (program(rb.u8, 8, (4, 9)), {}, rb.LayoutError, "has 8 bytes, but its byte_range ends at 9"),
        (program(rb.u8, 8, (0, 2**64 - 1)), {}, rb.LayoutError, f"byte_range ends at {2**64 - 1}"),
    ],
)
def test_a_layout_that_cannot_be_planned_is_refused(made, dims, error, message):
    with pytest.raises(error, match=message):
        made.output_layouts(**dims)
