/*
 * Proven bounds on the distance between a probe and a stored row.
 *
 * With p and y the centred directions of probe q and row x, the squared chord between the
 * directions is C = |p|^2 + |y|^2 - 2 p.y. The norms are stored, and with p', y' for the codes,
 *
 *     |p.y - p'.y'|  =  |(p - p').y + p'.(y - y')|  <=  |p - p'| |y| + |p'| |y - y'|
 *
 * by Cauchy-Schwarz. The few rows that this leaves are decoded, and then |p - y'| +- |y - y'|
 * bounds the chord itself, which is far tighter among near-duplicates.
 *
 * Every metric rises with C, through a key that has no cancellation in it:
 *
 *     cosine   key = C                              distance = key / 2
 *     l2       key = (|x| - |q|)^2 + |x| |q| C      distance = sqrt(key)
 *     ip       key = |x| (C / 2 - 1)                distance = |q| key
 *
 * Rounding: the terms of C are at most |p|^2 + |y|^2 in size, or are covered by the margin in the
 * stored loss, so CHORD_SLACK of that sum covers a dozen float operations in any order, fused or
 * not. probe.c covers the rest when it turns keys into distances.
 */
#ifndef FACEVEC_ENGINE_CODEC_BOUND_H
#define FACEVEC_ENGINE_CODEC_BOUND_H

#include <math.h>
#include <string.h>

#include "engine/codec/layout.h"
#include "common/metric.h"

#define CHORD_SLACK 2e-6f

/* Covers the double rounding in face_distance() and in centring, as a squared chord. */
#define CHORD_FLOOR 1e-11f

/* Covers the float rounding of a centred direction and of decoding it, as a share of its length. */
#define DECODE_SLACK 6e-7f

typedef enum Level
{
	LEVEL_HIGH, /* the high plane against the probe's code */
	LEVEL_FULL, /* high and low */

	LEVEL_COUNT,
} Level;

typedef struct __attribute__((aligned(16))) ProbeTerms
{
	float base;         /* at most |p|^2 */
	float step;         /* twice the scale of the probe's code */
	float probe_error;  /* at least 2 |p - p'| */
	float probe_length; /* at least 2 |p'| */
	float norm;         /* key = (row norm - norm)^2 + row weight * (slope * C + shift) */
	float slope;
	float shift;
	int32_t bias; /* added to a dot product of unsigned codes, to centre them */
} ProbeTerms;

typedef struct PreparedProbe
{
	ProbeTerms level[LEVEL_COUNT];
	float radius;      /* at least the distance from p to the probe's floats */
	float upper_shift; /* the shift, rounded the other way */
	float limit;       /* the largest key of interest */
	uint32_t want;     /* UINT32_MAX: every row within the limit */
	uint64_t hash;
} PreparedProbe;

typedef struct RowTerms
{
	float base; /* at most |y|^2; NaN if the row has no direction, and the chord then counts as 0 */
	float scale;
	float centred_norm;
	float loss;
	float norm;
	float weight; /* NaN for a row that has no distance, so that it passes no test */
} RowTerms;

/* A row whose key is between `lower` and `upper`. */
typedef struct Refined
{
	uint32_t slot;
	float lower;
	float upper;
} Refined;

ANY_DEVICE float
from_bfloat16(uint16_t half)
{
	uint32_t bits = (uint32_t) half << 16;
	float value;
	memcpy(&value, &bits, sizeof value);
	return value;
}

/* Unsigned numbers in the order of the keys, with NaN last. */
ANY_DEVICE uint32_t
ordered_key(float key)
{
	uint32_t bits;
	memcpy(&bits, &key, sizeof bits);
	return isnan(key) ? UINT32_MAX : bits >> 31 ? ~bits : bits | 1u << 31;
}

/* `norm` is not looked at under the cosine metric, so a scan need not read it. */
ANY_DEVICE RowTerms
row_terms(Metric metric, RowScale stored, float norm)
{
	bool cosine = metric == METRIC_COSINE;
	RowTerms row;
	row.base = stored.centred_norm > 0
	               ? (1 - CHORD_SLACK) * stored.centred_norm * stored.centred_norm
	               : NAN;
	row.scale = from_bfloat16(stored.scale);
	row.centred_norm = stored.centred_norm;
	row.loss = from_bfloat16(stored.loss);
	row.norm = metric == METRIC_L2 ? norm : 0.0f;
	row.weight = (cosine ? stored.centred_norm : norm) > 0 ? (cosine ? 1.0f : norm) : NAN;
	return row;
}

ANY_DEVICE RowTerms
stored_row_terms(Metric metric, const Span *span, Plane scales, uint32_t row)
{
	float norm = metric == METRIC_COSINE ? 0.0f : ((const float *) span->plane[PLANE_NORM])[row];
	return row_terms(metric, ((const RowScale *) span->plane[scales])[row], norm);
}

ANY_DEVICE float
key_of_chord(const ProbeTerms *probe, const RowTerms *row, float chord, float shift)
{
	float gap = row->norm - probe->norm;
#ifdef __CUDA_ARCH__
	chord = fmaxf(chord, 0.0f);
#else
	chord = chord > 0 ? chord : 0.0f; /* unlike fmaxf, this vectorises */
#endif
	return gap * gap + row->weight * (probe->slope * chord + shift);
}

/* `dot` is the dot product of the codes, with the probe's bias added. */
ANY_DEVICE float
estimated_chord(const ProbeTerms *probe, const RowTerms *row, float dot)
{
	return probe->base + row->base - probe->step * (row->scale * dot);
}

ANY_DEVICE float
lower_chord(const ProbeTerms *probe, const RowTerms *row, float dot)
{
	return estimated_chord(probe, row, dot) - probe->probe_error * row->centred_norm -
	       probe->probe_length * row->loss;
}

ANY_DEVICE float
lower_key(const ProbeTerms *probe, const RowTerms *row, float dot)
{
	return key_of_chord(probe, row, lower_chord(probe, row, dot), probe->shift);
}

ANY_DEVICE float
estimated_key(const ProbeTerms *probe, const RowTerms *row, float dot)
{
	return key_of_chord(probe, row, estimated_chord(probe, row, dot), probe->shift);
}

/* For testing against a threshold. With `cosine` known at compile time it is half the work. */
ANY_DEVICE float
pruning_key(bool cosine, const ProbeTerms *probe, const RowTerms *row, float dot)
{
	return cosine ? lower_chord(probe, row, dot) : lower_key(probe, row, dot);
}

/* The relative rounding error of a float sum of `count` squares, in 8 lanes or more. */
ANY_DEVICE float
sum_error(uint32_t count)
{
	return (float) (count + 256) * (1.0f / 8 / (1 << 24));
}

/* The scales of a row that is decoded from every plane that it has. */
ANY_DEVICE Plane
finest_scales(const CodeLayout *layout)
{
	return layout->width[PLANE_FINE] ? PLANE_FINE_SCALE : PLANE_FULL_SCALE;
}

/* `square` is the squared distance from the probe's floats to the row, decoded from every plane. */
ANY_DEVICE Refined
refined_row(const CodeLayout *layout, Metric metric, const PreparedProbe *probe, const Span *span,
            uint32_t index, float square)
{
	const ProbeTerms *terms = &probe->level[LEVEL_FULL];
	RowTerms row = stored_row_terms(metric, span, finest_scales(layout), index);
	float root = sqrtf(square);
	float radius = probe->radius + row.loss + DECODE_SLACK * row.centred_norm +
	               sum_error(layout->shape.dims) * root;
	float shortest = root > radius ? root - radius : 0.0f, longest = root + radius;

	Refined refined = {
		span->first_slot + index,
		key_of_chord(terms, &row, shortest * shortest - CHORD_FLOOR, terms->shift),
		key_of_chord(terms, &row, longest * longest + CHORD_FLOOR, probe->upper_shift)};
	return refined;
}

/* For hashes the key is the distance. */
ANY_DEVICE Refined
refined_hash(const Span *span, uint32_t index, int distance)
{
	float key = span->plane[PLANE_PRESENT][index] ? (float) distance : NAN;
	Refined refined = {span->first_slot + index, key, key};
	return refined;
}

#endif
