/* Lanczos weights, rounded as Pillow rounds them. */
#include <math.h>
#include <stdlib.h>

#include "common/pixels/lanczos.h"
#include "common/pixels/host.h"

#define LOBES 3
/* Three hashes of images of one size need five sets of weights. */
#define KEPT_SETS 8

static double
sinc(double x)
{
	return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static void
fill_lanczos(Lanczos *lanczos)
{
	double scale = (double) lanczos->inputs / lanczos->outputs;
	double stretch = fmax(scale, 1);
	double *exact = host_alloc(lanczos->stride * sizeof *exact);

	for (int out = 0; out < lanczos->outputs; out++)
	{
		double centre = (out + 0.5) * scale;
		int first = fmax(0, (int) (centre - LOBES * stretch + 0.5));
		int end = fmin(lanczos->inputs, (int) (centre + LOBES * stretch + 0.5));
		int count = end - first;
		int stored = lanczos->flipped ? lanczos->outputs - 1 - out : out;
		int32_t *weights = lanczos->weights + (size_t) stored * lanczos->stride;
		double sum = 0;

		for (int i = 0; i < count; i++)
		{
			double x = (first + i - centre + 0.5) * (1 / stretch);

			exact[i] = -LOBES <= x && x < LOBES ? sinc(x) * sinc(x / LOBES) : 0;
			sum += exact[i];
		}
		for (int i = 0; i < count; i++)
			weights[lanczos->flipped ? count - 1 - i : i] =
				exact[i] / sum * (1 << WEIGHT_BITS) + (exact[i] < 0 ? -0.5 : 0.5);
		lanczos->windows[stored] =
			(Window){lanczos->flipped ? lanczos->inputs - end : first, count};
	}
}

/* Computing weights takes longer than using them on a thumbnail, so the last few are kept. */
const Lanczos *
find_lanczos(int inputs, int outputs, bool flipped)
{
	static Lanczos kept[KEPT_SETS];
	static unsigned made;

	for (Lanczos *lanczos = kept; lanczos < kept + KEPT_SETS; lanczos++)
		if (lanczos->inputs == inputs && lanczos->outputs == outputs && lanczos->flipped == flipped)
			return lanczos;

	int stride = 2 * (int) ceil(LOBES * fmax((double) inputs / outputs, 1)) + 1;
	Lanczos *slot = &kept[made++ % KEPT_SETS];

	free(slot->windows);
	free(slot->weights);
	*slot = (Lanczos){.windows = calloc(outputs, sizeof(Window)),
	                  .weights = calloc((size_t) outputs * stride, sizeof(int32_t))};
	if (!slot->windows || !slot->weights)
		host_fail(IMAGE_NO_MEMORY, "Failed on the weights for resampling");

	/* The slot matches nothing until it is whole. */
	Lanczos lanczos = {inputs, outputs, flipped, stride, slot->windows, slot->weights};

	fill_lanczos(&lanczos);
	*slot = lanczos;
	return slot;
}
