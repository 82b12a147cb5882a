/* The candidate source that needs no engine: one scan, shared by many probes. */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "search/rows.h"
#include "common/distance_bound.h"
#include "search/source.h"

/* Fewer probes share a scan if their answers could be longer than this. */
#define MOST_CANDIDATES (1 << 23)

/* Another round would be another scan, so a round that follows a shortfall takes plenty. */
#define REPEATED_WANT 4096

/* Up to this many rows are kept in order as they come, which tightens the limit soonest. */
#define FEW_WANTED 32

/* The best rows so far for one probe. Every row whose bound is within `limit` is among them. */
typedef struct Selection
{
	Candidate *rows;
	size_t count;
	size_t capacity;
	double limit;
	Screen screen;
} Selection;

typedef struct LocalScan
{
	Question question;
	int dims;
	bool screening; /* else bounds are exact distances */
	uint64 rows;
	Selection *selections;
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
cut(Selection *selection, uint64 want)
{
	if (selection->count < want)
		return;
	selection->limit = selection->rows[want - 1].bound;
	while (selection->rows[selection->count - 1].bound > selection->limit)
		selection->count--;
}

static void
sort_and_cut(Selection *selection, uint64 want)
{
	if (want > FEW_WANTED)
		sort_candidates(selection->rows, selection->count);
	cut(selection, want);
}

static void
select_row(Selection *selection, uint64 want, Candidate row)
{
	size_t place = selection->count++;

	for (; want <= FEW_WANTED && place > 0 && selection->rows[place - 1].bound > row.bound; place--)
		selection->rows[place] = selection->rows[place - 1];
	selection->rows[place] = row;
	if (want <= FEW_WANTED)
		cut(selection, want);
	if (selection->count < selection->capacity)
		return;

	if (selection->count / 2 >= want)
		sort_and_cut(selection, want);
	if (selection->count > selection->capacity / 2)
	{
		selection->capacity *= 2;
		selection->rows = repalloc_huge(selection->rows, selection->capacity * sizeof(Candidate));
	}
}

static bool
offer_row(const Row *row, void *argument)
{
	LocalScan *scan = argument;
	const char *probe = scan->question.probes;

	scan->rows++;
	for (int i = 0; row->value && i < scan->question.count; i++, probe += dims_bytes(scan->dims))
	{
		Selection *selection = &scan->selections[i];
		double bound = scan->screening
		                   ? screen_bound(&selection->screen, row->value, selection->limit)
		                   : value_distance(scan->question.metric, row->value, probe, scan->dims);

		if (bound <= selection->limit)
			select_row(selection, scan->question.want, (Candidate){row->root, bound});
	}
	return true;
}

static Answers *
collect_answers(LocalScan *scan)
{
	int count = scan->question.count;
	size_t size = sizeof(Answers) + count * sizeof(ProbeAnswer);

	for (int i = 0; i < count; i++)
	{
		sort_and_cut(&scan->selections[i], scan->question.want);
		size += scan->selections[i].count * sizeof(Candidate);
	}

	Answers *answers = MemoryContextAllocHuge(CurrentMemoryContext, size);

	answers->head = (SearchReply){.rows_scanned = scan->rows, .answered = count};

	Candidate *next = answers_candidates(answers);

	for (int i = 0; i < count; i++)
	{
		Selection *selection = &scan->selections[i];
		bool trimmed = selection->limit < scan->question.max_distance;

		answers->probes[i] = (ProbeAnswer){selection->count, trimmed ? selection->limit : INFINITY};
		memcpy(next, selection->rows, selection->count * sizeof *next);
		next += selection->count;
		pfree(selection->rows);
	}
	return answers;
}

Answers *
local_answer(const Source *source, Question question)
{
	Target *target = source->target;
	uint64 most_rows = source->narrowed
	                       ? source->narrowed_count
	                       : (uint64) target->parts[source->part].blocks * MaxHeapTuplesPerPage;

	if (question.repeated)
		question.want = Max(question.want, REPEATED_WANT);
	question.count = Min(question.count, 1 + MOST_CANDIDATES / (1 + Min(question.want, most_rows)));

	/* Where rows are closer than single precision resolves, only exact bounds end the rounds. */
	LocalScan scan = {.question = question,
	                  .dims = target->dims,
	                  .screening = question.metric != METRIC_HAMMING && !question.repeated,
	                  .selections = palloc(question.count * sizeof(Selection))};

	for (int i = 0; i < question.count; i++)
	{
		const float *probe = (const float *) (question.probes + i * dims_bytes(scan.dims));

		scan.selections[i] = (Selection){.rows = palloc(FEW_WANTED * sizeof(Candidate)),
		                                 .capacity = FEW_WANTED,
		                                 .limit = question.max_distance};
		if (scan.screening)
			scan.selections[i].screen = screen_for(question.metric, probe, scan.dims);
	}
	if (source->narrowed)
		rows_fetch(target, source->part, source->narrowed, source->narrowed_count, offer_row,
		           &scan);
	else
		rows_scan(target, source->part, offer_row, &scan);

	Answers *answers = collect_answers(&scan);

	pfree(scan.selections);
	return answers;
}
