#include "engine/codec/codec.h"

#include <math.h>
#include <string.h>

#include "engine/codec/bound.h"
#include "common/service/memory.h"
#include "engine/codec/vector.h"
#include "common/engine_protocol.h"

/* A direction this close to the centre gets a code of zeros, which keeps scales normal floats. */
#define NEGLIGIBLE 1e-15f

/* Covers the rounding of a float sum of 16,000 squares, and of the bound's use of it. */
#define LOSS_MARGIN 1.001f

CodeLayout
layout_for(Shape shape, uint32_t axes, bool fine)
{
	CodeLayout layout = {.shape = shape};
	uint32_t *width = layout.width;

	if (shape.element == ELEMENT_HASH)
	{
		layout.tile_rows = HASH_TILE_ROWS;
		width[PLANE_HASH] = sizeof(uint64_t);
		width[PLANE_PRESENT] = 1;
	}
	else
	{
		layout.half = round_up(shape.dims, 32) / 2;
		layout.tile_rows = VECTOR_TILE_ROWS;
		width[PLANE_HIGH] = width[PLANE_LOW] = layout.half;
		width[PLANE_HIGH_SCALE] = width[PLANE_FULL_SCALE] = sizeof(RowScale);
		width[PLANE_NORM] = sizeof(float);
		width[PLANE_SKETCH] = axes;
		width[PLANE_SKETCH_SCALE] = axes ? sizeof(RowScale) : 0;
		width[PLANE_FINE] = fine ? 2 * layout.half : 0;
		width[PLANE_FINE_SCALE] = fine ? sizeof(RowScale) : 0;
	}
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
	{
		layout.offset[plane] = layout.record_bytes;
		layout.record_bytes += round_up(width[plane], sizeof(RowScale));
	}
	return layout;
}

/* The smallest bfloat16 that is not below `value`, which is not negative. */
static uint16_t
bfloat16_above(float value)
{
	uint32_t bits;
	memcpy(&bits, &value, sizeof bits);
	return (bits + 0xFFFF) >> 16;
}

/* To nearest, for small values. Unlike rintf it vectorises on every x86. */
ANY_DEVICE float
nearest(float value)
{
	return (value + 0x1.8p23f) - 0x1.8p23f;
}

VECTORIZED_TO_512 void
centre_direction(const Codebook *codebook, const float *values, double norm,
                 float *restrict centred)
{
	const float *centre = codebook->centre;
	double factor = 1 / norm;
	for (size_t i = 0, dims = codebook->dims; i < dims; i++)
		centred[i] = (float) (values[i] * factor - centre[i]);
}

double
project(const Codebook *codebook, const float *centred, double centred_norm, float *head)
{
	matrix_times_vector(head, codebook->axes, codebook->axis_count, centred, codebook->dims);
	double length = vector_norm(head, codebook->axis_count);
	return fmax((1 + SKETCH_SLACK) * centred_norm * centred_norm - length * length, 0);
}

VECTORIZED_TO_512 Quantised
quantise(const float *restrict values, size_t count, int levels, int8_t *restrict codes)
{
	float largest = vector_max_abs(values, count);
	if (largest < NEGLIGIBLE)
	{
		memset(codes, 0, count);
		return (Quantised){0, LOSS_MARGIN * (float) vector_norm(values, count)};
	}

	float scale = from_bfloat16(bfloat16_above(largest / (float) levels));
	float factor = 1 / scale, lost = 0;
#pragma omp simd reduction(+ : lost)
	for (size_t i = 0; i < count; i++)
	{
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): dims is never 0 */
		float exact = values[i] * factor, rounded = nearest(exact);
		codes[i] = (int8_t) (int32_t) rounded;
		lost += (exact - rounded) * (exact - rounded);
	}
	return (Quantised){scale, LOSS_MARGIN * scale * sqrtf(lost)};
}

/* What is lost when a row is decoded from fewer or more than its 8 bits. */
typedef struct Losses
{
	float high;
	float fine;
} Losses;

/* Writes the fine plane. The rounding of `exact` is DECODE_SLACK's to cover. */
VECTORIZED_TO_512 static Losses
split_remainders(const float *restrict centred, const int8_t *restrict codes, size_t dims,
                 float scale, int8_t *restrict fine)
{
	float factor = 1 / scale, high_lost = 0, fine_lost = 0;
#pragma omp simd reduction(+ : high_lost, fine_lost)
	for (size_t i = 0; i < dims; i++)
	{
		int32_t code = (int32_t) codes[i];
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): dims is never 0 */
		float exact = centred[i] * factor;
		float beside_high = exact - (float) ((code & ~0x0F) + 8);
		float steps = (exact - (float) code) * FINE_STEPS, rounded = nearest(steps);
		fine[i] = (int8_t) (int32_t) rounded;
		high_lost += beside_high * beside_high;
		fine_lost += (steps - rounded) * (steps - rounded);
	}
	return (Losses){LOSS_MARGIN * scale * sqrtf(high_lost),
	                LOSS_MARGIN * scale * sqrtf(fine_lost) / FINE_STEPS};
}

VECTORIZED_TO_512 static void
pack_nibbles(const int8_t *restrict codes, size_t half, uint8_t *restrict high,
             uint8_t *restrict low)
{
	for (size_t j = 0; j < half; j++)
	{
		uint8_t first = codes[j] + FULL_ZERO, second = codes[j + half] + FULL_ZERO;
		high[j] = (first >> 4) | (second & 0xF0);
		low[j] = (first & 0x0F) | (second << 4);
	}
}

static void
put_scale(const CodeLayout *layout, uint8_t *record, Plane plane, double centred_norm, float scale,
          float loss)
{
	RowScale stored = {fmaxf((float) centred_norm, NEGLIGIBLE), bfloat16_above(scale),
	                   bfloat16_above(loss)};
	memcpy(record + layout->offset[plane], &stored, sizeof stored);
}

static void
encode_sketch(const CodeLayout *layout, const Codebook *codebook, const float *centred,
              double centred_norm, uint8_t *record)
{
	int8_t *codes = (int8_t *) record + layout->offset[PLANE_SKETCH];
	float head[MAX_AXES];
	double tail = project(codebook, centred, centred_norm, head);
	Quantised sketch = quantise(head, codebook->axis_count, SKETCH_ZERO - 1, codes);

	for (size_t a = 0; a < codebook->axis_count; a++)
		codes[a] += SKETCH_ZERO;
	put_scale(layout, record, PLANE_SKETCH_SCALE, centred_norm, sketch.scale,
	          LOSS_MARGIN * sqrt((double) sketch.loss * sketch.loss / SKETCH_BALANCE + tail));
}

static void
encode_direction(const CodeLayout *layout, const Codebook *codebook, const float *centred,
                 uint8_t *record)
{
	size_t dims = layout->shape.dims, padded = 2 * (size_t) layout->half;
	int8_t codes[padded], unkept[padded];
	int8_t *fine =
		layout->width[PLANE_FINE] ? (int8_t *) record + layout->offset[PLANE_FINE] : unkept;
	double centred_norm = vector_norm(centred, dims);
	Quantised full = quantise(centred, dims, FULL_ZERO - 1, codes);
	Losses losses = full.scale > 0 ? split_remainders(centred, codes, dims, full.scale, fine)
	                               : (Losses){full.loss, full.loss};

	memset(codes + dims, 0, padded - dims);
	pack_nibbles(codes, layout->half, record + layout->offset[PLANE_HIGH],
	             record + layout->offset[PLANE_LOW]);
	put_scale(layout, record, PLANE_FULL_SCALE, centred_norm, full.scale, full.loss);
	put_scale(layout, record, PLANE_HIGH_SCALE, centred_norm, 16 * full.scale, losses.high);
	if (layout->width[PLANE_FINE])
		put_scale(layout, record, PLANE_FINE_SCALE, centred_norm, full.scale, losses.fine);
	if (layout->width[PLANE_SKETCH])
		encode_sketch(layout, codebook, centred, centred_norm, record);
}

bool
encode_row(const CodeLayout *layout, const Codebook *codebook, const void *value, uint8_t *record)
{
	memset(record, 0, layout->record_bytes);
	if (layout->shape.element == ELEMENT_HASH)
	{
		memcpy(record + layout->offset[PLANE_HASH], value, sizeof(uint64_t));
		record[layout->offset[PLANE_PRESENT]] = 1;
		return true;
	}

	double norm = vector_norm(value, layout->shape.dims);
	if (norm != 0 && !(norm >= SMALLEST_NORM && norm <= LARGEST_NORM))
		return false;

	float stored_norm = norm == 0 ? ZERO_ROW_NORM : (float) norm;
	memcpy(record + layout->offset[PLANE_NORM], &stored_norm, sizeof stored_norm);
	if (norm != 0)
	{
		float centred[layout->shape.dims];
		centre_direction(codebook, value, norm, centred);
		encode_direction(layout, codebook, centred, record);
	}
	return true;
}

VECTORIZED_TO_512 void
decode_planes(size_t half, const uint8_t *high, const uint8_t *low, const int8_t *fine,
              float *restrict values)
{
	static const int8_t no_fine[FACEVEC_MAX_DIMS];
	fine = fine ? fine : no_fine;
	for (size_t j = 0; j < half; j++)
	{
		values[j] = code_value(high[j], low[j], false, fine[j]);
		values[j + half] = code_value(high[j], low[j], true, fine[j + half]);
	}
}

VECTORIZED_TO_512 DecodedRow
decode_record(const CodeLayout *layout, const uint8_t *record, float *centred)
{
	const uint32_t *at = layout->offset;
	const int8_t *fine = layout->width[PLANE_FINE] ? (int8_t *) record + at[PLANE_FINE] : NULL;
	RowScale full;
	DecodedRow row;

	memcpy(&full, record + at[finest_scales(layout)], sizeof full);
	memcpy(&row.norm, record + at[PLANE_NORM], sizeof row.norm);
	row.centred_norm = full.centred_norm;
	row.loss = from_bfloat16(full.loss);

	float scale = from_bfloat16(full.scale);
	decode_planes(layout->half, record + at[PLANE_HIGH], record + at[PLANE_LOW], fine, centred);
	for (size_t i = 0, padded = 2 * (size_t) layout->half; i < padded; i++)
		centred[i] *= scale;
	return row;
}
