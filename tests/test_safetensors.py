"""Files are read as the format says, and damaged ones are refused. tests/interop has the safetensors package."""

import contextlib
import json
import os
import random

import numpy as np
import pytest

import rlxbuf as rb
from rlxbuf.safetensors import load_file, load_metadata, save_file

SAVED = "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 f8e4m3 f8e5m2 f8e8m0 f4e2m1"


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def contents(buffers):
    return {name: (x.dtype, x.shape, bytes(x.to_host().host_bytes())) for name, x in buffers.items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def some_buffers(r, device="cpu"):
    found = {}
    for k, name in enumerate(SAVED.split()):
        dtype, shape = getattr(rb, name), r.choice([(2,), (0, 4), (3, 2), (1, 1, 6), *[()] * (name != "f4e2m1")])
        found[f'größe "{k}"'] = rb.decode(r.randbytes(dtype.nbytes(int(np.prod(shape)))), dtype, shape).to_device(
            device
        )
    return found


def test_every_type_comes_back_with_its_metadata_and_is_mapped(path, device):
    buffers = some_buffers(random.Random(0), device)
    save_file(buffers, path, {"format": "pt"})
    before = rb.stats().allocations
    assert contents(load_file(path)) == contents(buffers)
    assert rb.stats().allocations == before or device != "cpu"
    assert {each.device for each in load_file(path, device).values()} == {rb.Device(device)}
    assert load_metadata(path) == {"format": "pt"}


@pytest.mark.parametrize("skew", range(4))
def test_data_at_any_offset_is_read_and_writes_never_reach_the_file(path, skew):
    text = json.dumps({"w": entry(shape=[2], offsets=[0, 8])}).encode()
    path.write_bytes(content := framed(text + b" " * (-len(text) % 4 + skew), np.float32([1, 2]).tobytes()))
    w = load_file(path)["w"]
    assert (w.tolist(), w.ptr % 4, load_metadata(path)) == ([1, 2], 0, {})
    w.fill(7)
    assert path.read_bytes() == content


def test_a_file_can_be_saved_over_while_it_is_mapped(path):
    save_file({"w": np.arange(5000)}, path)
    old = load_file(path)
    save_file({"half": old["w"][:2500]}, path)
    assert (old["w"].tolist()[-1], load_file(path)["half"].tolist()[-1]) == (4999, 2499)


DAMAGED = {
    "empty": (b"", "length is impossible"),
    "text": (b"version https://git-lfs", "length is impossible"),
    "cut header": (framed({"w": entry()})[:20], "length is impossible"),
    "not json": (framed(b"{nope"), "Expecting"),
    "not utf-8": (framed(b'{"\xff": 1}'), "decode"),
    "deep": (framed(b"[" * 200_000), "recursion|Stack overflow"),
    "list": (framed([]), "no JSON object"),
    "repeat": (framed(b'{"w": {}, "w": {}}'), "repeats a name"),
    "metadata": (framed({"__metadata__": {"a": 1}}), "not all text"),
    "no entry": (framed({"w": 3}), "'w' lacks"),
    "negative": (framed({"w": entry(shape=[-1, -1])}, bytes(4)), "'w' lacks"),
    "fraction": (framed({"w": entry(offsets=[0, 4.0])}, bytes(4)), "'w' lacks"),
    "dtype": (framed({"w": entry("F33")}, bytes(4)), "unknown dtype 'F33'"),
    "size": (framed({"w": entry(shape=[2**40, 2**40])}, bytes(4)), "but has 4 bytes"),
    "reversed": (framed({"w": entry(offsets=[4, 0])}, bytes(4)), "but has -4 bytes"),
    "cut data": (framed({"w": entry()}, bytes(3)), "tensors end at byte"),
    "extra data": (framed({"w": entry()}, bytes(5)), "tensors end at byte"),
    "overlap": (framed({"a": entry(), "b": entry()}, bytes(4)), "overlap"),
    "gap": (framed({"w": entry(offsets=[4, 8])}, bytes(8)), "after a gap"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_refused(path, damage):
    content, message = DAMAGED[damage]
    path.write_bytes(content)
    with pytest.raises(rb.LayoutError, match=f"no valid safetensors file: .*({message}).* Fix: "):
        load_file(path)


def test_a_header_over_100_mb_is_refused_unread(path):
    path.write_bytes((10**8 + 1).to_bytes(8, "little"))
    os.truncate(path, 2 * 10**8)
    with pytest.raises(rb.LayoutError, match="over 100 MB"):
        load_metadata(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [(entry("F8_E4M3FNUZ", [4]), "no buffer holds"), (entry("U8", [0, 2**62, 2**62], [0, 0]), "Fix")],
)
def test_a_valid_tensor_that_no_buffer_holds_is_named(path, header, message):
    path.write_bytes(framed({"odd": header}, bytes(header["data_offsets"][1])))
    with pytest.raises(rb.Error, match=f"tensor 'odd' in .*{message}"):
        load_file(path)


def spoiled(r, content):
    """A copy of a valid file with one thing changed: its length, a byte, or a part of its header."""
    base, how = 8 + int.from_bytes(content[:8], "little"), r.randrange(4)
    if how == 0:
        return content[: r.randrange(len(content))] if r.random() < 0.8 else content + bytes(r.randint(1, 9))
    if how == 1:
        at = r.randrange(base)
        return content[:at] + bytes([r.choice(b'0123456789{}[]",:-e. \xff')]) + content[at + 1 :]
    header = json.loads(content[8:base])
    target = header[r.choice([*header])]
    key, odd = r.choice([*target]), r.choice([-1, 0, 1, 2, 8, 2**63, 2**64, 1.0, True, None, "F32", "F4", [], [[]], {}])
    if how == 2 and isinstance(target[key], list) and target[key]:
        target[key][r.randrange(len(target[key]))] = odd
    else:
        target[key] = odd
    return framed(header, content[base:])


def test_a_spoiled_file_is_refused_clearly_or_is_whole(path):
    r, refused = random.Random(1), []
    save_file(some_buffers(r), path, {"a": "b"})
    content = path.read_bytes()
    for _ in range(600):
        path.write_bytes(changed := spoiled(r, content))
        try:
            found = load_file(path)
        except rb.Error as error:
            refused.append(str(error))
            continue
        data = b"".join(bytes(each.host_bytes()) for each in found.values())
        assert data == changed[8 + int.from_bytes(changed[:8], "little") :]
    assert 450 < len(refused) < 600
    assert all("Fix: " in message and len(message) < 1000 for message in refused)


@pytest.mark.parametrize(
    ("buffers", "metadata", "message"),
    [
        ([1], None, "must map names"),
        ({1: np.ones(1)}, None, "must map names"),
        ({"__metadata__": np.ones(1)}, None, "rename it"),
        ({"w": np.ones(1)}, {"a": 1}, "strings to strings"),
        ({"w": np.ones(1)}, {"a": "x" * 10**8}, "over 100 MB"),
        ({"w": np.ones(4)[::2]}, None, "'w'.*Fix"),
        ({"w": np.ones(1, complex)}, None, "'w' is c128"),
    ],
    ids=range(7),
)
def test_a_refused_save_leaves_the_old_file(path, buffers, metadata, message):
    path.write_bytes(b"old")
    with pytest.raises((TypeError, ValueError), match=message):
        save_file(buffers, path, metadata)
    assert (path.read_bytes(), [*path.parent.iterdir()]) == (b"old", [path])


def test_saving_refuses_what_it_cannot_do(path, monkeypatch):
    with pytest.raises(rb.LayoutError, match="odd number"):
        save_file({"w": rb.zeros(3, rb.f4e2m1)}, path)
    with rb.capture(), pytest.raises(rb.CaptureError):
        save_file({}, path)
    for bad, kind in (path.parent, OSError), (path / "inner", FileNotFoundError), (3, TypeError):
        with pytest.raises(kind, match="Fix: "):
            save_file({}, bad)
    path.touch()
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anything
    with pytest.raises(PermissionError):
        save_file({}, path)


def test_a_save_that_fails_midway_leaves_the_old_file_and_no_other(path, monkeypatch):
    def fill_the_disk(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with contextlib.suppress(OSError):
        save_file({"w": np.ones(9)}, path)
    assert (path.read_bytes(), [*path.parent.iterdir()]) == (b"old", [path])


def test_an_old_file_keeps_its_mode_and_its_symbolic_link(path):
    path.touch(0o640)
    (link := path.with_name("link")).symlink_to(path)
    save_file({"w": np.ones(1)}, link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, [*load_file(path)]) == (True, 0o640, ["w"])
