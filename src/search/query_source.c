/*
 * Candidates from an ordered query. Its rows have no identity and cannot be fetched again, so each
 * round's rows are kept, and a second query takes over between two distances.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/memutils.h"

#include "heap/outputs.h"
#include "heap/rows.h"
#include "search/query_batch.h"

/* Up to this many rows are asked for with a LIMIT, which spares the server a full sort. */
#define ROUND_ROWS 1024
/* More than a useful threshold usually leaves. */
#define MATCHES_EXPECTED 256

typedef struct QueryRows
{
	RowCursor cursor; /* over the candidates that are being verified */
	const uint64 *next;
	const uint64 *end;

	double floor;         /* the first query gave every row that is nearer than this */
	RowCursor *unlimited; /* the second query */

	MemoryContext context; /* of the last round's rows */
	RowId first_root;
	uint64 count;
	Row rows[ROUND_ROWS];
} QueryRows;

/* Replaces the kept rows by the next `most`. Returns false if the query ended first. */
static bool
read_round(Route *route, QueryRows *query, RowCursor *cursor, uint64 most, size_t most_bytes)
{
	size_t bytes = 0;

	MemoryContextReset(query->context);
	query->first_root += query->count;
	for (query->count = 0; query->count < most && bytes < most_bytes;)
	{
		const Row *row = rows_next(cursor);

		if (!row)
			return false;
		if (row->distance < query->floor)
			continue;

		size_t size = outputs_size(route->spec, row->outputs);
		void *copy = MemoryContextAlloc(query->context, size);

		query->rows[query->count] = (Row){.root = query->first_root + query->count,
		                                  .distance = row->distance,
		                                  .outputs = outputs_copy(route->spec, row->outputs, copy)};
		query->count++;
		bytes += size;
	}
	return true;
}

static Answers *
propose(Route *route, Question question)
{
	ScanSpec *spec = route->spec;
	Ordering ordering = {question.metric, question.probes, 1, question.max_distance, WANT_ALL};
	QueryRows *query = route->position;
	bool has_more;

	if (!query)
	{
		route->position = query = palloc(sizeof *query);
		query->floor = -INFINITY;
		query->unlimited = NULL;
		query->first_root = query->count = 0;
		query->context =
			AllocSetContextCreate(CurrentMemoryContext, "facevec rows", ALLOCSET_DEFAULT_SIZES);
		if (question.want <= ROUND_ROWS)
			ordering.limit = question.want;
		else if (question.max_distance != INFINITY)
			ordering.limit = MATCHES_EXPECTED;
	}
	if (ordering.limit != WANT_ALL)
	{
		RowCursor *limited = query_batch_open_next(route, ordering, question.count);

		has_more = read_round(route, query, limited, ordering.limit, SIZE_MAX);
		rows_close(limited);
	}
	else
	{
		if (!query->unlimited)
			query->unlimited = spec->open_query(spec, &ordering);
		has_more = read_round(route, query, query->unlimited, ROUND_ROWS, (size_t) work_mem * 1024);
	}

	double last = has_more ? query->rows[query->count - 1].distance : INFINITY;

	/* The LIMIT may have cut a tie short, so all of that tie is left to the second query. */
	if (!query->unlimited)
		for (query->floor = last; query->count && query->rows[query->count - 1].distance == last;)
			query->count--;

	Answers *answers = answers_allocate(1, query->count);

	for (uint64 i = 0; i < query->count; i++)
		answers_candidates(answers)[i] =
			(Candidate){.row = query->rows[i].root, .bound = query->rows[i].distance};
	answers->probes[0] = (ProbeAnswer){query->count, has_more ? nextafter(last, -INFINITY) : last};
	return answers;
}

static const Row *
next_kept(RowCursor *cursor)
{
	QueryRows *query = (QueryRows *) cursor;

	Assert(query->next == query->end || *query->next - query->first_root < query->count);
	return query->next < query->end ? &query->rows[*query->next++ - query->first_root] : NULL;
}

static void
leave_kept(RowCursor *cursor)
{
}

static RowCursor *
open_kept(Route *route, const uint64 *serials, size_t count)
{
	QueryRows *query = route->position;

	query->cursor = (RowCursor){next_kept, leave_kept};
	query->next = serials;
	query->end = serials + count;
	return &query->cursor;
}

static void
finish(Route *route)
{
	QueryRows *query = route->position;

	if (query->unlimited)
		rows_close(query->unlimited);
	MemoryContextDelete(query->context);
	pfree(query);
}

const Source query_source = {propose, open_kept, finish};
