#include "engine/codec/layer_axes.h"

#include <math.h>
#include <string.h>

#include "common/service/memory.h"

/* Each probe is projected, which reads the axes. With so many rows they are an eighth of a scan. */
#define FEWEST_ROWS_A_DIMENSION 128

#define MOST_SAMPLE_BYTES (16 << 20)
#define FEWEST_ROWS_AN_AXIS 2

/* Layers pay if those in three quarters of the high plane's bytes leave out at most this share. */
#define GOOD_TAIL 0.12

/* A tail of a quarter of the rounding's 0.11 is not worth another layer. */
#define NEGLIGIBLE_TAIL 0.028

/* More than two samples of the same rows differ by. */
#define DRIFTED_TAIL 0.04

/* A trial with few axes and rows spares data with no structure the whole fit. */
#define TRIAL_AXES 32
#define TRIAL_ROWS 2048
#define TRIAL_ROUNDS 2
#define TRIAL_MARGIN 0.95

/* On a real model, half as many leave a fifth more rows to follow up. */
#define FIT_ROUNDS 6

/* In standard deviations: the step at which 16 levels lose least of a normal variable. */
#define BEST_STEP 0.34

/* A probe's code has one scale, and would lose more on finer steps than the rows' codes gain. */
#define STEP_RANGE 3

static size_t
axes_that_save_bytes(size_t dims)
{
	return MIN(dims * 3 / 4 / AXES_PER_LAYER, MAX_LAYERS) * AXES_PER_LAYER;
}

static size_t
axes_to_fit(size_t dims)
{
	return MIN(dims / AXES_PER_LAYER, MAX_LAYERS) * AXES_PER_LAYER;
}

size_t
rows_for_layer_axes(uint32_t dims, size_t rows)
{
	size_t sample = MIN(MOST_ROWS_FOR_LAYER_AXES, MOST_SAMPLE_BYTES / sizeof(float) / dims);

	return axes_that_save_bytes(dims) > 0 && rows >= (size_t) FEWEST_ROWS_A_DIMENSION * dims &&
	               sample >= FEWEST_ROWS_AN_AXIS * axes_to_fit(dims)
	           ? sample
	           : 0;
}

/* The leading axes hold at least their share of what all that save bytes would have to. */
static bool
has_structure(CentredRows sample)
{
	sample.count = MIN(sample.count, TRIAL_ROWS);

	float *axes = fit_axes(training_rows(sample), TRIAL_AXES, TRIAL_ROUNDS);
	Energy energy = energy_of(axes, TRIAL_AXES, held_out_rows(sample), NULL);
	double share = (1 - GOOD_TAIL) * TRIAL_AXES / (double) axes_that_save_bytes(sample.dims);

	free_axes(axes, TRIAL_AXES, sample.dims);
	return energy.total - energy.tail > TRIAL_MARGIN * share * energy.total;
}

typedef struct Spectrum
{
	double along[MAX_LAYERS * AXES_PER_LAYER];
	double tails[MAX_LAYERS + 1]; /* the share that so many layers leave out */
} Spectrum;

static Spectrum
spectrum_of(const LayerAxes *axes, CentredRows sample)
{
	Spectrum spectrum = {.tails = {1}};
	size_t count = (size_t) axes->layers * AXES_PER_LAYER;
	double total = energy_of(axes->axes, count, held_out_rows(sample), spectrum.along).total;

	for (size_t layer = 0; layer < MAX_LAYERS; layer++)
	{
		spectrum.tails[layer + 1] = spectrum.tails[layer];
		for (size_t a = 0; a < AXES_PER_LAYER && total > 0; a++)
			spectrum.tails[layer + 1] -= spectrum.along[layer * AXES_PER_LAYER + a] / total;
	}
	return spectrum;
}

/* The steps are left unset. */
static LayerAxes
with_leading_axes(const LayerAxes *source, uint32_t layers)
{
	LayerAxes copy = {source->dims, layers, NULL, NULL};
	size_t values = (size_t) layers * AXES_PER_LAYER * source->dims;

	if (layers == 0)
		return copy;
	copy.axes =
		memcpy(reallocate(NULL, layer_axes_bytes(&copy), 1), source->axes, values * sizeof(float));
	copy.steps = copy.axes + values;
	return copy;
}

static void
set_steps(LayerAxes *axes, const Spectrum *spectrum)
{
	size_t count = (size_t) axes->layers * AXES_PER_LAYER;
	double sum = 0, largest = 0;

	for (size_t a = 0; a < count; a++)
	{
		sum += spectrum->along[a];
		largest = fmax(largest, spectrum->along[a]);
	}
	for (size_t a = 0; a < count; a++)
		axes->steps[a] = (float) (BEST_STEP * fmax(sqrt(spectrum->along[a] / sum),
		                                           sqrt(largest / sum) / STEP_RANGE));
}

LayerAxes
layer_axes_fit(CentredRows sample)
{
	size_t count = axes_to_fit(sample.dims);

	if (sample.count < FEWEST_ROWS_AN_AXIS * count || !has_structure(sample))
		return (LayerAxes){.dims = sample.dims};

	LayerAxes all = {sample.dims, count / AXES_PER_LAYER,
	                 fit_axes(training_rows(sample), count, FIT_ROUNDS), NULL};
	Spectrum spectrum = spectrum_of(&all, sample);
	bool pays = spectrum.tails[axes_that_save_bytes(sample.dims) / AXES_PER_LAYER] <= GOOD_TAIL;
	uint32_t layers = 0;

	while (pays && layers < all.layers && spectrum.tails[layers] > NEGLIGIBLE_TAIL)
		layers++;

	LayerAxes kept = with_leading_axes(&all, layers);

	set_steps(&kept, &spectrum);
	free_axes(all.axes, count, sample.dims);
	return kept;
}

bool
layer_axes_are_outdated(const LayerAxes *axes, const LayerAxes *fitted, CentredRows sample)
{
	Spectrum old = spectrum_of(axes, sample), fresh = spectrum_of(fitted, sample);
	bool is_outdated = axes->layers > 0 && old.tails[MAX_LAYERS] > 2 * GOOD_TAIL;

	for (size_t layers = 1; layers <= fitted->layers; layers++)
		is_outdated |= old.tails[layers] > fresh.tails[layers] + DRIFTED_TAIL;
	return is_outdated;
}

size_t
layer_axes_bytes(const LayerAxes *axes)
{
	return (size_t) axes->layers * AXES_PER_LAYER * (axes->dims + 1) * sizeof(float);
}

LayerAxes
layer_axes_copy(const LayerAxes *axes)
{
	LayerAxes copy = with_leading_axes(axes, axes->layers);

	if (copy.steps)
		memcpy(copy.steps, axes->steps, (size_t) axes->layers * AXES_PER_LAYER * sizeof(float));
	return copy;
}

void
layer_axes_free(LayerAxes *axes)
{
	free_zeroed(axes->axes, layer_axes_bytes(axes));
	*axes = (LayerAxes){0};
}
