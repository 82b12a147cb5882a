/* The three perceptual hashes of Python's ImageHash. The top-left bit is the most significant. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/pixels/image.h"

#define SIDE 8
#define BITS (SIDE * SIDE)
#define DCT_SIDE 32
/* Terms that are exactly zero for a flat or symmetric image come out as rounding noise here. */
#define DCT_NOISE 1e-6

static uint64_t
above_mean(const uint8_t *pixels)
{
	uint64_t hash = 0;
	int sum = 0;

	for (int i = 0; i < BITS; i++)
		sum += pixels[i];
	for (int i = 0; i < BITS; i++)
		hash = hash << 1 | (pixels[i] * BITS > sum);
	return hash;
}

static uint64_t
brighter_than_left(const uint8_t *row)
{
	uint64_t hash = 0;

	for (int y = 0; y < SIDE; y++, row += SIDE + 1)
		for (int x = 0; x < SIDE; x++)
			hash = hash << 1 | (row[x + 1] > row[x]);
	return hash;
}

/* The lowest frequencies of the unnormalised DCT-II: terms[vertical * SIDE + horizontal]. */
static void
low_frequencies(const uint8_t *pixels, double terms[BITS])
{
	static double waves[DCT_SIDE][SIDE];
	double rows[DCT_SIDE][SIDE] = {0};

	if (waves[0][0] == 0)
		for (int at = 0; at < DCT_SIDE; at++)
			for (int frequency = 0; frequency < SIDE; frequency++)
				waves[at][frequency] = 2 * cos(M_PI * frequency * (2 * at + 1) / (2 * DCT_SIDE));

	memset(terms, 0, sizeof(double[BITS]));
	for (int y = 0; y < DCT_SIDE; y++)
	{
		for (int x = 0; x < DCT_SIDE; x++)
			for (int v = 0; v < SIDE; v++)
				rows[y][v] += pixels[y * DCT_SIDE + x] * waves[x][v];
		for (int u = 0; u < SIDE; u++)
			for (int v = 0; v < SIDE; v++)
				terms[u * SIDE + v] += waves[y][u] * rows[y][v];
	}
}

static int
compare_doubles(const void *a, const void *b)
{
	double x = *(const double *) a;
	double y = *(const double *) b;

	return (x > y) - (x < y);
}

static uint64_t
above_median_term(const uint8_t *pixels)
{
	double terms[BITS];
	double sorted[BITS];
	uint64_t hash = 0;

	low_frequencies(pixels, terms);
	memcpy(sorted, terms, sizeof terms);
	qsort(sorted, BITS, sizeof *sorted, compare_doubles);

	double median = (sorted[BITS / 2 - 1] + sorted[BITS / 2]) / 2;

	for (int i = 0; i < BITS; i++)
		hash = hash << 1 | (terms[i] > median + DCT_NOISE);
	return hash;
}

const HashKind average_hash = {SIDE, SIDE, above_mean};
const HashKind difference_hash = {SIDE + 1, SIDE, brighter_than_left};
const HashKind dct_hash = {DCT_SIDE, DCT_SIDE, above_median_term};

uint64_t
image_hash(Image image, HashKind kind)
{
	return kind.bits(image_resize(image, kind.width, kind.height).pixels);
}
