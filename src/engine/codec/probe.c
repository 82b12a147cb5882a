#include "engine/codec/probe.h"

#include <float.h>

#include "engine/codec/codec.h"
#include "engine/codec/vector.h"
#include "common/engine_protocol.h"

/* Covers the float rounding of a key, and of the norms in it. */
#define KEY_SLACK 5e-7

/* Cover keys that underflow, and ZERO_ROW_NORM. */
#define L2_FLOOR 1e-21
#define IP_FLOOR 1e-28

/* Keeps an upper bound above its value when it is stored as a float and multiplied. */
#define ROUND_UP 1.0001

ProbeSet
probe_set_make(Scratch *scratch, const CodeLayout *layout, Metric metric, uint32_t count,
               uint32_t layers)
{
	ProbeSet set = {.metric = metric, .count = count, .layers = layers};
	set.code_half = round_up(layout->half, CHUNK_BYTES);

	size_t code_bytes = (size_t) count * 2 * set.code_half;
	size_t float_bytes = (size_t) count * 2 * layout->half * sizeof(float);
	size_t layer_bytes = (size_t) count * layers * AXES_PER_LAYER;
	set.codes =
		scratch_take(scratch, code_bytes + layer_bytes + float_bytes +
	                              count * (sizeof(PreparedProbe) + layers * sizeof(ProbeTerms)));
	set.layer_codes = set.codes + code_bytes;
	set.values = (float *) (set.layer_codes + layer_bytes);
	set.probes = (PreparedProbe *) (set.layer_codes + layer_bytes + float_bytes);
	set.layer_terms = (ProbeTerms *) (set.probes + count);
	return set;
}

double
distance_below(Metric metric, const ProbeRequest *question, float key)
{
	/* Rounding a norm moves its vector by 6e-8 of it, and |x| <= |q| + distance. */
	double l2 = sqrt(fmax(key, 0)) * (1 - KEY_SLACK) - question->norm * KEY_SLACK - L2_FLOOR;
	double ip = question->norm * (key - fabsf(key) * KEY_SLACK - IP_FLOOR);

	switch (metric)
	{
		case METRIC_COSINE:
			return key / 2.0 - CHORD_FLOOR;
		case METRIC_L2:
			return l2;
		case METRIC_IP:
			return ip;
		case METRIC_SCORE:
			return 2 + 2 * ip - 4 * DBL_EPSILON;
		default:
			return key;
	}
}

/* At least the key of any row within the question's max_distance. */
static float
key_limit(Metric metric, const ProbeRequest *question)
{
	double distance = question->max_distance, key = distance;

	if (metric == METRIC_COSINE)
		key = 2 * (distance + CHORD_FLOOR);
	else if (metric == METRIC_L2)
	{
		double root = distance + question->norm * KEY_SLACK + L2_FLOOR;
		key = root * fabs(root);
	}
	else if (metric == METRIC_IP)
		key = distance / question->norm + IP_FLOOR;
	else if (metric == METRIC_SCORE)
		key = (distance - 2 + 4 * DBL_EPSILON) / 2 / question->norm + IP_FLOOR;

	key = fmin(fmax(key, -FLT_MAX / 2), FLT_MAX / 2);
	return nextafterf((float) (key + fabs(key) * 4 * KEY_SLACK), INFINITY);
}

VECTORIZED_TO_512 static int32_t
sum_of(const int8_t *codes, size_t count)
{
	int32_t sum = 0;
	for (size_t i = 0; i < count; i++)
		sum += codes[i];
	return sum;
}

/* The terms that every level shares. */
static ProbeTerms
metric_terms(Metric metric, double norm, double centred_norm, PreparedProbe *probe)
{
	ProbeTerms terms = {.base = (1 - CHORD_SLACK) * centred_norm * centred_norm - CHORD_FLOOR,
	                    .slope = 1};

	if (metric == METRIC_L2)
		terms.norm = terms.slope = (float) norm;
	else if (metric != METRIC_COSINE)
	{
		terms.slope = 0.5f;
		terms.shift = -1 - KEY_SLACK;
		probe->upper_shift = -1 + KEY_SLACK;
	}
	return terms;
}

ProbeTerms
level_terms(ProbeTerms terms, double scale, double error, double length, int32_t bias)
{
	terms.step = 2 * scale;
	terms.probe_error = 2 * error * ROUND_UP;
	terms.probe_length = 2 * length * ROUND_UP;
	terms.bias = bias;
	return terms;
}

/* The true probe has length `centred_norm`, and is within `radius` of the set's values. */
static void
prepare_levels(ProbeSet *set, uint32_t index, const CodeLayout *layout, ProbeTerms shared,
               double centred_norm, double radius)
{
	PreparedProbe *probe = &set->probes[index];
	size_t half = layout->half;
	const float *values = set->values + index * 2 * half;
	int8_t *codes = set->codes + (size_t) index * 2 * set->code_half;

	double length = centred_norm + radius;

	Quantised full = quantise(values, 2 * half, PROBE_LEVELS, codes);
	int32_t sum = sum_of(codes, 2 * half);
	memmove(codes + set->code_half, codes + half, half);
	memset(codes + half, 0, set->code_half - half);
	memset(codes + set->code_half + half, 0, set->code_half - half);

	/*
	 * A high nibble of 7.5 stands for 0, and the bias is an integer, so the dot product may be off
	 * by a half. A step of the high plane is about 16 / 127 of the row's largest value, so half a
	 * step is under |y| / 15, and the probe's error grows by its own scale / 15.
	 */
	probe->level[LEVEL_HIGH] = level_terms(shared, full.scale, radius + full.loss + full.scale / 15,
	                                       length + full.loss, -15 * sum / 2);
	probe->level[LEVEL_FULL] =
		level_terms(shared, full.scale, radius + full.loss, length + full.loss, -FULL_ZERO * sum);
	probe->radius = ROUND_UP * radius + DECODE_SLACK * centred_norm;
}

static Coverage
coverage_of(Metric metric, double norm)
{
	if (!isfinite(norm))
		return COVER_EVERYTHING;
	if (metric == METRIC_L2)
		return norm <= LARGEST_NORM ? COVER_BOUNDED : COVER_EVERYTHING;
	if (norm > 0)
		return COVER_BOUNDED;
	return metric == METRIC_COSINE ? COVER_NOTHING : COVER_EVERYTHING;
}

static void
prepare_vector(ProbeSet *set, uint32_t index, const CodeLayout *layout, const Codebook *codebook,
               ProbeRequest *question)
{
	size_t padded = 2 * (size_t) layout->half;
	float *values = set->values + index * padded;
	double centred_norm = 0, radius = 0;

	memset(values, 0, padded * sizeof(float));
	if (question->value)
	{
		question->norm = vector_norm(question->value, layout->shape.dims);
		if (question->norm > 0 && isfinite(question->norm))
			centre_direction(codebook, question->value, question->norm, values);
		centred_norm = vector_norm(values, layout->shape.dims);
	}
	else
	{
		/* An unbounded row's record is empty. */
		DecodedRow row = decode_record(layout, question->record, values);
		question->norm = row.norm == 0 ? NAN : row.centred_norm == 0 ? 0 : row.norm;
		centred_norm = row.centred_norm;
		radius = row.loss + DECODE_SLACK * centred_norm;
	}
	question->coverage = coverage_of(set->metric, question->norm);
	ProbeTerms shared =
		metric_terms(set->metric, question->coverage == COVER_BOUNDED ? question->norm : 0,
	                 centred_norm, &set->probes[index]);
	prepare_levels(set, index, layout, shared, centred_norm, radius);
}

void
probe_prepare(ProbeSet *set, uint32_t index, const CodeLayout *layout, const Codebook *codebook,
              ProbeRequest *question)
{
	PreparedProbe *probe = &set->probes[index];

	*probe = (PreparedProbe){.want = MIN(question->want, UINT32_MAX)};
	if (layout->shape.element == ELEMENT_HASH)
	{
		memcpy(&probe->hash,
		       question->value ? question->value : question->record + layout->offset[PLANE_HASH],
		       sizeof probe->hash);
		question->norm = 0;
		question->coverage = question->value || question->record[layout->offset[PLANE_PRESENT]]
		                         ? COVER_BOUNDED
		                         : COVER_EVERYTHING;
	}
	else
		prepare_vector(set, index, layout, codebook, question);
	probe->limit =
		question->coverage == COVER_BOUNDED ? key_limit(set->metric, question) : -INFINITY;
}
