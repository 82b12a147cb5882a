#include "engine/codec/codec.h"

#include <assert.h>

#include "common/service/memory.h"
#include "engine/codec/vector.h"

CodeLayout
layout_for(Shape shape, bool fine)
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
		width[PLANE_FINE] = fine ? 2 * layout.half : 0;
		width[PLANE_FINE_SCALE] = fine ? sizeof(RowScale) : 0;
	}
	return layout_with_tags(layout, 0);
}

CodeLayout
layout_with_layers(CodeLayout layout, uint32_t layer_count)
{
	assert(layer_count <= MAX_LAYERS);
	layout.layer_count = layer_count;
	for (uint32_t layer = 0; layer < MAX_LAYERS; layer++)
	{
		layout.width[PLANE_LAYER + layer] = layer < layer_count ? CHUNK_BYTES : 0;
		layout.width[PLANE_LAYER_SCALE + layer] = layer < layer_count ? sizeof(RowScale) : 0;
	}
	return layout_with_tags(layout, layout.tag_count);
}

CodeLayout
layout_with_tags(CodeLayout layout, uint32_t tag_count)
{
	assert(tag_count <= MAX_TAGS);
	layout.tag_count = tag_count;
	for (uint32_t tag = 0; tag < MAX_TAGS; tag++)
	{
		layout.width[PLANE_TAG + tag] = tag < tag_count ? sizeof(int64_t) : 0;
		layout.width[PLANE_TAG_STATE + tag] = tag < tag_count ? 1 : 0;
	}
	layout.record_bytes = 0;
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
	{
		layout.offset[plane] = layout.record_bytes;
		layout.record_bytes += round_up(layout.width[plane], sizeof(RowScale));
	}
	return layout;
}

VECTORIZED_TO_512 void
centre_direction(const Codebook *codebook, const float *values, double norm,
                 float *restrict centred)
{
	const float *centre = codebook->centre;
	double factor = 1 / norm;
	for (size_t i = 0, dims = codebook->dims; i < dims; i++)
		centred[i] = centred_value(values[i], factor, centre[i]);
}

VECTORIZED_TO_512 Quantised
quantise(const float *restrict values, size_t count, int levels, int8_t *restrict codes)
{
	float scale = scale_for(vector_max_abs(values, count), levels);
	if (scale == 0)
	{
		memset(codes, 0, count);
		return (Quantised){0, loss_of_zeros(vector_norm(values, count))};
	}

	float factor = 1 / scale, lost = 0;
#pragma omp simd reduction(+ : lost)
	for (size_t i = 0; i < count; i++)
	{
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): dims is never 0 */
		float exact = values[i] * factor, rounded = nearest(exact);
		codes[i] = (int8_t) (int32_t) rounded;
		lost += (exact - rounded) * (exact - rounded);
	}
	return (Quantised){scale, loss_of(scale, lost)};
}

/* `factor` is the inverse of the scale. */
VECTORIZED_TO_512 static SquareErrors
split_values(const float *restrict centred, size_t dims, float factor, int8_t *restrict codes,
             int8_t *restrict fine)
{
	float high_lost = 0, full_lost = 0, fine_lost = 0;
#pragma omp simd reduction(+ : high_lost, full_lost, fine_lost)
	for (size_t i = 0; i < dims; i++)
	{
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): dims is never 0 */
		float exact = centred[i] * factor;
		codes[i] = (int8_t) full_code(exact);
		fine[i] = (int8_t) fine_code(exact);
		high_lost += square_errors(exact).high;
		full_lost += square_errors(exact).full;
		fine_lost += square_errors(exact).fine;
	}
	return (SquareErrors){high_lost, full_lost, fine_lost};
}

VECTORIZED_TO_512 static void
pack_nibbles(const int8_t *restrict codes, size_t half, uint8_t *restrict high,
             uint8_t *restrict low)
{
	for (size_t j = 0; j < half; j++)
	{
		high[j] = high_byte(codes[j], codes[j + half]);
		low[j] = low_byte(codes[j], codes[j + half]);
	}
}

static void
encode_direction(const CodeLayout *layout, const float *centred, uint8_t *record)
{
	size_t dims = layout->shape.dims, padded = 2 * (size_t) layout->half;
	int8_t codes[padded], unkept[padded];
	int8_t *fine =
		layout->width[PLANE_FINE] ? (int8_t *) record + layout->offset[PLANE_FINE] : unkept;
	double centred_norm = vector_norm(centred, dims);
	float scale = scale_for(vector_max_abs(centred, dims), FULL_ZERO - 1);
	SquareErrors lost = split_values(centred, dims, inverse_of(scale), codes, fine);

	memset(codes + dims, 0, padded - dims);
	pack_nibbles(codes, layout->half, record + layout->offset[PLANE_HIGH],
	             record + layout->offset[PLANE_LOW]);
	put_scales(layout, record, centred_norm, scale, lost);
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
	if (!can_bound(norm))
		return false;

	put_norm(layout, record, norm);
	if (norm != 0)
	{
		float centred[layout->shape.dims];
		centre_direction(codebook, value, norm, centred);
		encode_direction(layout, centred, record);
	}
	return true;
}

void
encode_new_row(const CodeLayout *layout, const NewRows *rows, size_t row, uint8_t *record)
{
	if (rows->unbounded[row])
		memset(record, 0, layout->record_bytes);
	else
		rows->unbounded[row] = !encode_row(layout, rows->codebook,
		                                   rows->values + row * value_bytes(layout->shape), record);
	put_tags(layout, record, rows->tags, rows->nulls, row);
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

size_t
decode_directions(const CodeLayout *layout, const uint8_t *records, size_t count, float *centred)
{
	float padded[2 * layout->half];
	size_t decoded = 0, dims = layout->shape.dims;

	for (size_t r = 0; r < count; r++)
		if (decode_record(layout, records + r * layout->record_bytes, padded).centred_norm > 0)
			memcpy(centred + decoded++ * dims, padded, dims * sizeof(float));
	explicit_bzero(padded, sizeof padded);
	return decoded;
}
