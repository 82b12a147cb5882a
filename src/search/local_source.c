/* The candidate source that needs no engine: one scan, shared by many probes. */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/memutils.h"

#include "heap/rows.h"
#include "common/distance_bound.h"
#include "search/source.h"

/* Another round would be another scan, so a round that follows a shortfall takes plenty. */
#define REPEATED_WANT 4096

/* Up to this many rows are kept in order as they come, which tightens the limit soonest. */
#define FEW_WANTED 32

/* The best rows so far for one probe. Every row whose bound is within `limit` is among them. */
typedef struct Shortlist
{
	Candidate *rows;
	size_t count;
	size_t capacity;
	double limit;
	BoundProbe probe;
} Shortlist;

typedef struct LocalScan
{
	Question question;
	Shape shape;
	bool uses_bounds; /* else bounds are exact distances */
	uint64 rows;
	uint64 held; /* room for candidates, over all probes */
	Shortlist *shortlists;
} LocalScan;

#define ST_SORT sort_candidates
#define ST_ELEMENT_TYPE Candidate
#define ST_COMPARE(a, b) (((a)->bound > (b)->bound) - ((a)->bound < (b)->bound))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Of sorted rows, keeps the best `want` and their ties. */
static inline void
cut(Shortlist *shortlist, uint64 want)
{
	if (shortlist->count < want)
		return;
	shortlist->limit = shortlist->rows[want - 1].bound;
	while (shortlist->rows[shortlist->count - 1].bound > shortlist->limit)
		shortlist->count--;
}

static void
sort_and_cut(Shortlist *shortlist, uint64 want)
{
	if (want > FEW_WANTED)
		sort_candidates(shortlist->rows, shortlist->count);
	cut(shortlist, want);
}

static void
select_row(LocalScan *scan, Shortlist *shortlist, Candidate row)
{
	uint64 want = scan->question.want;
	size_t place = shortlist->count++;

	for (; want <= FEW_WANTED && place > 0 && shortlist->rows[place - 1].bound > row.bound; place--)
		shortlist->rows[place] = shortlist->rows[place - 1];
	shortlist->rows[place] = row;
	if (want <= FEW_WANTED)
		cut(shortlist, want);
	if (shortlist->count < shortlist->capacity)
		return;

	if (shortlist->count / 2 >= want)
		sort_and_cut(shortlist, want);
	if (shortlist->count > shortlist->capacity / 2)
	{
		scan->held += shortlist->capacity;
		shortlist->capacity *= 2;
		shortlist->rows = repalloc_huge(shortlist->rows, shortlist->capacity * sizeof(Candidate));
	}
}

static void
offer_row(LocalScan *scan, const Row *row)
{
	const char *probe = scan->question.probes;

	scan->rows++;
	for (int i = 0; row->value && i < scan->question.count; i++, probe += value_bytes(scan->shape))
	{
		Shortlist *shortlist = &scan->shortlists[i];
		double bound = scan->uses_bounds
		                   ? distance_bound(&shortlist->probe, row->value, shortlist->limit)
		                   : value_distance(scan->question.metric, row->value, probe, scan->shape);

		if (bound <= shortlist->limit)
			select_row(scan, shortlist,
			           (Candidate){.row = row->root, .bound = bound, .cache = row->heap});
	}
}

static Answers *
collect_answers(LocalScan *scan)
{
	int count = scan->question.count;
	size_t candidates = 0;

	for (int i = 0; i < count; i++)
	{
		sort_and_cut(&scan->shortlists[i], scan->question.want);
		candidates += scan->shortlists[i].count;
	}

	Answers *answers = answers_allocate(count, candidates);

	answers->head.rows_scanned = scan->rows;

	Candidate *next = answers_candidates(answers);

	for (int i = 0; i < count; i++)
	{
		Shortlist *shortlist = &scan->shortlists[i];
		bool trimmed = shortlist->limit < scan->question.max_distance;

		answers->probes[i] = (ProbeAnswer){shortlist->count, trimmed ? shortlist->limit : INFINITY};
		memcpy(next, shortlist->rows, shortlist->count * sizeof *next);
		next += shortlist->count;
		pfree(shortlist->rows);
	}
	return answers;
}

/* The last probes wait for another scan. Returns false if even the first has too many rows. */
static bool
keep_to_budget(LocalScan *scan, uint64 budget)
{
	/* A shortlist is cut when it is full, and so has room for up to four times its rows. */
	while (scan->held > 4 * budget && scan->question.count > 0)
	{
		Shortlist *last = &scan->shortlists[--scan->question.count];

		scan->held -= last->capacity;
		pfree(last->rows);
	}
	return scan->question.count > 0;
}

static Answers *
propose(Route *route, Question question)
{
	if (question.repeated)
		question.want = Max(question.want, Min(REPEATED_WANT, route->budget / question.count));

	/* Where rows are closer than single precision resolves, only exact bounds end the rounds. */
	LocalScan scan = {.question = question,
	                  .shape = route->spec->shape,
	                  .uses_bounds = question.metric != METRIC_HAMMING && !question.repeated,
	                  .held = (uint64) question.count * FEW_WANTED,
	                  .shortlists = palloc(question.count * sizeof(Shortlist))};

	for (int i = 0; i < question.count; i++)
	{
		const float *probe = (const float *) (question.probes + i * value_bytes(scan.shape));

		scan.shortlists[i] = (Shortlist){.rows = palloc(FEW_WANTED * sizeof(Candidate)),
		                                 .capacity = FEW_WANTED,
		                                 .limit = question.max_distance};
		if (scan.uses_bounds)
			scan.shortlists[i].probe = bound_probe(question.metric, probe, scan.shape.dims);
	}

	RowCursor *cursor = open_all_rows(route);

	for (const Row *row; keep_to_budget(&scan, route->budget) && (row = rows_next(cursor));)
		offer_row(&scan, row);
	rows_close(cursor);

	Answers *answers = scan.question.count > 0 ? collect_answers(&scan) : NULL;

	pfree(scan.shortlists);
	return answers;
}

const Source local_source = {propose, open_heap_rows};
