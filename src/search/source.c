/* What the sources share. */
#include "postgres.h"

#include "miscadmin.h"

#include "heap/rows.h"
#include "search/source.h"

/* A candidate, and its entry in the iterator's half-empty table of rows seen. */
#define BYTES_PER_CANDIDATE 64
/* As for a hash join, more than work_mem is worth it: the alternative reads the whole table. */
#define WORK_MEM_MULTIPLE 4

Answers *
answers_allocate(int probes, size_t candidates)
{
	Answers *answers = MemoryContextAllocHuge(CurrentMemoryContext,
	                                          sizeof(Answers) + probes * sizeof(ProbeAnswer) +
	                                              candidates * sizeof(Candidate));

	answers->head = (SearchReply){.answered = probes};
	return answers;
}

size_t
search_memory(void)
{
	return (size_t) work_mem * 1024 * WORK_MEM_MULTIPLE;
}

uint64
candidate_budget(void)
{
	return search_memory() / BYTES_PER_CANDIDATE;
}

RowCursor *
open_heap_rows(Route *route, const uint64 *serials, size_t count)
{
	return rows_open_roots(route->spec, ALL_HEAPS, serials, count);
}

typedef struct RouteCursor
{
	RowCursor cursor;
	Route *route;
	int current;
	RowCursor *heap;
} RouteCursor;

static const Row *
next_of_heaps(RowCursor *base)
{
	RouteCursor *cursor = (RouteCursor *) base;
	const Row *row;

	while (!(row = rows_next(cursor->heap)) && cursor->current + 1 < cursor->route->heap_count)
	{
		rows_close(cursor->heap);
		cursor->heap = rows_open(cursor->route->spec, cursor->route->heaps[++cursor->current]);
	}
	return row;
}

static void
close_heaps(RowCursor *cursor)
{
	rows_close(((RouteCursor *) cursor)->heap);
	pfree(cursor);
}

RowCursor *
open_all_rows(Route *route)
{
	if (route->heap_count == route->spec->heap_count)
		return rows_open(route->spec, ALL_HEAPS);

	RouteCursor *cursor = palloc(sizeof *cursor);

	*cursor = (RouteCursor){
		{next_of_heaps, close_heaps}, route, 0, rows_open(route->spec, route->heaps[0])};
	return &cursor->cursor;
}
