/*
 * A shortcut for the pixels of a small, plain PNG, twice as quick as libpng: that inflates a row
 * at a time, which keeps zlib out of its fast loop, and undoes filters a byte at a time. Whatever
 * is unusual or wrong is left to libpng.
 */
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#include "common/pixels/formats.h"
#include "common/vectorized.h"

#define MAX_BYTES (1 << 20) /* done too soon to need a poll */
#define CHUNK_OVERHEAD 12   /* length, name and CRC */
#define LANES 8

enum
{
	FILTER_NONE,
	FILTER_SUB,
	FILTER_UP,
	FILTER_AVERAGE,
	FILTER_PAETH,
};

/* A pixel's channels. The lanes past them hold junk, which the next pixel overwrites. */
typedef int16_t Pixel __attribute__((vector_size(LANES * sizeof(int16_t))));
typedef uint8_t PackedPixel __attribute__((vector_size(LANES), aligned(1), may_alias));

static voidpf
allocate(voidpf unused, uInt count, uInt size)
{
	(void) unused;
	return host_alloc((size_t) count * size);
}

static void
leave_to_host(voidpf unused, voidpf memory)
{
	(void) unused;
	(void) memory;
}

/* True if `chunks` are sound IDAT chunks that inflate to exactly `size` bytes, and then IEND. */
static bool
inflate_chunks(Bytes chunks, uint8_t *rows, size_t size)
{
	z_stream stream = {
		.next_out = rows, .avail_out = size, .zalloc = allocate, .zfree = leave_to_host};
	int status = inflateInit(&stream);

	while (chunks.size >= CHUNK_OVERHEAD)
	{
		size_t length = read_unsigned(chunks.data, 4, true);
		const uint8_t *name = chunks.data + 4;

		if (length > chunks.size - CHUNK_OVERHEAD ||
		    crc32(0, name, 4 + length) != read_unsigned(name + 4 + length, 4, true))
			return false;
		if (status != Z_OK || memcmp(name, "IDAT", 4) != 0)
			return status == Z_STREAM_END && stream.avail_out == 0 && memcmp(name, "IEND", 4) == 0;

		stream.next_in = name + 4;
		stream.avail_in = length;
		status = inflate(&stream, Z_NO_FLUSH);
		chunks.data += CHUNK_OVERHEAD + length;
		chunks.size -= CHUNK_OVERHEAD + length;
	}
	return false;
}

static inline Pixel
load(const uint8_t *at)
{
	return __builtin_convertvector(*(const PackedPixel *) at, Pixel);
}

static inline Pixel
magnitude(Pixel value)
{
	for (int i = 0; i < LANES; i++)
		value[i] = value[i] < 0 ? -value[i] : value[i];
	return value;
}

static inline Pixel
choose(Pixel mask, Pixel if_set, Pixel otherwise)
{
	return (mask & if_set) | (~mask & otherwise);
}

/* The neighbour nearest to left + up - corner; ties go in that order. */
static inline Pixel
paeth(Pixel left, Pixel up, Pixel corner)
{
	Pixel to_left = magnitude(up - corner);
	Pixel to_up = magnitude(left - corner);
	Pixel to_corner = magnitude(left + (up - corner - corner));

	return choose((to_left > to_up) | (to_left > to_corner), choose(to_up > to_corner, corner, up),
	              left);
}

VECTORIZED static void
unfilter(int filter, const uint8_t *filtered, const uint8_t *above, uint8_t *row, int bytes,
         int channels)
{
	Pixel left = {0};
	Pixel corner = {0};

	for (int at = 0; at < bytes; at += channels)
	{
		Pixel up = load(above + at);
		Pixel guess = filter == FILTER_PAETH     ? paeth(left, up, corner)
		              : filter == FILTER_AVERAGE ? (left + up) >> 1
		              : filter == FILTER_UP      ? up
		              : filter == FILTER_SUB     ? left
		                                         : (Pixel){0};

		left = (load(filtered + at) + guess) & UINT8_MAX;
		corner = up;
		*(PackedPixel *) (row + at) = __builtin_convertvector(left, PackedPixel);
	}
}

bool
read_png_thumbnail(Bytes chunks, int channels, uint8_t *pixels, int width, int height)
{
	size_t bytes = (size_t) width * channels;
	size_t size = (1 + bytes) * height;

	if (size > MAX_BYTES || chunks.size > MAX_BYTES)
		return false;

	uint8_t *filtered = host_alloc(size + LANES);
	uint8_t *rows[2] = {host_alloc(bytes + LANES), host_alloc(bytes + LANES)};

	if (!inflate_chunks(chunks, filtered, size))
		return false;
	memset(filtered + size, 0, LANES);
	memset(rows[1], 0, bytes + LANES);
	for (int y = 0; y < height; y++, filtered += 1 + bytes, pixels += width)
	{
		uint8_t *row = rows[y % 2];

		if (filtered[0] > FILTER_PAETH)
			return false;
		unfilter(filtered[0], filtered + 1, rows[1 - y % 2], row, bytes, channels);
		if (channels == 4)
			grey_from_colour(pixels, row, width, LAYOUT_RGBX);
		else if (channels == 3)
			grey_from_colour(pixels, row, width, LAYOUT_RGB);
		else
			for (int x = 0; x < width; x++)
				pixels[x] = row[x * channels];
	}
	return true;
}
