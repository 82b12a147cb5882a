/* What every decoder does with an image's size and its rows. */
#include "common/pixels/formats.h"
#include "common/vectorized.h"

void
check_image_size(int64_t width, int64_t height)
{
	if (width < 1 || height < 1)
		host_fail(IMAGE_CORRUPT, "The image has %lld x %lld pixels", (long long) width,
		          (long long) height);
	if (width > MAX_IMAGE_SIDE || height > MAX_IMAGE_SIDE || width * height > MAX_IMAGE_PIXELS)
		host_fail(IMAGE_TOO_LARGE,
		          "The image has %lld x %lld pixels; the limit is %d pixels, and %d a side",
		          (long long) width, (long long) height, MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE);
}

static inline uint32_t
darkened(uint32_t colour, uint32_t inverted_black)
{
	return (colour * inverted_black + UINT8_MAX / 2) / UINT8_MAX;
}

VECTORIZED static void
convert_row(uint8_t *restrict grey, const void *restrict colours, int width, ChannelOrder order)
{
	const uint8_t *bytes = colours;
	const uint32_t *words = colours;

	if (order == ORDER_RGB)
		for (int x = 0; x < width; x++, bytes += 3)
			grey[x] = luma(bytes[0], bytes[1], bytes[2]);
	else if (order == ORDER_BGR)
		for (int x = 0; x < width; x++, bytes += 3)
			grey[x] = luma(bytes[2], bytes[1], bytes[0]);
	else if (order == ORDER_INVERTED_CMYK)
		for (int x = 0; x < width; x++, bytes += 4)
			grey[x] = luma(darkened(bytes[0], bytes[3]), darkened(bytes[1], bytes[3]),
			               darkened(bytes[2], bytes[3]));
	else
		for (int x = 0; x < width; x++)
			grey[x] = luma(words[x] & 0xff, words[x] >> 8 & 0xff, words[x] >> 16 & 0xff);
}

void
grey_from_colour(uint8_t *grey, const void *colours, int width, ChannelOrder order)
{
	convert_row(grey, colours, width, order);
}
