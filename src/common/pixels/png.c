/* PNG, by libpng. */
#include <arpa/inet.h>
#include <string.h>

#include <png.h>

#include "common/pixels/formats.h"
#include "common/pixels/png_chunks.h"

/* libpng gets the pixels in pieces, so that no stretch of them is read without a poll. */
#define PIECE_BYTES (1 << 20)
#define ANY_CRC "\0\0\0\0"

/* Places in IHDR's data. */
enum
{
	IHDR_WIDTH = 0,
	IHDR_HEIGHT = 4,
	IHDR_DEPTH = 8,
	IHDR_COLOUR_TYPE,
	IHDR_COMPRESSION,
	IHDR_FILTER,
	IHDR_INTERLACE,
};

typedef struct PngReader
{
	int width;
	int height;
	bool interlaced;
	bool coloured;
	bool ends_in_pixels;
	bool fed_all;
	uint8_t greys[256]; /* of each sample value, unless `coloured` */
	uint8_t *pixels;
	uint8_t *converted; /* one row */
	size_t pixels_read;
} PngReader;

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
	const PngReader *reader = png_get_error_ptr(png);

	if (reader && reader->fed_all && reader->ends_in_pixels)
		host_fail(IMAGE_CUT_OFF, "The PNG file ends before its image does");
	host_fail(IMAGE_CORRUPT, "PNG decoding failed: %s", text);
}

static void
on_warning(png_structp png, png_const_charp text)
{
	(void) png;
	(void) text;
}

/* Asks for a byte a sample. Alpha is dropped, and no gamma is applied. */
static void
choose_conversions(png_structp png, png_infop info)
{
	png_set_packing(png);
	png_set_strip_alpha(png);
	/* Pillow keeps the high byte, except of plain grey, which it clips. */
	if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY)
		png_set_scale_16(png);
	else
		png_set_strip_16(png);
	png_read_update_info(png, info);
}

/* An interlaced image comes as seven small ones, so that no colour copy of it is needed. */
static void
take_row(png_structp png, png_bytep samples, png_uint_32 number, int pass)
{
	PngReader *reader = png_get_progressive_ptr(png);
	int columns = reader->interlaced ? PNG_PASS_COLS(reader->width, pass) : reader->width;
	size_t y = reader->interlaced ? PNG_ROW_FROM_PASS_ROW(number, pass) : number;
	uint8_t *row = reader->pixels + y * reader->width;
	uint8_t *grey = reader->interlaced ? reader->converted : row;

	host_poll();
	assert(y < (size_t) reader->height);
	if (reader->coloured)
		grey_from_colour(grey, samples, columns, ORDER_RGB);
	else
		for (int x = 0; x < columns; x++)
			grey[x] = reader->greys[samples[x]];
	for (int x = 0; reader->interlaced && x < columns; x++)
		row[PNG_COL_FROM_PASS_COL(x, pass)] = grey[x];
	reader->pixels_read += columns;
}

/* Indexes past the palette are black, as in Pillow. */
static void
fill_greys(uint8_t greys[256], const PngChunks *chunks)
{
	int depth = chunks->header[IHDR_DEPTH];
	int white = depth >= 1 && depth < 8 ? (1 << depth) - 1 : UINT8_MAX;
	const uint8_t *rgb = chunks->palette.data;

	if (chunks->header[IHDR_COLOUR_TYPE] == PNG_COLOR_TYPE_PALETTE)
		for (size_t i = 0; i < MIN(chunks->palette.size / 3, 256); i++, rgb += 3)
			greys[i] = luma(rgb[0], rgb[1], rgb[2]);
	else
		for (int i = 0; i <= white; i++)
			greys[i] = i * (UINT8_MAX / white);
}

static void
feed(png_structp png, png_infop info, const void *bytes, size_t count)
{
	for (size_t at = 0; at < count; at += PIECE_BYTES)
	{
		host_poll();
		png_process_data(png, info, (png_bytep) bytes + at, MIN(PIECE_BYTES, count - at));
	}
}

/* Starts a file of one header and one IDAT. A palette's indexes pass for grey. */
static void
feed_header(png_structp png, png_infop info, const PngChunks *chunks)
{
	static const char before[] = PNG_SIGNATURE "\0\0\0\15IHDR";
	uint32_t idat_length = htonl(chunks->idat_bytes);
	uint8_t header[PNG_IHDR_BYTES];

	memcpy(header, chunks->header, sizeof header);
	if (header[IHDR_COLOUR_TYPE] == PNG_COLOR_TYPE_PALETTE && header[IHDR_DEPTH] <= 8)
		header[IHDR_COLOUR_TYPE] = PNG_COLOR_TYPE_GRAY;
	header[IHDR_COMPRESSION] = PNG_COMPRESSION_TYPE_BASE;
	header[IHDR_INTERLACE] = header[IHDR_INTERLACE] != 0;
	feed(png, info, before, sizeof before - 1);
	feed(png, info, header, sizeof header);
	feed(png, info, ANY_CRC, sizeof ANY_CRC - 1);
	feed(png, info, &idat_length, sizeof idat_length);
	feed(png, info, "IDAT", strlen("IDAT"));
}

Image
decode_png(Bytes file)
{
	static const char end[] = ANY_CRC "\0\0\0\0IEND" ANY_CRC;
	PngChunks chunks = find_png_chunks(file);
	int64_t width = read_unsigned(chunks.header + IHDR_WIDTH, 4, true);
	int64_t height = read_unsigned(chunks.header + IHDR_HEIGHT, 4, true);

	check_image_size(width, height);

	int colour_type = chunks.header[IHDR_COLOUR_TYPE];
	PngReader reader = {
		.width = width,
		.height = height,
		.interlaced = chunks.header[IHDR_INTERLACE],
		.coloured = colour_type == PNG_COLOR_TYPE_RGB || colour_type == PNG_COLOR_TYPE_RGB_ALPHA,
		.ends_in_pixels = chunks.ends_in_pixels,
		.pixels = host_alloc(width * height),
		.converted = host_alloc(width),
	};
	png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &reader, on_error, on_warning,
	                                           NULL, allocate, leave_to_host);
	png_infop info = png_create_info_struct(png);

	/* The compressed data may end properly before the last row. */
	fill_greys(reader.greys, &chunks);
	for (int y = 0; y < height; y++)
	{
		host_poll();
		memset(reader.pixels + y * width, reader.greys[0], width);
	}

	png_set_progressive_read_fn(png, &reader, choose_conversions, take_row, NULL);
	png_set_user_limits(png, MAX_IMAGE_SIDE, MAX_IMAGE_SIDE);
	png_set_chunk_malloc_max(png, 0);
	png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
	/* Or damaged compressed data would be only a warning. */
	png_set_benign_errors(png, false);
	/* Some writers declare a smaller window than they use. */
	png_set_option(png, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON);

	feed_header(png, info, &chunks);
	for (Bytes data; next_idat(&chunks.from_first_idat, &data);)
		feed(png, info, data.data, data.size);

	/* At the end, libpng fails unless the compressed data has ended too. */
	reader.fed_all = true;
	if (reader.pixels_read < (size_t) (width * height))
		feed(png, info, end, sizeof end - 1);
	if (reader.pixels_read == 0)
		png_error(png, "No row of pixels");
	return (Image){width, height, reader.pixels, chunks.orientation};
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
