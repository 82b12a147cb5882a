# facevec-engine, and the programs that test and time it without a server.

ENGINE_SOURCES = $(wildcard src/engine/*/*.c cuda/engine/*.cu) src/common/channel.c \
                 src/common/service/memory.c
ENGINE_OBJECTS = $(call objects,$(ENGINE_SOURCES))

$(BUILD)/obj/src/engine/%.c.o: PROGRAM_CFLAGS += -fopenmp-simd -fno-trapping-math
# The bounds allow for fused arithmetic.
$(BUILD)/obj/src/engine/cpu/%.c.o: PROGRAM_CFLAGS += -ffp-contract=fast
$(BUILD)/obj/src/engine/codec/panel.c.o: PROGRAM_CFLAGS += -ffp-contract=fast

PROGRAMS_built += $(BUILD)/bin/facevec-engine
LIBS_facevec-engine = $(CUDA_LIBS)
$(BUILD)/bin/facevec-engine: $(call objects,src/engine/main.c src/common/service/service.c \
                                             src/common/host_limits.c) $(ENGINE_OBJECTS)

RIG_SOURCES = $(wildcard test/unit/engine/*.c) src/common/distance.c
RIG_PROGRAMS = test_engine_bounds test_engine_conditions test_engine_crowd test_engine_caches \
               test_engine_memory test_engine_layers bench_engine
UNIT_TESTS += $(addprefix $(BUILD)/bin/,$(RIG_PROGRAMS) test_engine_protocol)

$(foreach program,$(RIG_PROGRAMS),$(eval LIBS_$(program) = $$(CUDA_LIBS)))
$(addprefix $(BUILD)/bin/,$(RIG_PROGRAMS)): $(call objects,$(RIG_SOURCES)) $(ENGINE_OBJECTS)
$(BUILD)/bin/test_engine_bounds: $(call objects,test/unit/test_engine_bounds.c)
$(BUILD)/bin/test_engine_conditions: $(call objects,test/unit/test_engine_conditions.c)
$(BUILD)/bin/test_engine_crowd: $(call objects,test/unit/test_engine_crowd.c)
$(BUILD)/bin/test_engine_caches: $(call objects,test/unit/test_engine_caches.c)
$(BUILD)/bin/test_engine_memory: $(call objects,test/unit/test_engine_memory.c)
$(BUILD)/bin/test_engine_layers: $(call objects,test/unit/test_engine_layers.c)
$(BUILD)/bin/bench_engine: $(call objects,$(wildcard test/bench/engine/*.c test/bench/engine/*.cu))
$(BUILD)/obj/test/bench/engine/%.c.o: PROGRAM_CFLAGS += -Itest/unit

$(BUILD)/bin/test_engine_protocol: test/unit/test_engine_protocol.c $(RIG_SOURCES) \
                                   $(filter %.c,$(ENGINE_SOURCES)) $(wildcard src/engine/*/*.h)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_CFLAGS) -O1 -fopenmp-simd -UHAVE_CUDA -fsanitize=address,undefined \
	    -fno-sanitize-recover=all $(filter %.c,$^) $(PROGRAM_LIBS) -o $@

UNIT_TESTS += $(BUILD)/bin/test_host_limits
$(BUILD)/bin/test_host_limits: $(call objects,test/unit/test_host_limits.c src/common/host_limits.c)

ifneq ($(NVCC),)
MOCKED = cudaDriverGetVersion cudaGetDeviceCount cudaGetDeviceProperties cudaGetDeviceProperties_v2 \
         cudaSetDevice cudaFuncGetAttributes cudaStreamCreateWithFlags cudaMemGetInfo cudaMalloc
UNIT_TESTS += $(BUILD)/bin/mock_cuda
LIBS_mock_cuda = $(MOCKED:%=-Xlinker --wrap=%) $(CUDA_LIBS)
$(BUILD)/bin/mock_cuda: $(call objects,test/unit/mock_cuda.cu $(RIG_SOURCES)) $(ENGINE_OBJECTS)
endif
