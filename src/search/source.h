/* Where candidates come from. A source only proposes: the iterator decides. See README. */
#ifndef FACEVEC_SEARCH_SOURCE_H
#define FACEVEC_SEARCH_SOURCE_H

#include "heap/spec.h"
#include "search/report.h"

/* One round. The fields mean what they do in SearchRequest. */
typedef struct Question
{
	Metric metric;
	const char *probes;
	int count;
	uint64 want;
	double max_distance;
	bool repeated; /* an earlier answer for these probes fell short */
} Question;

/* One palloc'd chunk, laid out like the engine's reply. It covers at least the first probe. */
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

/* The most candidates that a search holds at once, which work_mem decides. */
extern uint64 candidate_budget(void);

typedef struct Route Route;

typedef struct Source
{
	/* NULL if it cannot answer, and the route must choose another. */
	Answers *(*propose)(Route *route, Question question);

	/* The rows of some candidates of its last answer. */
	RowCursor *(*open_rows)(Route *route, const RowId *roots, size_t count);

	/*
	 * For a source that serves one probe and goes on where its last round ended, and so repeats no
	 * row; else NULL. Frees route->position.
	 */
	void (*finish)(Route *route);
} Source;

/* The way to one heap's candidates, or a query's, and what has been learned about it. */
struct Route
{
	ScanSpec *spec;
	int heap;
	SearchReport *report;
	uint64 budget; /* its share of candidate_budget() */

	const Source *source; /* of the last answer */
	void *position;       /* of a source that has `finish` */

	bool engine_failed;
	uint64 cached_rows; /* 0 until the engine has answered */

	/* The few rows that an index says may pass the predicate; NULL while there are too many. */
	RowId *narrowed;
	size_t narrowed_count;
	size_t narrowing_limit; /* the highest tried */
};

/* Source.open_rows for candidates that are in the heap. */
extern RowCursor *open_heap_rows(Route *route, const RowId *roots, size_t count);

/* Every row of the heap that may pass the predicate. */
extern RowCursor *open_whole_heap(Route *route);

extern const Source engine_source; /* the heap's cache; needs its mirror */
extern const Source local_source;  /* one scan in this backend, shared by many probes */
extern const Source sorted_source; /* a scan and a sort, for more rows than fit the budget */
extern const Source query_source;  /* spec->open_query */

#endif
