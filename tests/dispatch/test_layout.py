import pytest

import rlxbuf as rb


def layout(dtype, count, byte_range=None):
    (found,) = rb.Program("p", [rb.Out("y", dtype, "n", byte_range)]).output_layouts(n=count)
    return found


def check_invariants(found, size, start, stop):
    assert (found.full_size, found.read_size, found.word_count) == (size, stop - start, max(1, -(-size // 4)))
    assert found.copy_offset % 4 == found.copy_size % 4 == 0
    end = found.copy_offset + found.copy_size
    assert end <= 4 * found.word_count
    if start == stop:
        assert found.copy_size == found.trim_start == 0
    else:
        assert found.copy_offset + found.trim_start == start
        assert found.trim_start < 4
        assert 0 <= end - stop < 4


def test_every_size_and_range_up_to_64_bytes_keeps_the_invariants():
    for stop in range(65):
        check_invariants(layout(rb.u8, stop), stop, 0, stop)
        for start in range(stop + 1):
            program = rb.Program("p", [rb.Out("y", rb.u8, "n", (start, stop))])
            for size in range(stop, 65):
                check_invariants(*program.output_layouts(n=size), size, start, stop)
            if stop:
                with pytest.raises(rb.LayoutError, match=f"has {stop - 1} bytes, but its byte_range ends at {stop}"):
                    program.output_layouts(n=stop - 1)


@pytest.mark.parametrize(
    ("size", "byte_range", "window"), [(8, (8, 8), (8, 0, 0)), (6, (0, 6), (0, 8, 0)), (16, (5, 10), (4, 8, 1))]
)
def test_the_window_is_the_range_in_whole_words(size, byte_range, window):
    found = layout(rb.u8, size, byte_range)
    assert (found.copy_offset, found.copy_size, found.trim_start) == window


def test_packed_values_round_up_once():
    found = layout(rb.i4, 3)
    assert (found.full_size, found.read_size, found.word_count) == (2, 2, 1)
    check_invariants(layout(rb.i4, 2**63 - 1), 2**62, 0, 2**62)


def test_the_largest_output_ends_one_word_below_2_to_the_64():
    size = 2**64 - 4
    check_invariants(layout(rb.u32, size // 4), size, 0, size)
    for start in range(size - 6, size + 1):
        for stop in range(start, size + 1):
            check_invariants(layout(rb.u16, size // 2, (start, stop)), size, start, stop)


@pytest.mark.parametrize(("dtype", "count"), [(rb.u16, 2**63 - 1), (rb.u32, 2**62), (rb.c128, 2**63 - 1)])
def test_an_output_whose_words_pass_2_to_the_64_is_refused(dtype, count):
    with pytest.raises(rb.ShapeError, match="'y' overflows 64 bits"):
        layout(dtype, count)


@pytest.mark.parametrize("byte_range", [(4, 2), (0, 17), (0, 2**64 - 1), (0, 2**64), (-1, 2)])
def test_a_range_that_is_reversed_or_outside_is_refused(byte_range):
    with pytest.raises(rb.LayoutError, match="byte_range"):
        layout(rb.u8, 16, byte_range)


def test_there_is_a_layout_for_each_written_parameter():
    params = [rb.In("a", rb.u8, 1), rb.InOut("b", rb.u16, 1), rb.Scalar("k", rb.u8), rb.Out("c", rb.f64, ())]
    found = rb.Program("p", params).output_layouts()
    assert [(each.binding, each.name, each.full_size) for each in found] == [(1, "b", 2), (3, "c", 8)]
    with pytest.raises(rb.ProgramError, match="has no output"):
        rb.Program("p", params[:1]).output_layouts()
