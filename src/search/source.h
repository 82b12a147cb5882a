/* Where candidates come from. A source only proposes: the iterator decides. See README. */
#ifndef FACEVEC_SEARCH_SOURCE_H
#define FACEVEC_SEARCH_SOURCE_H

#include "heap/spec.h"
#include "mirror/mirror.h"
#include "search/report.h"

/* One round. The fields mean what they do in SearchHead. */
typedef struct Question
{
	Metric metric;
	const char *probes;
	int count;
	uint64 want;
	double max_distance;
	bool takes_any;
	bool repeated; /* an earlier answer for these probes fell short */
} Question;

/*
 * One palloc'd chunk, laid out like the engine's reply, but a candidate's `cache` is its heap's
 * number in the spec. It covers at least the first probe.
 */
typedef struct Answers
{
	SearchReply head;
	ProbeAnswer probes[FLEXIBLE_ARRAY_MEMBER]; /* and then their candidates, in turn */
} Answers;

static inline Candidate *
answers_candidates(Answers *answers)
{
	return (Candidate *) &answers->probes[answers->head.answered];
}

/* Room for this many probes and candidates. */
extern Answers *answers_allocate(int probes, size_t candidates);

/* The bytes that one part of a search may hold, which work_mem decides, and that in candidates. */
extern size_t search_memory(void);
extern uint64 candidate_budget(void);

typedef struct Route Route;

typedef struct Source
{
	/* NULL if it cannot answer, and the route must choose another. */
	Answers *(*propose)(Route *route, Question question);

	/* The rows of some candidates of its last answer, each named by its row_serial(). */
	RowCursor *(*open_rows)(Route *route, const uint64 *serials, size_t count);

	/*
	 * For a source that serves one probe and goes on where its last round ended, and so repeats no
	 * row; else NULL. Frees route->position.
	 */
	void (*finish)(Route *route);
} Source;

/* The way to the candidates of some heaps, or of a query, and what has been learned about it. */
struct Route
{
	ScanSpec *spec;
	int heap_count;
	int *heaps; /* their numbers in the spec */
	SearchReport *report;
	uint64 budget; /* its share of candidate_budget() */

	const Source *source; /* of the last answer */
	void *position;       /* of a source that has `finish` */
	struct QueryBatch *query_batch;

	bool is_cacheable;
	bool engine_failed;
	Question early;     /* the last that the engine was given ahead of time */
	Mirror **mirrors;   /* of the heaps, once the engine has been chosen */
	uint64 cached_rows; /* that pass the condition; 0 until the engine has answered */
	uint32 oddities;    /* as in SearchReply; all of them, and no limit, without the engine */
	double longest;
	double spent; /* on the current probe, as ScanSpec.patience counts */
};

/* Source.open_rows for candidates that are in the heap. */
extern RowCursor *open_heap_rows(Route *route, const uint64 *serials, size_t count);

/* Every row of its heaps. */
extern RowCursor *open_all_rows(Route *route);

extern const Source engine_source; /* the heaps' caches; needs route->mirrors */
extern const Source local_source;  /* one scan in this backend, shared by many probes */
extern const Source sorted_source; /* a scan and a sort, for more rows than fit the budget */
extern const Source query_source;  /* spec->open_query */

#endif
