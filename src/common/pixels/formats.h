/* The decoders, and what they share. */
#ifndef FACEVEC_COMMON_PIXELS_FORMATS_H
#define FACEVEC_COMMON_PIXELS_FORMATS_H

#include "common/pixels/host.h"
#include "common/pixels/image.h"

extern Image decode_bmp(Bytes file);
extern Image decode_jpeg(Bytes file);
extern Image decode_png(Bytes file);
extern Image decode_pnm(Bytes file);

/*
 * Reads a PNG of 8-bit channels without palette or interlacing, given its chunks from the first
 * IDAT on. Returns false if libpng has to.
 */
extern bool read_png_thumbnail(Bytes chunks, int channels, uint8_t *pixels, int width, int height);

/* Fails unless an image of this size is within the limits. Call it before allocating. */
extern void check_image_size(int64_t width, int64_t height);

/* The orientation in an EXIF block, from its TIFF header on. A damaged block gives none. */
extern Orientation exif_orientation(Bytes tiff);

/* ITU-R 601 luma in 16-bit fixed point. */
static inline uint8_t
luma(uint32_t red, uint32_t green, uint32_t blue)
{
	return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16;
}

/* The order of a pixel's bytes. */
typedef enum Layout
{
	LAYOUT_RGB,
	LAYOUT_BGR,
	LAYOUT_RGBX, /* aligned to four bytes */
} Layout;

extern void grey_from_colour(uint8_t *grey, const void *colours, int width, Layout layout);

static inline uint32_t
read_unsigned(const uint8_t *at, int bytes, bool big_endian)
{
	uint32_t value = 0;

	for (int i = 0; i < bytes; i++)
		value = value << 8 | at[big_endian ? i : bytes - 1 - i];
	return value;
}

#endif
