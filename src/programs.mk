# Rules for code that runs outside the server and includes none of its headers.
# A build.mk adds its executables to PROGRAMS_built (installed) or UNIT_TESTS (run by `make test`).

# The usual place too, since sudo shortens the PATH.
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
HAVE_CUDA = $(if $(NVCC),-DHAVE_CUDA)
# Those of these that the toolkit knows: 100 and 120 came with CUDA 12.8.
CUDA_ARCHS ?= $(filter $(subst sm_,,$(shell $(NVCC) --list-gpu-code)),75 80 86 89 90 100 120)

NDEBUG = $(if $(ASSERTIONS),,-DNDEBUG)
PROGRAM_CFLAGS = -std=gnu11 -O3 -g -Wall -Wextra $(WERROR) -ffp-contract=off -fno-math-errno \
                 -pthread -D_GNU_SOURCE -Isrc $(HAVE_CUDA) $(NDEBUG) $(SANITIZE)
PROGRAM_LIBS = -pthread -lm $(SANITIZE)

PTX_ARCH = compute_$(firstword $(CUDA_ARCHS))
# 90a runs on the same cards as 90, and has their asynchronous matrix instructions.
NVCC_FLAGS = -O3 -lineinfo -Isrc -Icuda $(NDEBUG) --threads 0 -Xcompiler -Wall,-ffp-contract=off \
             $(if $(WERROR),-Werror all-warnings) \
             $(foreach arch,$(CUDA_ARCHS:90=90a),-gencode arch=compute_$(arch),code=sm_$(arch)) \
             -gencode arch=$(PTX_ARCH),code=$(PTX_ARCH)
CUDA_ROOT = $(abspath $(dir $(realpath $(NVCC)))..)
# NVIDIA's toolkits and conda's both have this folder. Debian's is on the compiler's own path.
CUDA_TARGET = $(firstword $(wildcard $(CUDA_ROOT)/targets/*-linux) /usr)
CUDA_INCLUDE_DIR = $(CUDA_TARGET)/include
CUDA_LIB_DIR = $(CUDA_TARGET)/lib
# Linked statically, so that the same build starts on a host with no driver.
CUDA_LIBS = $(if $(NVCC),-L$(CUDA_LIB_DIR) -lcudart_static -lstdc++ -ldl -lrt)

# $(call objects,SOURCES): their object files; CUDA sources drop out without nvcc.
objects = $(patsubst %,$(BUILD)/obj/%.o,$(if $(NVCC),$(1),$(filter-out %.cu,$(1))))

$(BUILD)/obj/%.c.o: %.c $(CHOSEN_ASSERTIONS) $(BUILD)/chosen/HAVE_CUDA.txt
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/%.cu.o: %.cu $(CHOSEN_ASSERTIONS)
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/bin/%:
	@mkdir -p $(@D)
	$(CC) $^ $(LIBS_$*) $(PROGRAM_LIBS) -o $@

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
