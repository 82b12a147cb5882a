/* The decoders, and what they share. */
#ifndef FACEVEC_COMMON_PIXELS_FORMATS_H
#define FACEVEC_COMMON_PIXELS_FORMATS_H

#include <assert.h>
#include <string.h>
#include <sys/param.h>

#include "common/pixels/host.h"
#include "common/pixels/image.h"

extern Image decode_bmp(Bytes file);
extern Image decode_jpeg(Bytes file);
extern Image decode_png(Bytes file);
extern Image decode_pnm(Bytes file);

/* Fails unless an image of this size is within the limits. Call it before allocating. */
extern void check_image_size(int64_t width, int64_t height);

/* ITU-R 601 luma in 16-bit fixed point. */
static inline uint8_t
luma(uint32_t red, uint32_t green, uint32_t blue)
{
	return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16;
}

/* The order of a pixel's bytes. */
typedef enum ChannelOrder
{
	ORDER_RGB,
	ORDER_BGR,
	ORDER_RGBX,          /* aligned to four bytes */
	ORDER_INVERTED_CMYK, /* 255 is no ink, as Adobe's programs write JPEG */
} ChannelOrder;

extern void grey_from_colour(uint8_t *grey, const void *colours, int width, ChannelOrder order);

static inline Bytes
bytes_after(Bytes bytes, size_t count)
{
	assert(count <= bytes.size);
	return (Bytes){bytes.data + count, bytes.size - count};
}

/* Takes the prefix off, if it is there. */
static inline bool
skip_prefix(Bytes *bytes, const char *prefix, size_t length)
{
	if (bytes->size < length || memcmp(bytes->data, prefix, length) != 0)
		return false;
	*bytes = bytes_after(*bytes, length);
	return true;
}

static inline uint32_t
read_unsigned(const uint8_t *at, int bytes, bool big_endian)
{
	uint32_t value = 0;

	for (int i = 0; i < bytes; i++)
		value = value << 8 | at[big_endian ? i : bytes - 1 - i];
	return value;
}

#endif
