/* The bodies of OP_SEARCH and OP_PAIRS (see engine_protocol.h). Uses no server header. */
#ifndef FACEVEC_COMMON_SEARCH_PROTOCOL_H
#define FACEVEC_COMMON_SEARCH_PROTOCOL_H

#include "common/cache_key.h"
#include "common/metric.h"

#define MAX_PROBES_PER_REQUEST 4096

#define WANT_ALL UINT64_MAX

/* Probes are finite, and not zero under METRIC_COSINE. */
typedef struct SearchRequest
{
	CacheKey key;
	uint64_t stamp;
	uint64_t want;       /* at least 1 */
	double max_distance; /* inclusive; INFINITY for none */
	uint32_t metric;
	uint32_t probes;
} SearchRequest;

typedef struct SearchReply
{
	uint64_t rows_scanned; /* for each probe */
	uint32_t
		answered;    /* at least 1; fewer than asked when the answers are large: ask for the rest */
	uint32_t on_gpu; /* whether a GPU holds any of the cache */
} SearchReply;

/*
 * Every cached row that is not among the candidates is farther than `rest_bound` (strictly),
 * farther than max_distance, or has no distance. INFINITY means that nothing is left to ask for.
 * Otherwise at least `want` cached rows are within `rest_bound`, so one request is enough unless
 * some of them are invisible or filtered out.
 */
typedef struct ProbeAnswer
{
	uint64_t count;
	double rest_bound;
} ProbeAnswer;

/* Sorted by bound. A root appears once for each of its versions. */
typedef struct Candidate
{
	RowId row;
	double bound;    /* at most face_distance() of that version; -INFINITY for an unbounded row */
	uint64_t buffer; /* from its block's state; 0 if unknown */
} Candidate;

/*
 * Joins the cache with itself, a piece a request: start at block 0 and go on from `next_block`.
 * Gives every pair a < b that may be within max_distance and whose `a` is in a block from
 * first_block up to next_block.
 */
typedef struct PairsRequest
{
	CacheKey key;
	uint64_t stamp;
	double max_distance;
	uint32_t metric;
	uint32_t first_block;
} PairsRequest;

#define NO_MORE_BLOCKS UINT32_MAX

typedef struct PairsReply
{
	uint64_t count;
	uint64_t rows_joined; /* the rows of this piece */
	uint64_t rows_total;
	uint32_t next_block;
	uint32_t on_gpu;
} PairsReply;

/* Sorted by a, then b, without repeats. */
typedef struct CandidatePair
{
	RowId a;
	RowId b;
} CandidatePair;

#endif
