PROGRAMS_built += $(BUILD)/bin/facevec-imaging
LIBS_facevec-imaging = -fopenmp -lopenblas -ldl
$(BUILD)/bin/facevec-imaging: $(call objects,$(wildcard src/imaging/*.c src/common/service/*.c) \
                                             $(addprefix src/common/,channel.c host_limits.c pixels/products.c))
$(call objects,src/imaging/cpu.c): PROGRAM_CFLAGS += -fopenmp

# The GPU back end is a shared object, so that the service starts without cuBLAS and cuSOLVER.
ifneq ($(and $(NVCC),$(wildcard $(CUDA_INCLUDE_DIR)/cusolverDn.h)),)
PROGRAMS_built += $(BUILD)/bin/facevec-imaging-cuda.so
LIBS_facevec-imaging-cuda.so = -shared $(CUDA_LIBS) -lcublas -lcusolver \
                               -Wl,-rpath,$(CUDA_LIB_DIR),--exclude-libs,ALL
$(BUILD)/bin/facevec-imaging-cuda.so: $(call objects,cuda/imaging/algebra.cu)
$(call objects,cuda/imaging/algebra.cu): NVCC_FLAGS += -Xcompiler -fPIC
endif
