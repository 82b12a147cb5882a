# The code in pixels/ includes no server header.
PIXELS_SOURCES = $(wildcard src/common/pixels/*.c)

OBJS += $(PIXELS_SOURCES:.c=.o)
SHLIB_LINK += -ljpeg -lpng -lz
# Not in CFLAGS: some packagers put an -O2 in CPPFLAGS, which comes later.
$(PIXELS_SOURCES:.c=.o): override CPPFLAGS += -O3
