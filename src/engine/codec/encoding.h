/*
 * The arithmetic of encoding, one value or one row at a time. The CPU and the GPU differ only in
 * how they loop over a row and add up, so the margins here hold for both.
 */
#ifndef FACEVEC_ENGINE_CODEC_ENCODING_H
#define FACEVEC_ENGINE_CODEC_ENCODING_H

#include "engine/codec/bound.h"

/* Keys are floats, so a norm must be one whose square is. Other rows are left unbounded. */
#define SMALLEST_NORM 1e-18
#define LARGEST_NORM 1e18

/* Stored for a zero vector, as a norm of 0 marks an empty slot. */
#define ZERO_ROW_NORM 1e-30f

/* A direction this close to the centre gets a code of zeros, which keeps scales normal floats. */
#define NEGLIGIBLE 1e-15f

/* Covers the rounding of a float sum of 16,000 squares, and of the bound's use of it. */
#define LOSS_MARGIN 1.001f

/* The B of layers.h. The bound is tight where it is the share of a row that four bits lose. */
#define LAYER_BALANCE 0.11

/* Of decoding from the high plane, from high and low, and from all three; each in its own steps. */
typedef struct SquareErrors
{
	float high;
	float full;
	float fine;
} SquareErrors;

ANY_DEVICE bool
can_bound(double norm)
{
	return norm == 0 || (norm >= SMALLEST_NORM && norm <= LARGEST_NORM);
}

/* In double: under a large common offset the directions differ only in their last digits. */
ANY_DEVICE float
centred_value(float value, double inverse_norm, float centre)
{
	return (float) (value * inverse_norm - centre);
}

/* The smallest bfloat16 that is not below `value`, which is not negative. */
ANY_DEVICE uint16_t
bfloat16_above(float value)
{
	uint32_t bits;
	memcpy(&bits, &value, sizeof bits);
	return (bits + 0xFFFF) >> 16;
}

/* The step at which `levels` of them reach the largest value; 0 for a code of zeros. */
ANY_DEVICE float
scale_for(float largest, int levels)
{
	return largest < NEGLIGIBLE ? 0 : from_bfloat16(bfloat16_above(largest / (float) levels));
}

ANY_DEVICE float
inverse_of(float scale)
{
	return scale > 0 ? 1 / scale : 0;
}

/*
 * To nearest, for small values. Every call must round a value alike, so the addition must not be
 * fused with the product before it: the host builds the codec without fusing.
 */
ANY_DEVICE float
nearest(float value)
{
#ifdef __CUDA_ARCH__
	return rintf(value);
#else
	return (value + 0x1.8p23f) - 0x1.8p23f; /* unlike rintf, this vectorises on every x86 */
#endif
}

/* Here and below `exact` is a value in steps of the scale. DECODE_SLACK covers its rounding. */
ANY_DEVICE int32_t
full_code(float exact)
{
	return (int32_t) nearest(exact);
}

ANY_DEVICE float
fine_steps(float exact)
{
	return (exact - nearest(exact)) * FINE_STEPS;
}

ANY_DEVICE int32_t
fine_code(float exact)
{
	return (int32_t) nearest(fine_steps(exact));
}

/* A high nibble alone stands for the middle of its 16 codes. */
ANY_DEVICE SquareErrors
square_errors(float exact)
{
	float high = exact - (float) ((full_code(exact) & ~0x0F) + 8);
	float full = exact - nearest(exact);
	float fine = fine_steps(exact) - nearest(fine_steps(exact));
	SquareErrors errors = {high * high, full * full, fine * fine};
	return errors;
}

/* These pack the codes of dimensions j and j + half. */
ANY_DEVICE uint8_t
high_byte(int8_t lower, int8_t upper)
{
	return (uint8_t) (lower + FULL_ZERO) >> 4 | ((upper + FULL_ZERO) & 0xF0);
}

ANY_DEVICE uint8_t
low_byte(int8_t lower, int8_t upper)
{
	return (uint8_t) (((lower + FULL_ZERO) & 0x0F) | (upper + FULL_ZERO) << 4);
}

/* At least the length of the error, from the sum of its squares in steps of `scale`. */
ANY_DEVICE float
loss_of(float scale, float lost)
{
	return LOSS_MARGIN * scale * sqrtf(lost);
}

ANY_DEVICE float
loss_of_zeros(double norm)
{
	return LOSS_MARGIN * (float) norm;
}

ANY_DEVICE void
put_norm(const CodeLayout *layout, uint8_t *record, double norm)
{
	float stored = norm == 0 ? ZERO_ROW_NORM : (float) norm;
	memcpy(record + layout->offset[PLANE_NORM], &stored, sizeof stored);
}

ANY_DEVICE void
put_scale(const CodeLayout *layout, uint8_t *record, Plane plane, double centred_norm, float scale,
          float loss)
{
	RowScale stored = {fmaxf((float) centred_norm, NEGLIGIBLE), bfloat16_above(scale),
	                   bfloat16_above(loss)};
	memcpy(record + layout->offset[plane], &stored, sizeof stored);
}

/* `tail` is the square of what the layers up to this one leave out. */
ANY_DEVICE void
put_layer_scale(const CodeLayout *layout, uint8_t *record, uint32_t layer, double centred_norm,
                float scale, double rounding, double tail)
{
	put_scale(layout, record, (Plane) (PLANE_LAYER_SCALE + layer), centred_norm, scale,
	          (float) (LOSS_MARGIN * sqrt(rounding * rounding / LAYER_BALANCE + tail)));
}

/*
 * `lost` is summed over the row's dimensions. The layers stay blank: with a code of zeros, their
 * loss is largest if all of the row is on their axes.
 */
ANY_DEVICE void
put_scales(const CodeLayout *layout, uint8_t *record, double centred_norm, float scale,
           SquareErrors lost)
{
	float whole = loss_of_zeros(centred_norm);

	put_scale(layout, record, PLANE_HIGH_SCALE, centred_norm, 16 * scale,
	          scale > 0 ? loss_of(scale, lost.high) : whole);
	put_scale(layout, record, PLANE_FULL_SCALE, centred_norm, scale,
	          scale > 0 ? loss_of(scale, lost.full) : whole);
	if (layout->width[PLANE_FINE])
		put_scale(layout, record, PLANE_FINE_SCALE, centred_norm, scale,
		          scale > 0 ? loss_of(scale, lost.fine) / FINE_STEPS : whole);
	for (uint32_t layer = 0; layer < layout->layer_count; layer++)
		put_layer_scale(layout, record, layer, centred_norm, 0, centred_norm, 0);
}

/* The arrays are as in NewRows. */
ANY_DEVICE void
put_tags(const CodeLayout *layout, uint8_t *record, const int64_t *tags, const uint8_t *nulls,
         size_t row)
{
	for (uint32_t tag = 0; tag < layout->tag_count; tag++)
	{
		memcpy(record + layout->offset[PLANE_TAG + tag], &tags[row * layout->tag_count + tag],
		       sizeof(int64_t));
		record[layout->offset[PLANE_TAG_STATE + tag]] =
			nulls[row] >> tag & 1 ? TAG_NULL : TAG_VALUE;
	}
}

#endif
