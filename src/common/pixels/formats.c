/* Tells formats apart, and holds what their decoders share. */
#include <string.h>

#include "common/pixels/formats.h"
#include "common/vectorized.h"

typedef struct Format
{
	size_t offset;
	const char *signature;
	Image (*decode)(Bytes file);
	const char *name; /* of a format that is known only so that the error can name it */
} Format;

static const Format formats[] = {
	{0, "\xff\xd8", decode_jpeg, NULL},
	{0, "\x89PNG", decode_png, NULL},
	{0, "BM", decode_bmp, NULL},
	{0, "P5", decode_pnm, NULL},
	{0, "P6", decode_pnm, NULL},
	{0, "P2", decode_pnm, NULL},
	{0, "P3", decode_pnm, NULL},
	{0, "P1", NULL, "a PBM bitmap"},
	{0, "P4", NULL, "a PBM bitmap"},
	{0, "GIF8", NULL, "a GIF image"},
	{8, "WEBP", NULL, "a WebP image"},
	{4, "ftyp", NULL, "a HEIC or AVIF image, or a video"},
	{0, "II*", NULL, "a TIFF or camera raw image"},
	{0, "MM", NULL, "a TIFF or camera raw image"},
	{0, "\xff\x0a", NULL, "a JPEG XL image"},
	{4, "JXL ", NULL, "a JPEG XL image"},
	{4, "jP  ", NULL, "a JPEG 2000 image"},
	{0, "%PDF", NULL, "a PDF document"},
	{0, "data:", NULL, "a data URL; decode its base64 text first"},
	{0, "/9j/", NULL, "base64 text; decode it first"},
	{0, "iVBOR", NULL, "base64 text; decode it first"},
};

static const Format *
find_format(Bytes file)
{
	for (const Format *format = formats; format < formats + sizeof formats / sizeof *formats;
	     format++)
	{
		size_t length = strlen(format->signature);

		if (file.size >= format->offset + length &&
		    memcmp(file.data + format->offset, format->signature, length) == 0)
			return format;
	}
	return NULL;
}

Image
image_decode(Bytes file)
{
	const Format *format = find_format(file);

	if (file.size == 0)
		host_fail(IMAGE_CUT_OFF, "The file is empty");
	if (!format)
		host_fail(IMAGE_UNSUPPORTED, "The file starts like no known image format");
	if (!format->decode)
		host_fail(IMAGE_UNSUPPORTED, "The file is %s", format->name);
	return format->decode(file);
}

bool
image_is_compressed(Bytes file)
{
	const Format *format = find_format(file);

	return format && (format->decode == decode_jpeg || format->decode == decode_png);
}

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
