/*
 * The bodies of OP_SEARCH and OP_PAIRS (see engine_protocol.h). Uses no server header.
 *
 * One search covers any number of caches, such as the partitions of a table, as if they were one.
 * It may choose rows by a condition on their tags. A row that is not chosen is treated as absent:
 * it is never a candidate, and it moves no bound and no count.
 */
#ifndef FACEVEC_COMMON_SEARCH_PROTOCOL_H
#define FACEVEC_COMMON_SEARCH_PROTOCOL_H

#include <string.h>

#include "common/cache_key.h"
#include "common/metric.h"

#define MAX_PROBES_PER_REQUEST 4096
#define MAX_SEARCHED_CACHES 65536
#define MAX_CONDITION_STEPS 1024
#define MAX_CONDITION_DEPTH 32        /* results that wait for an AND or an OR */
#define MAX_CONDITION_MEMBERS 1000000 /* summed over its steps */

#define WANT_ALL UINT64_MAX

typedef struct SearchedCache
{
	CacheKey key;
	uint64_t stamp;
	TagId tags[MAX_TAGS]; /* what the condition's tag numbers mean in this cache; 0 if unused */
} SearchedCache;

/* As in SQL, a null tag passes no test but STEP_IS_NULL. */
typedef enum StepKind
{
	STEP_RANGE,  /* low <= tag <= high; low > high is "false", and the full range "not null" */
	STEP_IN,     /* the tag is among the members from index `low` up to but not including `high` */
	STEP_NOT_IN, /* it is not among them */
	STEP_IS_NULL,
	STEP_AND, /* these two take the last two results, and leave one */
	STEP_OR,
} StepKind;

/* A condition is its steps in postfix order, and leaves one result. It has no NOT. */
typedef struct ConditionStep
{
	uint32_t kind; /* a StepKind */
	uint32_t tag;  /* an index into each SearchedCache's tags */
	int64_t low;
	int64_t high;
} ConditionStep;

typedef struct SearchHead
{
	uint64_t want;       /* over all of the caches; at least 1, or WANT_ALL */
	double max_distance; /* inclusive; INFINITY for none */
	uint32_t metric;
	uint32_t probe_count;
	uint32_t cache_count; /* at least 1 */
	uint32_t step_count;  /* 0 for no condition */
	uint64_t member_count;

	/*
	 * The reply holds no more, and answers fewer probes instead; if the first alone has more, the
	 * status is STATUS_TOO_LARGE. 0 leaves the limit to the engine.
	 */
	uint64_t most_candidates;

	/* Any `want` rows within max_distance will do, so the engine may stop once it has them. */
	uint32_t takes_any;
	uint32_t unused;
} SearchHead;

/* A request's body is the head and then the arrays, in this order. */
typedef struct SearchMessage
{
	SearchHead head;
	const SearchedCache *caches; /* all of one shape */
	const ConditionStep *steps;
	const int64_t *members; /* in any order, and may repeat */
	const void *probes;     /* finite, and not zero under METRIC_COSINE */
} SearchMessage;

/* Returns the body's length. With a NULL body it only measures. */
static inline size_t
search_message_write(const SearchMessage *message, char *body)
{
	const SearchHead *head = &message->head;
	const struct
	{
		const void *items;
		size_t bytes;
	} arrays[] = {
		{head, sizeof *head},
		{message->caches, head->cache_count * sizeof(SearchedCache)},
		{message->steps, head->step_count * sizeof(ConditionStep)},
		{message->members, head->member_count * sizeof(int64_t)},
		{message->probes, head->probe_count * value_bytes(message->caches[0].key.shape)},
	};
	size_t length = 0;

	for (size_t i = 0; i < sizeof arrays / sizeof *arrays; length += arrays[i++].bytes)
		if (body && arrays[i].bytes > 0)
			memcpy(body + length, arrays[i].items, arrays[i].bytes);
	return length;
}

/*
 * Followed by ProbeAnswer[answered] and their candidates. If `stale` is not 0, nothing is answered,
 * and uint32_t[stale] follow instead: the indexes of the caches that are missing, are behind their
 * stamp or lack a tag. Refresh those and ask again.
 */
typedef struct SearchReply
{
	uint64_t rows_scanned; /* the chosen rows, for each probe */
	uint32_t answered;     /* fewer than asked when the answers are large: ask for the rest */
	uint32_t on_gpu;       /* whether a GPU holds any of the caches */
	uint32_t stale;

	/* As in BlockState, over all blocks of the caches: rows that are not chosen count here too. */
	uint32_t oddities;
	float longest;
	uint32_t unused;
} SearchReply;

/*
 * Every chosen row that is not among the candidates is farther than `rest_bound` (strictly),
 * farther than max_distance, or has no distance. INFINITY means that nothing is left to ask for.
 * Otherwise at least `want` chosen rows are within `rest_bound`, so one request is enough unless
 * some of them are invisible or filtered out. A search that takes any rows and was stopped early
 * gets -INFINITY, which says nothing of the rest.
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
	uint32_t buffer; /* from its block's state; 0 if unknown */
	uint32_t cache;  /* its index in the request */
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
