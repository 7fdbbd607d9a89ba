# The programs that link csrc/ alone: its tests in several builds, and its benchmark. Included by the Makefile.

C_LIBRARY := $(shell find csrc -name '*.c')
C_HEADERS := $(shell find csrc tests/c $(wildcard bench/c) -name '*.h')
C_TESTS := $(basename $(notdir $(wildcard tests/c/test_*.c)))
C_FLAGS := -std=c11 -ffp-contract=off -Wall -Wextra -Wpedantic -Werror -Icsrc -pthread

compile.cc = $(CC) -O3
compile.clang = clang -O2
compile.asan = $(CC) -O1 -g1 -fPIC -fvisibility=hidden -DRLX_NO_POOL -fsanitize=address,undefined -fno-sanitize-recover=all
compile.tsan = $(CC) -O1 -g1 -fsanitize=thread
compile.neon = aarch64-linux-gnu-gcc -O2 -static

# Sanitizers from before 2024 cannot start under the address randomisation of newer kernels.
FIXED_LAYOUT := $(shell setarch -R true 2>/dev/null && echo setarch -R)
run.asan = ASAN_OPTIONS=allocator_may_return_null=1 $(FIXED_LAYOUT)
run.tsan = TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:allocator_may_return_null=1 $(FIXED_LAYOUT)
run.neon = qemu-aarch64

C_BUILDS := cc clang asan tsan neon
.PHONY: test-c $(C_BUILDS:%=test-c-%) exhaustive-casts bench-c

define c_build
objects.$(1) := $(C_LIBRARY:%.c=build/c/$(1)/%.o)

build/c/$(1)/%.o: %.c $(C_HEADERS)
	@mkdir -p $$(@D)
	@$$(compile.$(1)) $(C_FLAGS) -c $$< -o $$@

build/c/$(1)/bin/%: build/c/$(1)/tests/c/%.o $$(objects.$(1))
	@mkdir -p $$(@D)
	@$$(compile.$(1)) $(C_FLAGS) $$^ -lm -o $$@

test-c-$(1): $(C_TESTS:%=build/c/$(1)/bin/%)
	@for test in $$^; do echo $$$$test; $$(run.$(1)) $$$$test $(if $(filter cc,$(1)),,--quick) || exit 1; done
endef
$(foreach build,$(C_BUILDS),$(eval $(call c_build,$(build))))

# The plain build links the very objects that are in the wheel.
$(objects.cc): build/c/cc/%.o: $(ENVS)/dist/.built
	@mkdir -p $(@D)
	@cp $(UNPACKED)/build/temp.*/$*.o $@

test-c: $(C_BUILDS:%=test-c-%)
test: test-c-cc

exhaustive-casts: build/c/cc/bin/exhaustive
	$<

build/c/cc/bin/bench: $(patsubst %.c,build/c/cc/%.o,$(wildcard bench/c/*.c)) $(objects.cc)
	@mkdir -p $(@D)
	@$(compile.cc) $(C_FLAGS) $^ -lm -o $@

bench-c: build/c/cc/bin/bench
	$< $(BENCH_ARGS)
