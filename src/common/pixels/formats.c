/* Tells formats apart by their first bytes. */
#include "common/pixels/formats.h"

typedef struct Signature
{
	size_t offset;
	const char *bytes;
	size_t length;
} Signature;

#define AT(offset, bytes)                                                                          \
	{                                                                                              \
		offset, bytes, sizeof(bytes) - 1                                                           \
	}

typedef struct Format
{
	Signature signature;
	const char *name;
	Image (*decode)(Bytes file); /* NULL if the host has it decoded apart, by `reader` */
	FormatReader reader;
} Format;

/* A kind of file that is known only so that the error can name it. */
typedef struct Refusal
{
	Signature signature;
	const char *description;
} Refusal;

static const Format formats[] = {
	{AT(0, "\xff\xd8"), "JPEG", .decode = decode_jpeg},
	{AT(0, "\x89PNG"), "PNG", .decode = decode_png},
	{AT(0, "BM"), "BMP", .decode = decode_bmp},
	{AT(0, "P5"), "PGM", .decode = decode_pnm},
	{AT(0, "P6"), "PPM", .decode = decode_pnm},
	{AT(0, "P2"), "PGM", .decode = decode_pnm},
	{AT(0, "P3"), "PPM", .decode = decode_pnm},
	{AT(0, "GIF8"), "GIF", .reader = READER_GIF},
	{AT(0, "II*\0"), "TIFF", .reader = READER_TIFF},
	{AT(0, "MM\0*"), "TIFF", .reader = READER_TIFF},
	{AT(0, "II+\0"), "TIFF", .reader = READER_TIFF},
	{AT(0, "MM\0+"), "TIFF", .reader = READER_TIFF},
	{AT(8, "WEBP"), "WebP", .reader = READER_WEBP},
	{AT(4, "ftypavi"), "AVIF", .reader = READER_HEIF},
	{AT(4, "ftyphei"), "HEIC", .reader = READER_HEIF},
	{AT(4, "ftyphev"), "HEIC", .reader = READER_HEIF},
	{AT(4, "ftypmif1"), "HEIF", .reader = READER_HEIF},
	{AT(4, "ftypmsf1"), "HEIF", .reader = READER_HEIF},
};

static const Refusal refusals[] = {
	{AT(0, "P1"), "a PBM bitmap"},
	{AT(0, "P4"), "a PBM bitmap"},
	{AT(4, "ftyp"), "a video or a camera raw image"},
	{AT(0, "\xff\x0a"), "a JPEG XL image"},
	{AT(4, "JXL "), "a JPEG XL image"},
	{AT(4, "jP  "), "a JPEG 2000 image"},
	{AT(0, "%PDF"), "a PDF document"},
	{AT(0, "data:"), "a data URL; decode its base64 text first"},
	{AT(0, "/9j/"), "base64 text; decode it first"},
	{AT(0, "iVBOR"), "base64 text; decode it first"},
	{AT(0, "UklGR"), "base64 text; decode it first"},
};

static bool
matches(Bytes file, Signature signature)
{
	return file.size >= signature.offset + signature.length &&
	       memcmp(file.data + signature.offset, signature.bytes, signature.length) == 0;
}

static const Format *
find_format(Bytes file)
{
	for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
		if (matches(file, formats[i].signature))
			return &formats[i];
	return NULL;
}

Image
image_decode(Bytes file)
{
	const Format *format = find_format(file);

	if (format)
		return format->decode ? format->decode(file)
		                      : host_decode_apart(file, format->reader, format->name);
	if (file.size == 0)
		host_fail(IMAGE_CUT_OFF, "The file is empty");
	for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++)
		if (matches(file, refusals[i].signature))
			host_fail(IMAGE_UNSUPPORTED, "The file is %s", refusals[i].description);
	host_fail(IMAGE_UNSUPPORTED, "The file starts like no known image format");
}

const char *
image_format(Bytes file)
{
	const Format *format = find_format(file);

	return format ? format->name : NULL;
}

bool
image_is_compressed(Bytes file)
{
	const Format *format = find_format(file);

	return format && format->decode != decode_bmp && format->decode != decode_pnm;
}

bool
image_is_decoded_apart(Bytes file)
{
	const Format *format = find_format(file);

	return format && !format->decode;
}
