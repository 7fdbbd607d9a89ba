# Each target that needs packages makes its own virtual environment under build/. PYTHON chooses the interpreter,
# and VERBOSE=1 shows the commands.
PYTHON ?= python3
PYTEST_ARGS ?= -n auto

TAG := $(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
ENVS := build/$(TAG)
UNPACKED := $(ENVS)/sdist
SOURCES := setup.py pyproject.toml MANIFEST.in README.md \
	$(shell find csrc rlxbuf -type f -not -name '*.so' -not -name '*.pyc' -not -path '*/_portable/*')

.PHONY: demo test exhaustive exhaustive-bodies exhaustive-kernels exhaustive-schedules test-interop test-sanitize
.PHONY: coverage lint bench bench-growth build wheel gpu-check clean prepare
.SECONDARY:
$(VERBOSE).SILENT:
.DEFAULT_GOAL := demo

demo: $(ENVS)/demo/.installed
	$(ENVS)/demo/bin/python examples/cartpole.py

test: $(ENVS)/test/.installed
	$(call in,test) pytest $(PYTEST_ARGS)

exhaustive: exhaustive-casts exhaustive-bodies exhaustive-kernels exhaustive-schedules

# COMPILERS may name others, as in COMPILERS="gcc-12 gcc-15 clang".
exhaustive-bodies: $(ENVS)/test/.installed
	$(call in,test) python tests/differential/compare.py $(COMPILERS)

exhaustive-kernels: $(ENVS)/test/.installed
	$(call in,test) python tests/lang/exhaustive.py $(COMPILERS)

exhaustive-schedules: $(ENVS)/test/.installed
	$(call in,test) python tests/replay/schedules.py

test-interop: $(ENVS)/interop/.installed
	$(call in,interop) pytest tests/interop

# Python itself is not instrumented, so the runtime is preloaded and Python's own allocator is switched off.
# ASan's dlopen forgets where NVRTC keeps its second library. The tests that it leaves out spend their time in compilers
# and other programs, which are not instrumented.
UNSANITIZED := cudasim differential gpu/test_check.py kernel/test_diagnostics.py runtime/test_driver_header.py \
	$(addprefix lang/test_,generated.py library.py parts.py refusals.py) toolchain/test_prelude.py toolchain/test_prelude_math.py
test-sanitize: $(ENVS)/test/.installed $(ENVS)/sanitize/.built
	$(call in,test) PYTHONPATH="$(CURDIR)/$(ENVS)/sanitize/lib" PYTHONMALLOC=malloc \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		LD_LIBRARY_PATH="$$(echo "$(CURDIR)"/$(ENVS)/test/lib/*/site-packages/nvidia/cu13/lib):$$LD_LIBRARY_PATH" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 $(FIXED_LAYOUT) \
		pytest $(UNSANITIZED:%=--ignore=tests/%) $(PYTEST_ARGS)

# pytest runs as a script, since `-m` would let the source tree shadow the instrumented build.
coverage: $(ENVS)/coverage/.built
	find $(ENVS)/coverage \( -name '*.gcda' -o -name 'python.*' \) -delete
	rm -rf build/c/coverage
	$(MAKE) test-c-coverage
	$(call in,test) PYTHONPATH="$(CURDIR)/$(ENVS)/coverage/lib" COVERAGE_FILE="$(CURDIR)/$(ENVS)/coverage/python" \
		python -m coverage run $(ENVS)/test/bin/pytest $(PYTEST_ARGS)
	$(call in,test) python tests/line_coverage.py $(ENVS)/coverage build/c/coverage

lint: $(ENVS)/test/.lint
	$(call in,test) ruff check .
	$(call in,test) ruff format --check .
	$(call in,test) cython-lint $(filter %.pyx %.pxd %.pxi,$(SOURCES))
	$(call in,test) mypy
	cd $(ENVS) && test/bin/python -m mypy.stubtest --allowlist ../../.ci/stubtest-allowlist \
		$(subst /,.,$(patsubst %/__init__,%,$(basename $(filter %.pyi,$(SOURCES)))))

bench: $(ENVS)/interop/.bench
	$(call in,interop) python bench $(BENCH_ARGS)

# From a folder in which the source tree does not shadow the installed package.
bench-growth: $(ENVS)/interop/.bench
	ln -sfn ../../../bench ../../../examples $(ENVS)/interop/
	cd $(ENVS)/interop && bin/python -m bench.growth $(BENCH_ARGS)

# An in-place build for development. It needs setuptools and Cython in $(PYTHON).
build:
	$(PYTHON) setup.py build_ext --inplace

# For a machine with a GPU and no network: $(PYTHON) must have the packages that docs/cuda.md lists.
# STAGES chooses some, and ARCHIVE names a folder for the logs.
gpu-check: build
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) tests/gpu/check.py \
		$(if $(STAGES),--only $(STAGES)) $${ARCHIVE:+"--archive=$$ARCHIVE"}

clean:
	rm -rf build dist rlxbuf.egg-info rlxbuf/toolchain/_portable
	find rlxbuf -name '*.so' -delete

# Every environment installs the same wheel, built from the sdist, so what is tested is what users get.
in = PATH="$(CURDIR)/$(ENVS)/$(1)/bin:$$PATH"
PIP = $(ENVS)/tools/bin/python -m pip --quiet --disable-pip-version-check
BUILD = $(ENVS)/tools/bin/python -m build --outdir $(ENVS)/dist

$(ENVS)/tools/.ready:
	$(PYTHON) -m venv $(@D)
	$(PIP) install --upgrade 'pip>=25.1' build
	touch $@

wheel: $(ENVS)/dist/.built

$(ENVS)/dist/.built: $(ENVS)/tools/.ready $(SOURCES)
	echo "Building rlxbuf, which takes a minute or two; the log is $(ENVS)/build.log"
	rm -rf $(@D) $(UNPACKED) rlxbuf.egg-info
	mkdir $(UNPACKED)
	{ $(BUILD) --sdist . && tar -xf $(@D)/*.tar.gz -C $(UNPACKED) --strip-components 1 && $(BUILD) --wheel $(UNPACKED); } \
		> $(ENVS)/build.log 2>&1 || { tail -40 $(ENVS)/build.log; exit 1; }
	touch $@

# The environment's name is its dependency group in pyproject.toml; `demo` has only what rlxbuf requires.
$(ENVS)/%/.packages: $(ENVS)/tools/.ready pyproject.toml
	echo "Installing the packages for $*"
	$(PYTHON) -m venv --without-pip $(@D)
	$(PIP) --python $(@D)/bin/python install --no-compile $(if $(filter demo,$*),numpy,--group $*)
	touch $@

$(ENVS)/%/.installed: $(ENVS)/%/.packages $(ENVS)/dist/.built
	$(PIP) --python $(@D)/bin/python install --force-reinstall --no-deps $(ENVS)/dist/*.whl
	touch $@

# Two more groups go into the environments that they extend.
$(ENVS)/test/.lint: $(ENVS)/test/.installed
$(ENVS)/interop/.bench: $(ENVS)/interop/.installed
$(ENVS)/test/.lint $(ENVS)/interop/.bench:
	$(PIP) --python $(@D)/bin/python install --no-compile --group $(@F:.%=%)
	touch $@

include tests/c/rules.mk

compile.coverage = $(CC) -Og --coverage
$(eval $(call c_build,coverage))

# Instrumented builds. This one reuses the wheel's translation of the Cython, and the objects of the C tests.
$(ENVS)/sanitize/.built: $(ENVS)/test/.packages $(ENVS)/dist/.built $(objects.asan)
	cd $(UNPACKED) && RLXBUF_BUILD=sanitize RLXBUF_CSRC_OBJECTS="$(objects.asan:%=../../../%)" \
		../test/bin/python setup.py --quiet build --build-base ../sanitize --build-lib ../sanitize/lib
	touch $@

$(ENVS)/coverage/.built: $(ENVS)/test/.packages $(SOURCES)
	RLXBUF_BUILD=coverage $(ENVS)/test/bin/python setup.py --quiet build --build-base $(@D) --build-lib $(@D)/lib
	touch $@

# All that the checks build or install, for `make -j`.
prepare: $(ENVS)/interop/.bench $(ENVS)/test/.lint $(ENVS)/sanitize/.built
