/* BMP: true colour, palettes, bit fields and run lengths, with Windows or OS/2 1.x headers. */
#include <string.h>

#include "common/pixels/formats.h"

#define FILE_HEADER_BYTES 14
#define CORE_HEADER_BYTES 12
#define INFO_HEADER_BYTES 40
#define MASK_BYTES 4

enum
{
	PLAIN = 0,
	RUNS_OF_8_BITS = 1,
	RUNS_OF_4_BITS = 2,
	BIT_FIELDS = 3,
	BIT_FIELDS_WITH_ALPHA = 6,
};

/* What follows a run of length zero. A larger number counts literal pixels. */
enum
{
	END_OF_ROW = 0,
	END_OF_IMAGE = 1,
	MOVE = 2,
};

typedef struct Bitmap
{
	Bytes file;
	size_t pixels_at;
	int width;
	int height;
	bool top_down;
	int depth;
	uint32_t compression;
	uint32_t masks[3];    /* red, green, blue */
	uint8_t palette[256]; /* grey; black past the file's colours */
} Bitmap;

static const uint8_t *
bytes_at(Bytes file, size_t at, size_t count)
{
	if (at > file.size || count > file.size - at)
		host_fail(IMAGE_CUT_OFF, "The BMP file ends before its image does");
	return file.data + at;
}

static uint32_t
number_at(Bytes file, size_t at, int bytes)
{
	return read_unsigned(bytes_at(file, at, bytes), bytes, false);
}

static void
check_encoding(int depth, uint32_t compression)
{
	bool masked = depth == 16 || depth == 32;
	bool known = false;

	if (compression == PLAIN)
		known = masked || depth == 1 || depth == 2 || depth == 4 || depth == 8 || depth == 24;
	else if (compression == RUNS_OF_8_BITS || compression == RUNS_OF_4_BITS)
		known = depth == (compression == RUNS_OF_8_BITS ? 8 : 4);
	else if (compression == BIT_FIELDS || compression == BIT_FIELDS_WITH_ALPHA)
		known = masked;
	if (!known)
		host_fail(IMAGE_UNSUPPORTED, "The BMP file has %d bits a pixel and compression method %u",
		          depth, compression);
}

static void
read_masks(Bitmap *bitmap)
{
	int bits = bitmap->depth == 16 ? 5 : 8;

	for (int i = 0; i < 3; i++)
		bitmap->masks[i] =
			bitmap->compression == PLAIN
				? ((1U << bits) - 1) << (2 - i) * bits
				: number_at(bitmap->file, FILE_HEADER_BYTES + INFO_HEADER_BYTES + i * MASK_BYTES,
		                    MASK_BYTES);
}

/* Returns where the palette ends. */
static size_t
read_palette(Bitmap *bitmap, size_t at, uint32_t colours, int entry_bytes)
{
	if (colours == 0 || colours > 1U << bitmap->depth)
		colours = 1U << bitmap->depth;
	/* Some writers store fewer colours than they declare. */
	for (uint32_t i = 0; i < colours && at != bitmap->pixels_at; i++, at += entry_bytes)
	{
		const uint8_t *bgr = bytes_at(bitmap->file, at, entry_bytes);

		bitmap->palette[i] = luma(bgr[2], bgr[1], bgr[0]);
	}
	return at;
}

static Bitmap
read_header(Bytes file)
{
	Bitmap bitmap = {.file = file, .pixels_at = number_at(file, 10, 4)};
	uint32_t header_bytes = number_at(file, FILE_HEADER_BYTES, 4);
	size_t header_end = (size_t) FILE_HEADER_BYTES + header_bytes;
	bool core = header_bytes == CORE_HEADER_BYTES;

	if (!core && header_bytes < INFO_HEADER_BYTES)
		host_fail(IMAGE_UNSUPPORTED, "The BMP file has a header of %u bytes", header_bytes);

	int64_t width = (int32_t) number_at(file, 18, core ? 2 : 4);
	int64_t height = (int32_t) (core ? number_at(file, 20, 2) : number_at(file, 22, 4));

	bitmap.top_down = height < 0;
	height = bitmap.top_down ? -height : height;
	check_image_size(width, height);
	bitmap.width = width;
	bitmap.height = height;
	bitmap.depth = number_at(file, core ? 24 : 28, 2);
	bitmap.compression = core ? PLAIN : number_at(file, 30, 4);
	check_encoding(bitmap.depth, bitmap.compression);

	if (bitmap.depth <= 8)
		header_end =
			read_palette(&bitmap, header_end, core ? 0 : number_at(file, 46, 4), core ? 3 : 4);
	else
		read_masks(&bitmap);
	if (bitmap.pixels_at < header_end)
		host_fail(IMAGE_CORRUPT, "The BMP file's pixels start inside its header");
	return bitmap;
}

static uint8_t
indexed_pixel(const Bitmap *bitmap, const uint8_t *indexes, int x)
{
	int bit = x * bitmap->depth;

	return bitmap
	    ->palette[indexes[bit / 8] >> (8 - bitmap->depth - bit % 8) & ((1 << bitmap->depth) - 1)];
}

static uint8_t
masked_pixel(const Bitmap *bitmap, const uint8_t *row, int x)
{
	int bytes = bitmap->depth / 8;
	uint64_t value = read_unsigned(row + x * bytes, bytes, false);
	uint32_t rgb[3];

	for (int i = 0; i < 3; i++)
		rgb[i] = bitmap->masks[i] ? (value & bitmap->masks[i]) * 255 / bitmap->masks[i] : 0;
	return luma(rgb[0], rgb[1], rgb[2]);
}

static uint8_t *
read_rows(const Bitmap *bitmap)
{
	size_t bits = (size_t) bitmap->width * bitmap->depth;
	size_t stride = (bits + 31) / 32 * 4;
	const uint8_t *row =
		bytes_at(bitmap->file, bitmap->pixels_at, stride * (bitmap->height - 1) + (bits + 7) / 8);
	uint8_t *pixels = host_alloc((size_t) bitmap->width * bitmap->height);

	for (int y = 0; y < bitmap->height; y++)
	{
		const uint8_t *from = row + y * stride;
		uint8_t *grey = pixels + (size_t) y * bitmap->width;

		host_poll();
		if (bitmap->depth == 24)
			grey_from_colour(grey, from, bitmap->width, ORDER_BGR);
		else
			for (int x = 0; x < bitmap->width; x++)
				grey[x] = bitmap->depth <= 8 ? indexed_pixel(bitmap, from, x)
				                             : masked_pixel(bitmap, from, x);
	}
	return pixels;
}

/* Pixels that no run covers get the first colour. Runs may spill into a row's padding. */
static uint8_t *
read_runs(const Bitmap *bitmap)
{
	uint8_t *pixels = host_alloc((size_t) bitmap->width * bitmap->height);
	size_t at = bitmap->pixels_at;
	int64_t x = 0;

	for (int y = 0; y < bitmap->height; y++)
	{
		host_poll();
		memset(pixels + (size_t) y * bitmap->width, bitmap->palette[0], bitmap->width);
	}
	for (int y = 0; y < bitmap->height;)
	{
		const uint8_t *code = bytes_at(bitmap->file, at, 2);
		uint8_t *row = pixels + (size_t) y * bitmap->width;

		host_poll();
		at += 2;
		if (code[0] > 0)
		{
			for (int i = 0; i < code[0] && x < bitmap->width; i++)
				row[x++] = indexed_pixel(bitmap, &code[1], i % (8 / bitmap->depth));
		}
		else if (code[1] == END_OF_IMAGE)
			break;
		else if (code[1] == END_OF_ROW)
		{
			x = 0;
			y++;
		}
		else if (code[1] == MOVE)
		{
			x += number_at(bitmap->file, at++, 1);
			y += number_at(bitmap->file, at++, 1);
		}
		else
		{
			size_t padded = (code[1] * bitmap->depth + 15) / 16 * 2;
			const uint8_t *literal = bytes_at(bitmap->file, at, padded);

			for (int i = 0; i < code[1] && x < bitmap->width; i++)
				row[x++] = indexed_pixel(bitmap, literal, i);
			at += padded;
		}
	}
	return pixels;
}

Image
decode_bmp(Bytes file)
{
	Bitmap bitmap = read_header(file);
	bool has_runs = bitmap.compression == RUNS_OF_8_BITS || bitmap.compression == RUNS_OF_4_BITS;

	return (Image){bitmap.width,
	               bitmap.height,
	               has_runs ? read_runs(&bitmap) : read_rows(&bitmap),
	               {.flip_y = !bitmap.top_down}};
}
