"""Builds the extension modules. RLXBUF_BUILD chooses one of VARIANTS."""

import os
import shutil
import sys
from pathlib import Path

from Cython import __version__ as cython_version
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path("csrc")
OWNER_OF_CSRC = "rlxbuf.runtime._core"  # linked into two modules, its state would exist twice

SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=undefined"]
VARIANTS = {  # compiler flags, linker flags
    "release": (["-g0"], ["-s"] if sys.platform == "linux" else []),
    "profile": (["-g0"], []),  # keeps the symbols
    "sanitize": (["-O1", "-g1", "-DRLX_NO_POOL", *SANITIZE], SANITIZE),
    "coverage": (["-O0", "--coverage"], ["--coverage"]),
}
VARIANT = os.environ.get("RLXBUF_BUILD", "release")
READY_OBJECTS = os.environ.get("RLXBUF_CSRC_OBJECTS", "").split()  # csrc/, if `make` has compiled it for this variant
FAULTY_CYTHON = ("3.3.0", "3.3.1", "3.3.2")  # for any later one, tests/trust/test_out_of_memory.py tells

DIRECTIVES = {
    "language_level": 3,
    "allow_none_for_extension_args": False,
    "annotation_typing": False,
    "auto_pickle": False,
    "autotestdict": False,
    "binding": False,
    "cdivision": True,
    "embedsignature": True,
    "embedsignature.format": "clinic",
    "optimize.unpack_method_calls": False,
}


def extension(source: Path) -> Extension:
    name = ".".join(source.with_suffix("").parts)
    compile_flags, link_flags = VARIANTS[VARIANT]
    owns_csrc = name == OWNER_OF_CSRC
    return Extension(
        name,
        [str(source), *(sorted(map(str, CSRC.rglob("*.c"))) if owns_csrc and not READY_OBJECTS else [])],
        extra_objects=READY_OBJECTS if owns_csrc else [],
        include_dirs=[str(CSRC), "rlxbuf"],
        depends=sorted(map(str, CSRC.rglob("*.h"))),
        extra_compile_args=[
            "-O3" if owns_csrc else "-O2",
            "-std=c11",
            "-ffp-contract=off",
            "-fvisibility=hidden",
            *(["-fno-plt"] if sys.platform == "linux" else []),
            *compile_flags,
        ],
        extra_link_args=["-pthread", *link_flags],
    )


def mend_list_comprehensions(generated: Path) -> None:
    """Cython 3.3 frees a comprehension's item twice when the list cannot grow. Leave that to the caller."""
    text = generated.read_text(encoding="utf-8")
    faulty = "int result = PyList_Append(list, x);\n    Py_DECREF(x);"
    mended = faulty.replace("Py_DECREF", "if (result == 0) Py_DECREF")
    if faulty in text:
        generated.write_text(text.replace(faulty, mended), encoding="utf-8")
    elif cython_version in FAULTY_CYTHON and "__Pyx_ListComp_AppendAndDecref" in text and mended not in text:
        sys.exit(f"mend_list_comprehensions no longer matches {generated}. Fix: update it, or use Cython 3.2.")


class Build(build_ext):
    """Runs Cython only when something is compiled, and ships csrc/portable, which kernels need at run time."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        options = {"build_dir": "build/cython", "compiler_directives": DIRECTIVES, "quiet": True}
        translated = cythonize(self.extensions, nthreads=self.parallel, **options)
        for module, result in zip(self.extensions, translated, strict=True):
            module.sources = result.sources
            mend_list_comprehensions(Path(module.sources[0]))
        self.extensions.sort(key=lambda module: module.name != OWNER_OF_CSRC)  # the slowest starts first
        super().build_extensions()

    def run(self) -> None:
        root = Path() if self.inplace else Path(self.build_lib)
        super().run()
        shipped = root / "rlxbuf/toolchain/_portable"
        shutil.rmtree(shipped, ignore_errors=True)
        shutil.copytree(CSRC / "portable", shipped)


if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(
        ext_modules=[extension(source) for source in sorted(Path("rlxbuf").rglob("*.pyx"))],
        cmdclass={"build_ext": Build},
        license="MIT",  # no form of it in pyproject.toml suits setuptools both before and after 77
    )
