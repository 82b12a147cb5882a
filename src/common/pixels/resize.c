/*
 * Lanczos resampling in fixed point, equal to Pillow 12's to the bit.
 *
 * Pillow rounds to 8 bits between its two passes, so their order shows in the result. An image that
 * is not stored upright is resampled as stored, with the passes and the weights that its upright
 * form would get, and only the small result is turned.
 */
#include <string.h>

#include "common/pixels/lanczos.h"
#include "common/pixels/formats.h"
#include "common/vectorized.h"

#define LANES 8 /* of 32 bits in an AVX2 register */
/* Pillow shrinks the height first if it is more than this many widths. */
#define VERY_TALL 100

typedef int32_t Lanes __attribute__((vector_size(LANES * sizeof(int32_t)), aligned(4), may_alias));

/*
 * Resamples up to LANES rows at once, a row in each lane of `columns`, so that one weight serves
 * them all and no sum runs across lanes.
 */
VECTORIZED static void
resample_rows(const Lanczos *lanczos, const uint8_t *restrict from, int rows,
              Lanes *restrict columns, uint8_t *restrict to)
{
	const uint8_t *row[LANES];

	for (int lane = 0; lane < LANES; lane++)
		row[lane] = from + (size_t) (lane < rows ? lane : 0) * lanczos->inputs;
	for (int x = 0; x < lanczos->inputs; x++)
		for (int lane = 0; lane < LANES; lane++)
			((int32_t *) columns)[(size_t) x * LANES + lane] = row[lane][x];

	for (int out = 0; out < lanczos->outputs; out++)
	{
		const int32_t *weights = lanczos->weights + (size_t) out * lanczos->stride;
		Window window = lanczos->windows[out];
		Lanes sums = {0};

#pragma GCC unroll 4
		for (int i = 0; i < window.count; i++)
			sums += columns[window.first + i] * weights[i];
		for (int lane = 0; lane < rows; lane++)
			to[(size_t) lane * lanczos->outputs + out] = to_pixel(sums[lane]);
	}
}

VECTORIZED static void
add_row(int32_t *restrict sums, const uint8_t *restrict row, int32_t weight, int width)
{
	for (int x = 0; x < width; x++)
		sums[x] += row[x] * weight;
}

static uint8_t *
new_pixels(int width, int height)
{
	check_image_size(width, height);
	return host_alloc((size_t) width * height);
}

static Image
with_width(Image image, const Lanczos *lanczos)
{
	assert(lanczos->inputs == image.width);

	int width = lanczos->outputs;
	uint8_t *pixels = new_pixels(width, image.height);
	Lanes *columns = host_alloc(image.width * sizeof *columns);

	for (int y = 0; y < image.height; y += LANES)
	{
		host_poll();
		resample_rows(lanczos, image.pixels + (size_t) y * image.width,
		              image.height - y < LANES ? image.height - y : LANES, columns,
		              pixels + (size_t) y * width);
	}
	return (Image){width, image.height, pixels, image.orientation};
}

static Image
with_height(Image image, const Lanczos *lanczos)
{
	assert(lanczos->inputs == image.height);

	int height = lanczos->outputs;
	uint8_t *pixels = new_pixels(image.width, height);
	int32_t *sums = host_alloc(image.width * sizeof *sums);

	for (int y = 0; y < height; y++)
	{
		Window window = lanczos->windows[y];

		memset(sums, 0, image.width * sizeof *sums);
		for (int i = 0; i < window.count; i++)
		{
			host_poll();
			add_row(sums, image.pixels + (size_t) (window.first + i) * image.width,
			        lanczos->weights[(size_t) y * lanczos->stride + i], image.width);
		}
		for (int x = 0; x < image.width; x++)
			pixels[(size_t) y * image.width + x] = to_pixel(sums[x]);
	}
	return (Image){image.width, height, pixels, image.orientation};
}

static Image
turn_upright(Image image)
{
	Orientation turn = image.orientation;

	if (!turn.flip_x && !turn.flip_y && !turn.transpose)
		return image;

	int width = upright_width(image);
	int height = upright_height(image);
	uint8_t *pixels = new_pixels(width, height);
	ptrdiff_t along_x = turn.flip_x ? -1 : 1;
	ptrdiff_t along_y = turn.flip_y ? -image.width : image.width;
	ptrdiff_t right = turn.transpose ? along_y : along_x;
	ptrdiff_t down = turn.transpose ? along_x : along_y;
	const uint8_t *corner = image.pixels + (turn.flip_x ? image.width - 1 : 0) +
	                        (turn.flip_y ? (size_t) (image.height - 1) * image.width : 0);

	for (int y = 0; y < height; y++)
	{
		host_poll();
		for (int x = 0; x < width; x++)
			pixels[(size_t) y * width + x] = corner[y * down + x * right];
	}
	return (Image){.width = width, .height = height, .pixels = pixels};
}

ResizePlan
plan_resize(Image image, int width, int height)
{
	Orientation turn = image.orientation;
	bool height_first =
		upright_height(image) > VERY_TALL * upright_width(image) && height < upright_height(image);
	ResizePlan plan = {.result = {.width = turn.transpose ? height : width,
	                              .height = turn.transpose ? width : height,
	                              .orientation = turn}};
	ResizePass across = {false, image.width, plan.result.width, turn.flip_x};
	ResizePass down = {true, image.height, plan.result.height, turn.flip_y};
	bool down_first = height_first != turn.transpose;
	ResizePass both[] = {down_first ? down : across, down_first ? across : down};

	for (int i = 0; i < 2; i++)
		if (both[i].inputs != both[i].outputs)
			plan.passes[plan.count++] = both[i];
	return plan;
}

Image
image_resize(Image image, int width, int height)
{
	check_image_size(width, height);

	ResizePlan plan = plan_resize(image, width, height);

	for (ResizePass *pass = plan.passes; pass < plan.passes + plan.count; pass++)
		image = (pass->vertical ? with_height : with_width)(
			image, find_lanczos(pass->inputs, pass->outputs, pass->flipped));
	assert(has_size(image, width, height));
	return turn_upright(image);
}
