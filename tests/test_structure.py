"""The package keeps its floors, its public names and its light import."""

import re
import shutil
from pathlib import Path

import pytest

import rlxbuf as rb

ROOT = Path(__file__).parent.parent
FLOORS = {
    **dict.fromkeys(["errors", "_csrc", "_pytypes", "_install", "include"], 0),
    **dict.fromkeys(["dtypes", "toolchain"], 1),
    "runtime": 2,
    "buffer": 3,
    "compiler": 4,
    **dict.fromkeys(["kernel", "lanes"], 5),
    "lang": 6,
    **dict.fromkeys(["graph", "dispatch", "scaled", "envs"], 7),
    **dict.fromkeys(["__init__", "__main__", "safetensors", "gymnasium"], 8),
}
SOURCES = [path for path in (ROOT / "rlxbuf").rglob("*") if path.suffix in (".py", ".pyx", ".pxd", ".pxi")]
IMPORT = re.compile(r"^\s*(?:from|c?import) rlxbuf\b(?:\.(\w+))?(?:\.(\w+))?", re.M)


def part_of(path):
    return path.relative_to(ROOT / "rlxbuf").parts[0].partition(".")[0]


def test_a_floor_imports_only_itself_and_lower_floors():
    imports = {(part_of(path), part or "__init__") for path in SOURCES for part, _ in IMPORT.findall(path.read_text())}
    assert ("buffer", "runtime") in imports
    upward = {(user, used) for user, used in imports if user != used and FLOORS[used] >= FLOORS[user]}
    assert upward <= {("__main__", "__init__")}


def cimports(root):
    """For each extension module, the others that it or any file that it includes cimports."""

    def text_of(path):
        text = path.read_text()
        return text + "".join(text_of(path.parent / name) for name in re.findall(r'^include "(.*)"', text, re.M))

    needs = {}
    for path in root.rglob("*.p[xy][dx]"):
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        found = re.findall(r"^from (rlxbuf[\w.]*) cimport (\w*)", text_of(path), re.M)
        used = {source if source.rpartition(".")[2][0] == "_" else f"{source}.{name}" for source, name in found}
        needs.setdefault(module, set()).update(used - {module})
    return needs


def in_cycles(needs):
    while free := {module for module, used in needs.items() if not used & needs.keys()}:
        needs = {module: used for module, used in needs.items() if module not in free}
    return set(needs)


def test_extension_modules_cimport_each_other_without_a_cycle():
    needs = cimports(ROOT / "rlxbuf")
    assert "rlxbuf.buffer.exchange._dlpack_abi" in needs["rlxbuf.buffer._buffer"]
    assert in_cycles(needs) == set()


@pytest.mark.parametrize("included", sorted((ROOT / "rlxbuf").rglob("*.pxi")), ids=lambda path: path.name)
def test_a_cycle_through_any_included_file_is_seen(included, tmp_path):
    root = shutil.copytree(ROOT / "rlxbuf", tmp_path / "rlxbuf", ignore=shutil.ignore_patterns("*.so", "*.py*[ci]"))
    with (root / included.relative_to(ROOT / "rlxbuf")).open("a") as file:
        file.write("from rlxbuf._user cimport thing\n")
    (root / "_user.pxd").write_text("".join(f"from {module} cimport thing\n" for module in cimports(root)))
    assert "rlxbuf._user" in in_cycles(cimports(root))


def test_no_error_is_reworded_in_place():
    assert [path.name for path in SOURCES if re.search(r"error\.args\b", path.read_text())] == []


def test_graphs_load_on_demand(run_python):
    source = """
        import sys, rlxbuf as rb
        print("rlxbuf.graph" in sys.modules, "Graph" in dir(rb), hasattr(rb, "Grape"))
        from rlxbuf import Node
        print(rb.Graph.__name__, Node.__name__)
    """
    assert run_python(source).split() == ["False", "True", "False", "Graph", "Node"]


def test_the_c_core_knows_no_python():
    assert [path for path in (ROOT / "csrc").rglob("*.[ch]") if "Python.h" in path.read_text()] == []


def test_the_namespace_holds_only_the_listed_names():
    names = {name for name in dir(rb) if not name.startswith("_") and not isinstance(getattr(rb, name), type(rb))}
    assert names == {*rb.__all__, "bool"}


def test_the_report_says_why_things_are_unavailable(run_python):
    source = "import runpy; runpy.run_module('rlxbuf', run_name='__main__')"
    report = run_python(source, CC="/nonexistent", CUDA_VISIBLE_DEVICES="", RLXBUF_SIMD="scalar")
    lines = dict(line.split(maxsplit=1) for line in report.splitlines())
    assert lines["rlxbuf"].startswith(rb.__version__)
    assert lines["SIMD"].startswith("scalar")
    assert re.match("unavailable.*Fix:", lines["compiler"])
    assert re.match("unavailable.*Fix:", lines["CUDA"])


def test_an_unbuilt_tree_says_so(tmp_path, run_python):
    shutil.copytree(ROOT / "rlxbuf", tmp_path / "rlxbuf", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    with pytest.raises(AssertionError, match="ImportError: rlxbuf's extension modules are not built.*Fix:"):
        run_python("import rlxbuf")


def test_an_installation_without_its_extension_modules_says_so(run_python):
    with pytest.raises(AssertionError, match="ImportError: rlxbuf's extension modules are not built.*Fix:"):
        run_python("import sys; sys.modules['rlxbuf.runtime._core'] = None; import rlxbuf")
