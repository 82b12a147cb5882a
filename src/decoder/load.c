#include "decoder/load.h"

#include <vips/vips.h>

#include "common/pixels/formats.h"
#include "common/pixels/orientation.h"

#define GIF_FLAGS_AT 10
#define GIF_HEADER_BYTES 13
#define GIF_HAS_PALETTE 0x80
#define GIF_PALETTE_BITS 0x07
#define GIF_EXTENSION 0x21
#define GIF_GRAPHIC_CONTROL 0xf9
#define GIF_TRANSPARENT 0x01

#define TIFF_TAG_COMPRESSION 259
#define TIFF_TAG_PHOTOMETRIC 262
#define TIFF_OLD_JPEG 6
#define TIFF_JPEG 7
#define TIFF_YCBCR 6

static const char *const operations[READER_COUNT] = {
	[READER_GIF] = "gifload_buffer",
	[READER_HEIF] = "heifload_buffer",
	[READER_TIFF] = "tiffload_buffer",
	[READER_WEBP] = "webpload_buffer",
};

/* The last step of the pipeline. Each step holds a reference to the one before. */
static VipsImage *current;
static uint8_t *pixels;

bool
loaders_init(const char *program)
{
	if (VIPS_INIT(program) != 0)
		return false;
	/* The cache would keep photos, and a session is entitled to one core. */
	vips_cache_set_max(0);
	vips_concurrency_set(1);

	vips_operation_block_set("VipsForeignLoad", true);
	for (FormatReader reader = 0; reader < READER_COUNT; reader++)
	{
		GType type = vips_type_find("VipsOperation", operations[reader]);

		if (type)
			vips_operation_block_set(g_type_name(type), false);
	}
	vips_block_untrusted_set(true);
	return true;
}

/* The first line of libvips's errors is the one nearest to the cause. */
static void
check(int status)
{
	const char *text = vips_error_buffer();
	int length = (int) strcspn(text, "\n");

	if (status == 0)
		return;
	if (strstr(text, "Unsupported codec") || strstr(text, "No decoding plugin"))
		host_fail(IMAGE_UNSUPPORTED,
		          "libheif lacks this file's codec; for HEIC install libheif-plugin-libde265, and "
		          "for AVIF libheif-plugin-dav1d");
	while (length > 0 && text[length - 1] == '.')
		length--;
	host_fail(IMAGE_CORRUPT, "Decoding failed%s%.*s", length > 0 ? ": " : "", length, text);
}

static void
advance(int status, VipsImage *const *next)
{
	check(status);
	VIPS_UNREF(current);
	current = *next;
}

/* Alpha is ignored, so a transparent pixel has its palette's colour. libvips makes it black. */
static void
make_first_frame_opaque(uint8_t *gif, size_t size)
{
	uint8_t flags = size > GIF_FLAGS_AT ? gif[GIF_FLAGS_AT] : 0;
	size_t at = GIF_HEADER_BYTES + (flags & GIF_HAS_PALETTE ? 6 << (flags & GIF_PALETTE_BITS) : 0);

	/* An extension is its mark, a label, and pieces that start with their lengths, up to a 0. */
	for (; at + 3 < size && gif[at] == GIF_EXTENSION; at++)
	{
		if (gif[at + 1] == GIF_GRAPHIC_CONTROL)
			gif[at + 3] &= ~GIF_TRANSPARENT;
		for (at += 2; at < size && gif[at] > 0;)
			at += 1 + gif[at];
	}
}

static Bytes
metadata(const char *name)
{
	const void *data = NULL;
	size_t size = 0;

	if (vips_image_get_typeof(current, name))
		check(vips_image_get_blob(current, name, &data, &size));
	return (Bytes){data, size};
}

static Orientation
find_orientation(FormatReader reader, Bytes file)
{
	/* libheif has applied the container's rotation, which overrules any tag. */
	if (reader == READER_HEIF)
		return (Orientation){0};
	if (vips_image_get_orientation(current) > 1)
		return orientation_from_tag(vips_image_get_orientation(current));
	/* libvips does not look in XMP. A TIFF file is its own EXIF block. */
	return orientation_from_metadata(reader == READER_TIFF ? file : metadata(VIPS_META_EXIF_NAME),
	                                 metadata(VIPS_META_XMP_NAME));
}

/* libvips passes Y, Cb and Cr off as RGB, and nothing says where the black of signed samples is. */
static void
check_tiff_samples(Bytes file)
{
	int64_t compression = tiff_tag(file, TIFF_TAG_COMPRESSION);

	if (tiff_tag(file, TIFF_TAG_PHOTOMETRIC) == TIFF_YCBCR && compression != TIFF_JPEG &&
	    compression != TIFF_OLD_JPEG)
		host_fail(IMAGE_UNSUPPORTED, "A YCbCr TIFF is read only if it is compressed as JPEG");
	if (current->Type != VIPS_INTERPRETATION_LABS &&
	    (current->BandFmt == VIPS_FORMAT_CHAR || current->BandFmt == VIPS_FORMAT_SHORT))
		host_fail(IMAGE_UNSUPPORTED, "This TIFF has signed samples");
}

/* Leaves 8-bit grey, RGB or inverted CMYK, rounded as from PNG and JPEG. */
static void
convert_samples(void)
{
	VipsImage *next;

	if (current->Type == VIPS_INTERPRETATION_LAB || current->Type == VIPS_INTERPRETATION_LABQ ||
	    current->Type == VIPS_INTERPRETATION_LABS || current->Type == VIPS_INTERPRETATION_XYZ ||
	    current->Type == VIPS_INTERPRETATION_scRGB)
		advance(vips_colourspace(current, &next, VIPS_INTERPRETATION_sRGB, NULL), &next);

	bool inks = current->Type == VIPS_INTERPRETATION_CMYK;
	int bands = inks ? 4 : current->Bands >= 3 ? 3 : 1;

	advance(vips_extract_band(current, &next, 0, "n", bands, NULL), &next);
	if (current->BandFmt == VIPS_FORMAT_USHORT)
		advance(bands == 1
		            ? vips_linear1(current, &next, (double) UINT8_MAX / UINT16_MAX, 0.5, NULL)
		            : vips_msb(current, &next, NULL),
		        &next);
	advance(vips_cast_uchar(current, &next, NULL), &next);
	if (inks)
		advance(vips_invert(current, &next, NULL), &next);
}

static int
take_rows(VipsRegion *region, VipsRect *rows, void *unused)
{
	(void) unused;
	assert(rows->left == 0 && rows->width == region->im->Xsize);
	for (int y = rows->top; y < VIPS_RECT_BOTTOM(rows); y++)
	{
		uint8_t *grey = pixels + (size_t) y * rows->width;
		const uint8_t *samples = VIPS_REGION_ADDR(region, 0, y);

		if (region->im->Bands == 1)
			memcpy(grey, samples, rows->width);
		else
			grey_from_colour(grey, samples, rows->width,
			                 region->im->Bands == 3 ? ORDER_RGB : ORDER_INVERTED_CMYK);
	}
	return 0;
}

Image
load_image(FormatReader reader, uint8_t *file, size_t size)
{
	assert(reader < READER_COUNT && !current);
	if (!vips_type_find("VipsOperation", operations[reader]))
		host_fail(IMAGE_UNSUPPORTED, "This host's libvips lacks %s%s", operations[reader],
		          reader == READER_HEIF ? "; install its libheif module" : "");
	if (reader == READER_GIF)
		make_first_frame_opaque(file, size);

	/* Sequential access needs neither a colour copy of the image nor a temporary file. */
	VipsBlob *blob = vips_blob_new(NULL, file, size);
	VipsImage *next;
	int status = vips_call(operations[reader], blob, &next, "access", VIPS_ACCESS_SEQUENTIAL,
	                       "fail_on", VIPS_FAIL_ON_ERROR, NULL);

	vips_area_unref(VIPS_AREA(blob));
	advance(status, &next);
	check_image_size(current->Xsize, current->Ysize);
	if (reader == READER_TIFF)
		check_tiff_samples((Bytes){file, size});

	Orientation orientation = find_orientation(reader, (Bytes){file, size});

	convert_samples();
	pixels = g_try_malloc((size_t) current->Xsize * current->Ysize);
	if (!pixels)
		host_fail(IMAGE_TOO_LARGE, "Decoding takes more than facevec.cpu_memory_limit");
	check(vips_sink_disc(current, take_rows, NULL));
	return (Image){current->Xsize, current->Ysize, pixels, orientation};
}

void
release_image(void)
{
	VIPS_UNREF(current);
	VIPS_FREE(pixels);
	vips_error_clear();
}
