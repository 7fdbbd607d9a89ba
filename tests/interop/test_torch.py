import gc

import numpy as np
import pytest
import torch
from buffer.foreign import WHOLE, sample
from buffer.test_remedies import ADD as ADD_TO
from buffer.test_remedies import follow

import rlxbuf as rb


@pytest.fixture(scope="module")
def axpy():
    params = [rb.InOut("y", rb.f32, "n"), rb.In("x", rb.f32, "n"), rb.Scalar("a", rb.f32)]
    return rb.Program("axpy", params, body="y[i] += a * x[i];").compile()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 4)])
@pytest.mark.parametrize("name", WHOLE)
def test_every_whole_type_is_shared_both_ways(name, shape):
    buffer = sample(name, shape)
    tensor = torch.from_dlpack(buffer)
    assert (tensor.dtype, tensor.shape, tensor.tolist()) == (getattr(torch, name), shape, buffer.tolist())
    theirs = tensor.clone()
    for back in (rb.wrap(theirs), rb.from_dlpack(theirs)):
        assert (back.dtype, back.shape, back.tolist(), back.readonly) == (buffer.dtype, shape, buffer.tolist(), False)
        assert not buffer.size or (tensor.data_ptr(), back.ptr) == (buffer.ptr, theirs.data_ptr())
    assert rb.dtype(tensor.dtype) == buffer.dtype


def test_fp4_is_shared_in_pairs():
    buffer = rb.array([[0.5, 1, -6, 3]], rb.f4e2m1)
    tensor = torch.from_dlpack(buffer)
    assert (tensor.dtype, tensor.shape) == (torch.float4_e2m1fn_x2, (1, 2))
    assert tensor.view(torch.uint8).tolist() == [[0x21, 0x5F]]
    assert (rb.wrap(tensor).ptr, rb.wrap(tensor).tolist()) == (buffer.ptr, buffer.tolist())
    assert rb.array(tensor.T.expand(2, 2)).tolist() == [[0.5, 1, 0.5, 1], [-6, 3, -6, 3]]


@pytest.mark.parametrize(("name", "count"), [("int4", 4), ("uint4", 4), ("float4_e2m1fn", 3)])
def test_torch_refuses_the_packed_forms_that_it_lacks(name, count):
    with pytest.raises(BufferError, match="Unsupported"):
        torch.from_dlpack(rb.zeros(count, name))


@pytest.mark.parametrize("name", WHOLE)
def test_strided_tensor_is_copied_but_not_shared(name):
    tensor = torch.from_dlpack(sample(name, (3, 4)))
    for view in (tensor.T, tensor[:, 1::2], tensor[1].expand(2, 4)):
        assert rb.array(view).tolist() == view.tolist()
        with pytest.raises(rb.LayoutError, match="not C-contiguous.*rb.array"):
            rb.wrap(view)
    assert rb.wrap(tensor[1:, :][:1, 1:3]).tolist() == tensor[1:2, 1:3].tolist()


def test_tensor_that_requires_grad_is_copied_but_not_shared(axpy):
    weight = torch.nn.Parameter(torch.ones(2))
    assert rb.array(weight).tolist() == rb.wrap(weight.detach()).tolist() == [1, 1]
    for call in (rb.wrap, lambda tensor: axpy.run(tensor, torch.ones(2), 1.0)):
        with pytest.raises(BufferError, match=r"requires grad.*detach\(\)"):
            call(weight)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.tensor([1 + 2j, 3j]).conj(), "conjugation"),
        (torch.tensor([1 + 2j]).conj().imag, "negation"),
        (torch.tensor([1 + 2j, 3j]).conj().imag.as_strided((3,), (1,)), "negation"),
    ],
)
def test_lazy_conjugate_or_negation_is_copied_but_not_shared(tensor, message):
    copy = rb.array(tensor)
    assert copy.tolist() == tensor.resolve_conj().resolve_neg().tolist()
    for call in (rb.wrap, copy.copy_from):
        with pytest.raises(rb.LayoutError, match=f"pending {message}.*rb.array"):
            call(tensor)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensor_without_plain_memory_is_refused():
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(4096)[2048:]
    masked = torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))
    for tensor in (torch.ones(2, device="meta"), torch.eye(2).to_sparse(), fake, masked):
        for call in (rb.wrap, rb.array, rb.zeros(tuple(tensor.shape), rb.f32).copy_from):
            with pytest.raises((BufferError, rb.LayoutError), match="Fix: "):
                call(tensor)
    with pytest.raises(rb.DTypeError, match="not supported"):
        rb.wrap(torch.zeros(2, dtype=torch.float8_e4m3fnuz))


def test_kernel_works_on_tensors_in_place_without_their_python_export(axpy, monkeypatch):
    monkeypatch.delattr(torch.Tensor, "__dlpack__")
    with torch.inference_mode():
        y, x = torch.ones(4), torch.nn.Parameter(torch.arange(4.0), requires_grad=False)
    before = rb.stats().allocations
    axpy.run(y[1:], x[:3], 2.0)
    assert (y.tolist(), rb.wrap(x).tolist(), rb.stats().allocations) == ([1, 1, 3, 5], [0, 1, 2, 3], before)
    with pytest.raises(rb.DTypeError, match="'x' must be f32"):
        axpy.run(y, x.double(), 1.0)
    with pytest.raises(rb.LayoutError, match="overlap"):
        axpy.run(y[1:], y[:3], 1.0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: torch.tensor([1 + 2j, 3j]).conj().imag.as_strided((2,), (1,)), rb.LayoutError),
        (lambda: torch.ones(4)[::2], rb.LayoutError),
        (lambda: torch.ones(1).expand(2), rb.LayoutError),
        (lambda: torch.frombuffer(bytearray(9), dtype=torch.float32, offset=1), rb.LayoutError),
        (lambda: torch.ones(2, requires_grad=True), BufferError),
        (lambda: torch.ones(2).to_sparse(), BufferError),
        (lambda: torch.ones(2, device="meta"), (BufferError, rb.LayoutError)),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(2)), BufferError),
        (lambda: torch.zeros(2, dtype=torch.float8_e4m3fnuz), rb.DTypeError),
        (lambda: torch.zeros(2, dtype=torch.complex64), rb.DTypeError),
        (lambda: torch.ones(3), rb.ShapeError),
        (lambda: torch.ones(2, 1, 1, 1, 1), rb.ShapeError),
    ],
)
def test_kernel_refuses_what_wrap_would_and_names_the_argument(axpy, make, error):
    y = torch.ones(2)
    with pytest.raises(error, match="argument 2 'x'"):
        axpy.run(y, make(), 1.0)
    assert y.tolist() == [1, 1]


@pytest.mark.parametrize("call", ["run", "reset_lanes"])
def test_memory_is_located_after_the_tensor_has_answered(axpy, call):
    class Moves(torch.Tensor):
        def is_neg(self):
            self.data = torch.zeros(2)
            return False

    before = torch.zeros(2)
    y = torch.Tensor._make_subclass(Moves, before)
    if call == "run":
        axpy.run(y, torch.ones(2), 3.0)
    else:
        rb.reset_lanes(y, 3.0, np.ones(2, bool))
    assert (y.tolist(), before.tolist()) == ([3, 3], [0, 0])


def test_tensor_without_a_table_goes_through_its_python_export(axpy):
    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    y = torch.ones(2).as_subclass(Older)
    axpy.run(y, torch.ones(2), 2.0)
    assert rb.wrap(y).tolist() == [3, 3]


def test_wrapped_memory_survives_the_tensor_and_the_swap_of_its_data():
    layer = torch.nn.Linear(512, 512).requires_grad_(False)
    expected, buffer = layer.weight.clone(), rb.wrap(layer.weight)
    storage = torch.multiprocessing.reductions.StorageWeakRef(layer.weight.untyped_storage())
    layer.half()
    del layer
    gc.collect()
    assert not storage.expired()
    assert torch.equal(torch.from_dlpack(buffer), expected)
    del buffer
    assert storage.expired()


def test_tensor_keeps_our_block_until_its_last_view_goes():
    before = rb.stats().live_blocks
    view = torch.from_dlpack(rb.full(4, 3, rb.f32))[1:]
    assert (view.tolist(), rb.stats().live_blocks) == ([3, 3, 3], before + 1)
    del view
    assert rb.stats().live_blocks == before


def test_casts_keep_subnormals_after_torch_flushes_them(threads):
    threads(2)
    tiny = rb.full(1 << 18, 0x00010000, rb.u32).view(rb.f32)
    assert torch.set_flush_denormal(True)
    try:
        flags, narrow, wide = tiny.astype(rb.bool), tiny.astype(rb.bf16), tiny.astype(rb.f64)
        state = rb.zeros(1, rb.i32)
        rb.reset_lanes(state, 7, tiny[:1])
        scalar = rb.full(1, 2.0**-133, rb.f32)
        still_flushing = (torch.from_dlpack(tiny[:1]) * 1).view(torch.int32).item() == 0
    finally:
        torch.set_flush_denormal(False)
    assert flags.numpy().all() and np.all(narrow.view(rb.u16).numpy() == 1) and np.all(wide.numpy() == 2.0**-133)
    assert (state.item(), scalar.view(rb.u32).item(), still_flushing) == (7, 0x00010000, True)


def test_documented_traps_of_torch_are_still_there():
    memory = bytearray(4)
    torch.from_dlpack(rb.wrap(memoryview(memory).toreadonly())).fill_(1)
    assert memory == b"\1\1\1\1"
    misread = torch.asarray(rb.zeros((2, 2), rb.i16))
    assert (misread.dtype, misread.shape) == (torch.float32, (2,))
    observation, weight = rb.full(1, 2, rb.f32), torch.ones(1, requires_grad=True)
    loss = (weight * torch.from_dlpack(observation)).sum()
    observation.fill(5)
    loss.backward()
    assert weight.grad.item() == 5


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.arange(1, 5),
        lambda: torch.arange(1, 5, dtype=torch.int32).repeat_interleave(2)[::2],
        lambda: torch.arange(1.0, 5.0).repeat_interleave(2)[::2],
    ],
)
def test_the_fix_for_a_tensor_works_as_it_stands(make):
    run, x, y = ADD_TO.compile().run, make(), make()
    follow("run(x, y)", "x", run=run, x=x, y=(total := rb.zeros(4, rb.i32)))
    follow("run(x, y)", "y", run=run, x=total, y=y, torch=torch)
    assert y.tolist() == [2, 4, 6, 8]


def test_the_fix_for_a_sparse_tensor_works_as_it_stands():
    follow("run(x, y)", "x", run=ADD_TO.compile().run, x=torch.arange(4).to_sparse(), y=(y := rb.zeros(4, rb.i32)))
    assert y.tolist() == [0, 1, 2, 3]


def test_flush_to_zero_left_by_torch_changes_nothing():
    tiny = rb.array([1e-45] * 100, rb.f32)
    assert torch.set_flush_denormal(True)
    try:
        flags, wide = tiny.astype(rb.bool), tiny.astype(rb.f64)
    finally:
        torch.set_flush_denormal(False)
    assert flags.tolist() == [True] * 100
    assert wide.tolist() == [2.0**-149] * 100
