#include "engine/codec/layers.h"

#include <assert.h>
#include <float.h>

#include "engine/codec/codec.h"
#include "engine/codec/vector.h"

/* Covers the rounding of the axes, which are not quite orthogonal, as a share of |y|^2. */
#define AXES_SLACK 1e-3

#define LAYER_ZERO 8

/* A sum of `dims` products is off by at most that many roundings of |y|, on each of the axes. */
static double
projection_error(const LayerAxes *axes, double length)
{
	return (axes->dims + 8) * (FLT_EPSILON / 2) * sqrt(axes->layers * AXES_PER_LAYER) * length;
}

/* Sums of squares over the layers so far. */
typedef struct Squares
{
	double coordinates;
	double errors;
	double codes; /* of what they stand for */
} Squares;

/* At least the square of what the layers so far leave out. */
static double
tail_beyond(Squares squares, double length, double error)
{
	double head = fmax(sqrt(squares.coordinates) - error, 0);

	return fmax((1 + AXES_SLACK) * length * length - head * head, 0);
}

VECTORIZED_TO_512 static void
quantise_layer(const float *restrict coordinates, const float *restrict steps, float scale,
               uint8_t *restrict packed, Squares *squares)
{
	float factor = inverse_of(scale), own = 0, lost = 0;
	int32_t codes[AXES_PER_LAYER];

#pragma omp simd reduction(+ : own, lost)
	for (size_t a = 0; a < AXES_PER_LAYER; a++)
	{
		float exact = coordinates[a] * factor / steps[a];
		float code = nearest(MAX(MIN(exact, LAYER_ZERO - 1), -LAYER_ZERO));
		float error = coordinates[a] - code * steps[a] * scale;

		codes[a] = (int32_t) code + LAYER_ZERO;
		own += coordinates[a] * coordinates[a];
		lost += error * error;
	}
	for (size_t j = 0; j < CHUNK_BYTES; j++)
		packed[j] = (uint8_t) (codes[j] | codes[j + CHUNK_BYTES] << 4);
	squares->coordinates += own;
	squares->errors += lost;
}

static void
put_layers(const LayerAxes *axes, const CodeLayout *layout, DecodedRow row,
           const float *coordinates, uint8_t *record)
{
	double error = row.loss + DECODE_SLACK * row.centred_norm +
	               projection_error(axes, row.centred_norm + row.loss);
	float scale = scale_for((float) vector_norm(coordinates, axes->layers * AXES_PER_LAYER), 1);
	Squares squares = {0};

	for (uint32_t layer = 0; layer < axes->layers; layer++)
	{
		quantise_layer(coordinates + layer * AXES_PER_LAYER, axes->steps + layer * AXES_PER_LAYER,
		               scale, record + layout->offset[PLANE_LAYER + layer], &squares);
		put_layer_scale(layout, record, layer, row.centred_norm, scale,
		                sqrt(squares.errors) + error,
		                tail_beyond(squares, row.centred_norm, error));
	}
}

void
encode_layers(const LayerAxes *axes, const CodeLayout *layout, uint8_t *records, size_t count)
{
	size_t axis_count = (size_t) axes->layers * AXES_PER_LAYER;
	PanelLine panel[axes->dims], products[axis_count];
	float values[2 * layout->half];
	DecodedRow rows[PANEL_ROWS];

	assert(count <= PANEL_ROWS && axes->layers == layout->layer_count);
	memset(panel, 0, sizeof panel);
	for (size_t r = 0; r < count; r++)
	{
		rows[r] = decode_record(layout, records + r * layout->record_bytes, values);
		for (size_t i = 0; i < axes->dims; i++)
			panel[i][r] = values[i];
	}
	matrix_times_panel(products, axes->axes, axis_count, panel, axes->dims);
	for (size_t r = 0; r < count; r++)
	{
		for (size_t a = 0; a < axis_count; a++)
			values[a] = products[a][r];
		if (rows[r].centred_norm > 0)
			put_layers(axes, layout, rows[r], values, records + r * layout->record_bytes);
	}
	explicit_bzero(panel, sizeof panel);
	explicit_bzero(products, sizeof products);
	explicit_bzero(values, sizeof values);
}

/* The probe's code takes in the steps, so that its products with a row's nibbles add up. */
void
prepare_layers(ProbeSet *set, uint32_t index, const LayerAxes *axes)
{
	const PreparedProbe *probe = &set->probes[index];
	const float *values = set->values + (size_t) index * round_up(axes->dims, 32);
	size_t count = (size_t) axes->layers * AXES_PER_LAYER;
	float coordinates[count], weighted[count];
	int8_t codes[count];

	matrix_times_vector(coordinates, axes->axes, count, values, axes->dims);
	for (size_t a = 0; a < count; a++)
		weighted[a] = coordinates[a] * axes->steps[a];

	double scale = quantise(weighted, count, PROBE_LEVELS, codes).scale;
	double length = vector_norm(values, axes->dims), error = projection_error(axes, length);
	Squares squares = {0};
	int32_t sum = 0;

	for (uint32_t layer = 0; layer < axes->layers; layer++)
	{
		int8_t *lower = set->layer_codes + index * count + layer * CHUNK_BYTES;

		for (size_t a = layer * AXES_PER_LAYER; a < (layer + 1) * AXES_PER_LAYER; a++)
		{
			double coded = codes[a] * scale / axes->steps[a];

			squares.coordinates += (double) coordinates[a] * coordinates[a];
			squares.errors += (coordinates[a] - coded) * (coordinates[a] - coded);
			squares.codes += coded * coded;
			sum += codes[a];
		}
		memcpy(lower, codes + layer * AXES_PER_LAYER, CHUNK_BYTES);
		memcpy(lower + count / 2, codes + layer * AXES_PER_LAYER + CHUNK_BYTES, CHUNK_BYTES);
		set->layer_terms[index * axes->layers + layer] = level_terms(
			probe->level[LEVEL_FULL], scale, probe->radius + sqrt(squares.errors) + error,
			sqrt(LAYER_BALANCE * squares.codes + tail_beyond(squares, length, error)),
			-LAYER_ZERO * sum);
	}
	explicit_bzero(coordinates, sizeof coordinates);
	explicit_bzero(weighted, sizeof weighted);
	explicit_bzero(codes, sizeof codes);
}
