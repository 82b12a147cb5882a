# Without libvips there is no decoder, and its formats get an error that names the package.
VIPS = vips >= 8.13
ifeq ($(shell pkg-config --exists '$(VIPS)' 2>/dev/null && echo found),found)
DECODER_SOURCES = $(wildcard src/decoder/*.c)
PROGRAMS_built += $(BUILD)/bin/facevec-decoder
LIBS_facevec-decoder = $(shell pkg-config --libs vips)
$(BUILD)/bin/facevec-decoder: $(call objects,$(DECODER_SOURCES) $(wildcard src/common/service/*.c) \
                                             $(addprefix src/common/,host_limits.c pixels/orientation.c pixels/raster.c))
$(call objects,$(DECODER_SOURCES)): PROGRAM_CFLAGS += \
    $(patsubst -I%,-isystem %,$(shell pkg-config --cflags vips))
endif
