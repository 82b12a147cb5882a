/* PNG, by libpng. */
#include <string.h>

#include <png.h>

#include "common/pixels/formats.h"

#define CHUNK_HEADER_BYTES 8 /* png_read_info stops after those of the first IDAT */

static png_voidp
allocate(png_structp png, png_alloc_size_t bytes)
{
	(void) png;
	return host_alloc(bytes);
}

static void
leave_to_host(png_structp png, png_voidp memory)
{
	(void) png;
	(void) memory;
}

static void
on_error(png_structp png, png_const_charp text)
{
	(void) png;
	host_fail(IMAGE_CORRUPT, "PNG decoding failed: %s", text);
}

static void
on_warning(png_structp png, png_const_charp text)
{
	(void) png;
	(void) text;
}

static void
read_bytes(png_structp png, png_bytep to, size_t count)
{
	Bytes *unread = png_get_io_ptr(png);

	host_poll();
	if (count > unread->size)
		host_fail(IMAGE_CUT_OFF, "The PNG file ends before its last chunk");
	memcpy(to, unread->data, count);
	*unread = (Bytes){unread->data + count, unread->size - count};
}

/* Asks for 8-bit grey or RGB. Alpha is dropped, and no gamma is applied. */
static void
choose_conversions(png_structp png, png_infop info)
{
	png_set_expand(png);
	png_set_strip_alpha(png);
	/* Pillow keeps the high byte, except of plain grey, which it clips. */
	if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY)
		png_set_scale_16(png);
	else
		png_set_strip_16(png);
	png_read_update_info(png, info);
}

/* An interlaced image is read as seven small ones, so that no colour copy of it is needed. */
static void
read_pixels(png_structp png, png_infop info, uint8_t *pixels, int width, int height)
{
	bool interlaced = png_get_interlace_type(png, info) != PNG_INTERLACE_NONE;
	bool coloured = png_get_channels(png, info) > 1;
	uint8_t *colours = host_alloc(png_get_rowbytes(png, info));
	uint8_t *sparse = host_alloc(width);

	for (int pass = 0; pass < (interlaced ? PNG_INTERLACE_ADAM7_PASSES : 1); pass++)
	{
		int columns = interlaced ? PNG_PASS_COLS(width, pass) : width;
		int rows = interlaced ? PNG_PASS_ROWS(height, pass) : height;

		for (int y = 0; y < rows && columns > 0; y++)
		{
			uint8_t *row =
				pixels + (size_t) (interlaced ? PNG_ROW_FROM_PASS_ROW(y, pass) : y) * width;
			uint8_t *grey = interlaced ? sparse : row;

			host_poll();
			png_read_row(png, coloured ? colours : grey, NULL);
			if (coloured)
				grey_from_colour(grey, colours, columns, LAYOUT_RGB);
			for (int x = 0; interlaced && x < columns; x++)
				row[PNG_COL_FROM_PASS_COL(x, pass)] = grey[x];
		}
	}
}

Image
decode_png(Bytes file)
{
	png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning,
	                                           NULL, allocate, leave_to_host);
	png_infop info = png_create_info_struct(png);
	png_uint_32 exif_size = 0;
	png_bytep exif = NULL;

	png_set_read_fn(png, &file, read_bytes);
	png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours give a better message */
	/* Text and profiles may be compressed a thousandfold: skip all but the orientation. */
	png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
	png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
	png_read_info(png, info);

	int width = png_get_image_width(png, info);
	int height = png_get_image_height(png, info);

	check_image_size(width, height);

	uint8_t *pixels = host_alloc((size_t) width * height);
	Bytes from_idat = {file.data - CHUNK_HEADER_BYTES, file.size + CHUNK_HEADER_BYTES};
	bool plain = png_get_bit_depth(png, info) == 8 &&
	             png_get_color_type(png, info) != PNG_COLOR_TYPE_PALETTE &&
	             png_get_interlace_type(png, info) == PNG_INTERLACE_NONE;

	if (!plain ||
	    !read_png_thumbnail(from_idat, png_get_channels(png, info), pixels, width, height))
	{
		choose_conversions(png, info);
		read_pixels(png, info, pixels, width, height);
		png_read_end(png, info);
	}
	png_get_eXIf_1(png, info, &exif_size, &exif);
	return (Image){width, height, pixels, exif_orientation((Bytes){exif, exif_size})};
}

typedef struct Output
{
	uint8_t *data;
	size_t size;
	size_t capacity;
} Output;

static void
write_bytes(png_structp png, png_bytep from, size_t count)
{
	Output *output = png_get_io_ptr(png);

	if (output->size + count > output->capacity)
	{
		output->capacity = 2 * (output->size + count);
		output->data = memcpy(host_alloc(output->capacity), output->data, output->size);
	}
	memcpy(output->data + output->size, from, count);
	output->size += count;
}

Bytes
image_to_png(Image image)
{
	png_structp png = png_create_write_struct_2(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning,
	                                            NULL, allocate, leave_to_host);
	png_infop info = png_create_info_struct(png);
	size_t capacity = (size_t) (image.width + 1) * image.height; /* too little only for noise */
	Output output = {host_alloc(capacity), 0, capacity};

	png_set_write_fn(png, &output, write_bytes, NULL);
	png_set_IHDR(png, info, image.width, image.height, 8, PNG_COLOR_TYPE_GRAY, PNG_INTERLACE_NONE,
	             PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
	png_write_info(png, info);
	for (int y = 0; y < image.height; y++)
	{
		host_poll();
		png_write_row(png, image.pixels + (size_t) y * image.width);
	}
	png_write_end(png, NULL);
	return (Bytes){output.data, output.size};
}
