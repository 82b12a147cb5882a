/* Products of images and eigenfaces on one core. */
#include <assert.h>
#include <stddef.h>
#include <string.h>
#include <sys/param.h>

#include "common/pixels/products.h"
#include "common/vectorized.h"

/* MID_GREY * MAX_WEIGHT * RUN is just below 2^31. */
#define RUN 512
/* A stretch of IMAGES_PER_PASS images takes 32 kB, and so stays in the first-level cache. */
#define STRETCH (4 * RUN)
/* With two images that makes eight sums, which leaves registers for the operands. */
#define TILE_COMPONENTS 4

/* One or two images against `components` rows of weights. `images` must be a constant. */
static inline __attribute__((always_inline)) void
add_tile(const int16_t *const weights[TILE_COMPONENTS], int components, int16_t centred[][STRETCH],
         int images, int length, int64_t *sums, int sums_stride)
{
	for (int first = 0; first < length; first += RUN)
	{
		int32_t run[2][TILE_COMPONENTS] = {0};
		int end = MIN(first + RUN, length);

		for (int p = first; p < end; p++)
			for (int i = 0; i < images; i++)
				for (int c = 0; c < TILE_COMPONENTS; c++)
					run[i][c] += centred[i][p] * weights[c][p];
		for (int i = 0; i < images; i++)
			for (int c = 0; c < TILE_COMPONENTS; c++)
				if (c < components)
					sums[i * sums_stride + c] += run[i][c];
	}
}

VECTORIZED static void
add_stretch(Basis basis, const uint8_t *images, int count, int first, int64_t *sums)
{
	_Alignas(64) int16_t centred[IMAGES_PER_PASS][STRETCH];
	int length = MIN(STRETCH, basis.pixels - first);

	for (int i = 0; i < count; i++)
		for (int p = 0; p < length; p++)
			centred[i][p] = images[(size_t) i * basis.pixels + first + p] - MID_GREY;

	for (int component = 0; component < basis.components; component += TILE_COMPONENTS)
	{
		int components = MIN(TILE_COMPONENTS, basis.components - component);
		const int16_t *weights[TILE_COMPONENTS];

		for (int c = 0; c < TILE_COMPONENTS; c++)
			weights[c] = basis.weights + first +
			             (size_t) (component + MIN(c, components - 1)) * basis.pixels;
		for (int i = 0; i < count; i += 2)
		{
			int64_t *tile = sums + (size_t) i * basis.components + component;

			if (i + 1 < count)
				add_tile(weights, components, centred + i, 2, length, tile, basis.components);
			else
				add_tile(weights, components, centred + i, 1, length, tile, basis.components);
		}
	}
	explicit_bzero(centred, count * sizeof *centred);
}

void
basis_products(Basis basis, const uint8_t *images, int count, int64_t *sums)
{
	assert(count >= 1 && count <= IMAGES_PER_PASS);
	memset(sums, 0, sizeof *sums * count * basis.components);
	for (int first = 0; first < basis.pixels; first += STRETCH)
		add_stretch(basis, images, count, first, sums);
}
