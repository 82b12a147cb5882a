/* Lanczos weights, rounded as Pillow rounds them. */
#include <math.h>
#include <stdlib.h>

#include "common/pixels/filter.h"
#include "common/pixels/host.h"

#define LOBES 3
#define KEPT_FILTERS 8

static double
sinc(double x)
{
	return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static void
fill_filter(Filter *filter)
{
	double scale = (double) filter->inputs / filter->outputs;
	double stretch = fmax(scale, 1);
	double *exact = host_alloc(filter->stride * sizeof *exact);

	for (int out = 0; out < filter->outputs; out++)
	{
		double centre = (out + 0.5) * scale;
		int first = fmax(0, (int) (centre - LOBES * stretch + 0.5));
		int end = fmin(filter->inputs, (int) (centre + LOBES * stretch + 0.5));
		int count = end - first;
		int stored = filter->flipped ? filter->outputs - 1 - out : out;
		int32_t *weights = filter->weights + (size_t) stored * filter->stride;
		double sum = 0;

		for (int i = 0; i < count; i++)
		{
			double x = (first + i - centre + 0.5) * (1 / stretch);

			exact[i] = -LOBES <= x && x < LOBES ? sinc(x) * sinc(x / LOBES) : 0;
			sum += exact[i];
		}
		for (int i = 0; i < count; i++)
			weights[filter->flipped ? count - 1 - i : i] =
				exact[i] / sum * (1 << WEIGHT_BITS) + (exact[i] < 0 ? -0.5 : 0.5);
		filter->windows[stored] = (Window){filter->flipped ? filter->inputs - end : first, count};
	}
}

/* Making a filter takes longer than using it on a thumbnail, so the last few are kept. */
const Filter *
find_filter(int inputs, int outputs, bool flipped)
{
	static _Thread_local Filter kept[KEPT_FILTERS];
	static _Thread_local unsigned made;

	for (Filter *filter = kept; filter < kept + KEPT_FILTERS; filter++)
		if (filter->inputs == inputs && filter->outputs == outputs && filter->flipped == flipped)
			return filter;

	int stride = 2 * (int) ceil(LOBES * fmax((double) inputs / outputs, 1)) + 1;
	Filter *slot = &kept[made++ % KEPT_FILTERS];

	free(slot->windows);
	free(slot->weights);
	*slot = (Filter){.windows = calloc(outputs, sizeof(Window)),
	                 .weights = calloc((size_t) outputs * stride, sizeof(int32_t))};
	if (!slot->windows || !slot->weights)
		host_fail(IMAGE_NO_MEMORY, "Failed on a resampling filter");

	/* The slot matches nothing until it is whole. */
	Filter filter = {inputs, outputs, flipped, stride, slot->windows, slot->weights};

	fill_filter(&filter);
	*slot = filter;
	return slot;
}
