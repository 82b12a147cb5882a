/* Probes, prepared for the kernels, and the way from keys back to distances. */
#ifndef FACEVEC_ENGINE_CODEC_PROBE_H
#define FACEVEC_ENGINE_CODEC_PROBE_H

#include "engine/codec/bound.h"
#include "common/service/memory.h"
#include "engine/codec/codebook.h"

/* A probe's code is a signed byte. */
#define PROBE_LEVELS 127

typedef struct ProbeSet
{
	Metric metric;
	uint32_t count;
	uint32_t code_half; /* the layout's half, padded to whole chunks */
	PreparedProbe *probes;
	int8_t *codes; /* [count][2][code_half] */
	float *values; /* [count][2 * half] */

	uint32_t layers;         /* 0 unless every row has them */
	int8_t *layer_codes;     /* [count][2][layers][CHUNK_BYTES] */
	ProbeTerms *layer_terms; /* [count][layers] */
} ProbeSet;

typedef enum Coverage
{
	COVER_BOUNDED,
	COVER_EVERYTHING, /* no bound can be given, so every row is a candidate */
	COVER_NOTHING,    /* the probe has no distance to any row */
} Coverage;

typedef struct ProbeRequest
{
	const void *value;     /* as in a request, or NULL ... */
	const uint8_t *record; /* ... for a row of the cache itself */
	uint64_t want;
	double max_distance;
	size_t most_candidates; /* an answer with more is of no use; 0 for no limit */
	bool takes_any;         /* as in SearchHead */

	/* Set by probe_prepare(). */
	Coverage coverage;
	double norm;
} ProbeRequest;

extern ProbeSet probe_set_make(Scratch *scratch, const CodeLayout *layout, Metric metric,
                               uint32_t count, uint32_t layers);

/* `error` and `length` are bound.h's |p - p'| and |p'|. */
extern ProbeTerms level_terms(ProbeTerms terms, double scale, double error, double length,
                              int32_t bias);

extern void probe_prepare(ProbeSet *set, uint32_t index, const CodeLayout *layout,
                          const Codebook *codebook, ProbeRequest *question);

/* At most the distance of any row whose key is at least `key`; below it, unless hashes. */
extern double distance_below(Metric metric, const ProbeRequest *question, float key);

#endif
