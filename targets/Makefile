# Builds each specimen into $(OUT)/buggy/<name>/ and $(OUT)/fixed/<name>/. See README.md.

OUT := build
OPT := -O2
PYTHON ?= python3
RUSTC ?= rustc

MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:

NAMES := $(patsubst %/expect.toml,%,$(wildcard */expect.toml))
CORRECT := $(patsubst %/expect.toml,%,$(shell grep -l '^group = "correct"' */expect.toml))
PYTHON_INCLUDE := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

.PHONY: all clean $(NAMES)
all: $(NAMES)
clean:
	rm -rf $(OUT)/buggy $(OUT)/fixed

# Without sibling calls, a function that ends in free() is still on the stack inside it.
NATIVE = -g $(OPT) -Wall -pthread -fno-optimize-sibling-calls -I. $(TWIN) $(FLAGS) \
	-o $@ $(filter %.c %.cpp %.so,$^) -Wl,-rpath,'$$ORIGIN' $(LIBS)
LIBRARY = -shared -fPIC -Wl,-soname,$(@F)
EXTENSION = -shared -fPIC -isystem $(PYTHON_INCLUDE)
RUST = --edition 2021 -g -C opt-level=$(patsubst -O%,%,$(OPT)) $(RUST_TWIN) -o $@ $<

$(OUT)/fixed/%: TWIN := -DFIXED
$(OUT)/fixed/%: RUST_TWIN := --cfg fixed

# $(1): buggy or fixed. rustc warns if MAKEFLAGS names a jobserver that it was not handed.
define rules
$(OUT)/$(1)/%/main: %/main.c
	@mkdir -p $$(@D)
	$$(CC) $$(NATIVE)
$(OUT)/$(1)/%/main: %/main.cpp
	@mkdir -p $$(@D)
	$$(CXX) -std=c++17 $$(NATIVE)
$(OUT)/$(1)/%/main: %/main.rs
	@mkdir -p $$(@D)
	MAKEFLAGS= $$(RUSTC) $$(RUST)
$(OUT)/$(1)/%.so: %.c
	@mkdir -p $$(@D)
	$$(CC) $$(LIBRARY) $$(NATIVE)
$(OUT)/$(1)/%.so: %.cpp
	@mkdir -p $$(@D)
	$$(CXX) -std=c++17 $$(LIBRARY) $$(NATIVE)
$(OUT)/$(1)/%.abi3.so: %_module.c
	@mkdir -p $$(@D)
	$$(CC) $$(EXTENSION) $$(NATIVE)
$(OUT)/$(1)/%.abi3.so: %_module.cpp
	@mkdir -p $$(@D)
	$$(CXX) -std=c++17 $$(EXTENSION) $$(NATIVE)
$(OUT)/$(1)/%: %
	@mkdir -p $$(@D)
	cp $$< $$@
endef

# First, so that it wins over the plain copy wherever a fixed.py exists.
$(OUT)/fixed/%/repro.py: %/fixed.py
	@mkdir -p $(@D)
	cp $< $@
$(foreach twin,buggy fixed,$(eval $(call rules,$(twin))))

# $(1): a specimen. What its sources build, as paths below $(OUT)/<twin>/.
products = \
	$(basename $(wildcard $(1)/main.*)) \
	$(addsuffix .so,$(basename $(wildcard $(1)/lib*.c $(1)/lib*.cpp))) \
	$(patsubst %_module,%.abi3.so,$(basename $(wildcard $(1)/*_module.c $(1)/*_module.cpp))) \
	$(filter-out %/fixed.py,$(wildcard $(1)/*.py $(1)/*.dist-info/*))

# $(1): a specimen. $(2): buggy or fixed. Its build.mk is read once per twin, with DIR set.
define specimen
DIR := $(OUT)/$(2)/$(1)
$(1): $(addprefix $(OUT)/$(2)/,$(products))
$(addprefix $(OUT)/$(2)/,$(products)): Makefile $(wildcard *.h $(1)/*.h $(1)/build.mk)
include $(wildcard $(1)/build.mk)
endef
$(foreach name,$(filter-out $(CORRECT),$(NAMES)),$(eval $(call specimen,$(name),buggy)))
$(foreach name,$(NAMES),$(eval $(call specimen,$(name),fixed)))
