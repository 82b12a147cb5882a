PROGRAMS_built += $(BUILD)/bin/facevec-trainer
LIBS_facevec-trainer = -fopenmp -lopenblas -ljpeg -lpng -lz -ldl
$(BUILD)/bin/facevec-trainer: $(call objects,$(wildcard src/imaging/*.c) src/common/channel.c \
                                             src/common/service/service.c $(wildcard src/common/pixels/*.c))
$(call objects,src/imaging/cpu.c src/imaging/decode.c): PROGRAM_CFLAGS += -fopenmp

# The GPU back end is a shared object, so that the trainer starts without cuBLAS and cuSOLVER.
ifneq ($(and $(NVCC),$(wildcard $(CUDA_ROOT)/include/cusolverDn.h)),)
PROGRAMS_built += $(BUILD)/bin/facevec-trainer-cuda.so
LIBS_facevec-trainer-cuda.so = -shared $(CUDA_LIBS) -lcublas -lcusolver \
                               -Wl,-rpath,$(CUDA_ROOT)/lib64,--exclude-libs,ALL
$(BUILD)/bin/facevec-trainer-cuda.so: $(call objects,cuda/imaging/algebra.cu)
$(call objects,cuda/imaging/algebra.cu): NVCC_FLAGS += -Xcompiler -fPIC
endif
