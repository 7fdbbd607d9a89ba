"""Compile C for this machine with the system's compiler, and load the result."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from rlxbuf.errors import ProgramError
from rlxbuf.toolchain import _cache, _gcc, _process, _sources
from rlxbuf.toolchain._library import Library

_FLAGS = (
    "-std=gnu11",
    "-O3",
    "-fPIC",
    "-fno-lto",
    # Undoes whatever CC holds. It comes first because it resets the next three.
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fsigned-char",
    "-fdiagnostics-color=never",
    *("-Wall", "-Wextra", "-Wno-error"),
    *("-Werror=implicit-function-declaration", "-Werror=implicit-int", "-Werror=incompatible-pointer-types"),
    *("-Werror=int-conversion", "-Werror=return-type"),
)
_CLANG_FLAGS = ("-fbracket-depth=1024", "-fno-caret-diagnostics")
# The compilers' faults lie in what these turn off: their vectorisers, and what they know of libm.
_GENERATED_FLAGS = ("-O2", *_gcc.NO_VECTORS, "-fno-builtin", "-falign-loops=32", "-w")
_LINK = (
    "-shared",
    "-lm",
    "-w",
    # Or a fast-math flag in CC would link code that turns on flush-to-zero for the whole process.
    *("-O3", "-fno-fast-math", "-fno-unsafe-math-optimizations"),
    # Without -Bsymbolic, a call to a function of the user's named `step` or `index` would reach libc's.
    *(() if sys.platform == "darwin" else ("-Wl,-z,defs", "-Wl,-Bsymbolic")),
)
_UNKNOWN_TARGET = re.compile("-m(arch|cpu|tune|prefer-vector-width)")
_OUTSIDE_A_FUNCTION = re.compile("braced-group within expression|statement expression not allowed")
_NAMES_A_FILE = ("-l", "-Wl,", "-Wp,", "-Wa,", "-X", "-B", "-T", "@", "-include", "--include", "-imacros", "-fplugin")

_COMPILER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "SDKROOT")
_CPUINFO_FIELDS = frozenset(
    ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU implementer", "CPU part", "cpu", "isa")
)
_NO_COMPILER_FIX = (
    'run `pip install "rlxbuf[compiler]"`, which brings one; or install gcc or clang, set CC to a C compiler, or give '
    "the program a ready function with native="
)

_libraries: WeakValueDictionary[str, Library] = WeakValueDictionary()


def load(source: str, *, what: str, is_long: bool = False, is_generated: bool = False) -> Library:
    """Compile and load ``source``. ``what`` names it in errors, as in ``"program 'step'"``.

    ``is_long`` says that it is one function of thousands of tokens, once all is inlined. ``is_generated`` says that it
    comes from a Python kernel.
    """
    build = _Build(source, what, is_long, is_generated)
    if any(word.startswith(_NAMES_A_FILE) or word.endswith((".a", ".o", ".so")) for word in build.compiler[1:]):
        return Library(*build.run("shared object"), what)  # not cached: its inputs are unknown
    flags = (*_FLAGS, *_CLANG_FLAGS, *build.gcc_flags, *build.own_flags, *_gcc.BUILD_FLAGS, *_target_flags(), *_LINK)
    flags += _gcc.GENERATED_FLAGS
    key = _cache.key(source, build.included, _cpu(), _gcc.GUARDS_VERSION, *_identity(build.compiler), *flags)
    library = _libraries.get(key)
    if library is None:
        library = Library(*_cache.fetch(key, lambda: build.run("shared object"), build.is_current), what)
        if not build.is_stale:
            # No lock, which a fork could leave held: threads that race here at worst load the code twice.
            library = _libraries.setdefault(key, library)
    return library


def assembly(source: str, *, what: str) -> str:
    """Return the assembly of ``source`` as `load` would build it."""
    return _Build(source, what).run("assembly")[0].decode(errors="replace")


def describe() -> str:
    """Return one line on the compiler for the installation report. Never raises."""
    try:
        compiler = _compiler("a program's body")
        with _process.scratch_folder() as folder:
            (result,) = _process.run([[*compiler, "--version"]], folder)
    except (ProgramError, OSError) as error:
        return f"unavailable: {error}"
    if result.status != 0:
        return f"unavailable: `{shlex.join(compiler)} --version` ended with status {result.status}"
    version = result.output.strip().partition("\n")[0]
    return f"{shlex.join([*compiler, *_target_flags()])} ({version})"


def _compiler(what: str) -> list[str]:
    setting = os.environ.get("CC", "")
    try:
        words = shlex.split(setting)
    except ValueError as error:
        raise ProgramError(f"cannot compile {what}: CC={setting!r} is malformed ({error})", fix="correct CC") from None
    for name in words[:1] or ("cc", "gcc", "clang"):
        path = shutil.which(name)
        if path:
            return [os.path.abspath(path), *words[1:]]
    if words:
        raise ProgramError(
            f"{what} needs a C compiler, but CC names {words[0]!r}, which was not found",
            fix="correct CC or unset it, or give the program a ready function with native=",
        )
    zig = importlib.util.find_spec("ziglang")
    if zig and zig.origin:
        return [os.path.join(os.path.dirname(zig.origin), "zig"), "cc"]
    raise ProgramError(f"{what} needs a C compiler, but none of cc, gcc and clang is on PATH", fix=_NO_COMPILER_FIX)


def _identity(compiler: Sequence[str]) -> list[str]:
    """Tell compilers apart without running them. Every word counts, since the first may be a wrapper like ccache."""
    parts = [*compiler, *(os.environ.get(name, "") for name in _COMPILER_VARIABLES)]
    for word in compiler:
        path = None if word.startswith("-") else shutil.which(word)
        if path:
            status = os.stat(path)
            parts.append(f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}")
    return parts


@functools.cache
def _cpu() -> str:
    """Identify what "native" means here: a home folder may be shared by unlike machines."""
    system = os.uname()
    fields = []
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
            for line in file:
                if not line.strip():  # the end of the first processor
                    break
                if line.partition(":")[0].strip() in _CPUINFO_FIELDS:
                    fields.append(line)
    except OSError:
        fields = []
    libc = os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else None
    return f"{system.sysname} {system.machine} {libc} {''.join(fields) or system.nodename}"


def has_vectors() -> bool:
    return os.environ.get("RLXBUF_SIMD", "") != "scalar"


def _target_flags() -> tuple[str, ...]:
    machine = os.uname().machine
    level = os.environ.get("RLXBUF_SIMD", "")
    if not has_vectors():
        return (*_gcc.NO_VECTORS, "-march=x86-64") if machine == "x86_64" else _gcc.NO_VECTORS
    if machine == "x86_64":
        return ("-march=native", "-mno-avx512f" if level == "avx2" else "-mprefer-vector-width=512")
    return ("-mcpu=native",) if machine in ("aarch64", "arm64") else ()


def _system_wrappers() -> dict[str, str]:
    """The prelude's macros (``abs``, ``sqrt``, ...) would mangle the system's declarations of the same names, so the
    system headers that hold those get a wrapper that lifts the macros while they are read."""
    macros = re.findall(r"^#define ([a-z]\w*)\(", _sources.read("prelude.h"), re.MULTILINE)
    lift = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in macros)
    restore = "".join(f'#pragma pop_macro("{name}")\n' for name in macros)
    return {
        name: f"#pragma GCC system_header\n#ifdef RLX_PRELUDE_H\n{lift}#include_next <{name}>\n{restore}"
        f"#else\n#include_next <{name}>\n#endif\n"
        for name in ("math.h", "stdlib.h")
    }


class _Build:
    """The runs of the compiler for one source."""

    def __init__(self, source: str, what: str, is_long: bool = False, is_generated: bool = False) -> None:
        self.own_flags = _GENERATED_FLAGS if is_generated else ()
        self.gcc_flags = (*_gcc.FLAGS, *(_gcc.LONG_TEXT_FLAGS if is_long else ()))
        self.compiler = _compiler(what)
        self._source, self._what = source, what
        self._target = _target_flags()
        self._folder = ""
        self.included, self.is_stale = self._preprocess(), False

    def is_current(self) -> bool:
        """Whether the files are still as `included` found them."""
        self.is_stale = self._preprocess() != self.included
        return not self.is_stale

    def _preprocess(self) -> str:
        """The source with the files that it includes today; empty, and no process, if those are the compiler's own."""
        if self.own_flags or not _sources.reads_files(self._source):
            return ""
        return self.run("preprocessed")[0].decode(errors="replace")

    def run(self, product: str) -> tuple[bytes, str]:
        """Returns the "preprocessed" text, the "assembly" or the "shared object", and the compiler's warnings."""
        try:
            with _process.scratch_folder() as self._folder:
                for part in "source", "system":
                    Path(self._folder, part).mkdir()
                Path(self._folder, "source/rlx_kernel.c").write_text(self._source, encoding="utf-8", errors="replace")
                for name, text in _system_wrappers().items():
                    Path(self._folder, "system", name).write_text(text, encoding="utf-8")
                if product == "preprocessed":
                    return self._product(self._translate(["-E", "-P"])[0], "0"), ""
                log = self._compile()
                if product == "assembly":
                    return Path(self._folder, "0").read_bytes(), log
                source, library = f"{self._folder}/kernel.s", f"{self._folder}/kernel.so"
                os.rename(f"{self._folder}/0", source)
                (result,) = _process.run([[*self.compiler, *self._target, source, "-o", library, *_LINK]], self._folder)
                return self._product(result, "kernel.so"), log
        except OSError as error:
            raise ProgramError(
                f"cannot run {self.compiler[0]} on {self._what} ({error})",
                fix="check that CC names a working C compiler and TMPDIR a writable folder",
            ) from None

    def _translate(self, *variants: Sequence[str]) -> list[_process.Result]:
        """Runs the compiler with each list of flags at once. Variant k writes the file named k."""
        # Files are found as for a source in the working folder. Ours come last, for bodies that include them by name.
        search = [
            "-iquote",
            ".",
            "-I",
            f"{self._folder}/system",
            *(f"-idirafter{own}" for own in _sources.HEADER_FOLDERS),
        ]
        common = [*self.compiler, *_FLAGS, *self._target, *search, f"{self._folder}/source/rlx_kernel.c"]
        commands = [[*common, *flags, "-o", f"{self._folder}/{k}"] for k, flags in enumerate(variants)]
        first = Path(self._folder, "0")
        first.unlink(missing_ok=True)
        results = _process.run(commands, self._folder)
        if self._target and not first.exists() and _UNKNOWN_TARGET.search(results[0].log or results[0].output):
            self._target = ()  # a compiler that does not know this CPU can still make correct code for it
            return self._translate(*variants)
        return results

    def _product(self, result: _process.Result, name: str) -> bytes:
        path, log = Path(self._folder, name), result.log.strip() or result.output.strip()
        if result.status != 0 or (log and not path.exists()):
            log = log or f"{self.compiler[0]} ended with status {result.status} and no message"
            raise ProgramError(f"{self._what} does not compile:\n{log}", fix="correct what the compiler reports above")
        return path.read_bytes()

    def _compile(self) -> str:
        """Leaves the assembly in the file 0, and returns the warnings. Those of gcc's check follow a form feed."""
        banner = _process.run([[*self.compiler, "--version"]], self._folder)[0].output
        gcc = _gcc.version(banner)
        if self.own_flags:
            own = _gcc.GENERATED_FLAGS if gcc is not None else _CLANG_FLAGS if "clang" in banner else ()
            self._product(self._translate(["-S", *self.own_flags, *own])[0], "0")
            return ""
        flags = ["-S", *(self.gcc_flags if gcc is not None else _CLANG_FLAGS if "clang" in banner else ())]
        variants = [()] if gcc is None else [_gcc.BUILD_FLAGS, _gcc.CHECK_FLAGS]
        results = self._translate(*([*flags, *variant] for variant in variants))
        if _OUTSIDE_A_FUNCTION.search(results[0].log):
            flags.append("-DRLX_NO_BLOCKS")  # see prelude_libm.h
            results = self._translate(*([*flags, *variant] for variant in variants))
        log, result = "\f".join(result.log for result in results), results[0]
        while True:
            code = self._product(result, "0").decode(errors="replace")
            guards = (
                set() if gcc is None else set(_gcc.guards(gcc, result.output, code, results[1].output)) - set(flags)
            )
            if not guards:
                return log
            flags += sorted(guards)
            (result,) = self._translate([*flags, *_gcc.BUILD_FLAGS])
