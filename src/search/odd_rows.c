#include "postgres.h"

#include "utils/memutils.h"

#include "heap/rows.h"
#include "search/odd_rows.h"

typedef struct OddRows
{
	RowCursor cursor;
	uint32 oddities;
	int route_count;
	Route *routes[MAX_ROUTES]; /* the last is the current one */
	int heap;                  /* within that route */
	BlockNumber unlisted;      /* the heap's first block that has not been asked about */
	int count;
	int next;
	BlockNumber listed[ODD_BLOCKS_PER_REPLY];
	RowCursor *rows;
} OddRows;

/* Returns false if the engine cannot say. */
static bool
list_blocks(OddRows *odd, Route *route)
{
	if (route->source != &engine_source)
		return false;

	Mirror *mirror = route->mirrors[odd->heap];
	OddBlocksRequest request = {mirror->key, mirror->stamp, odd->oddities, odd->unlisted};
	Reply reply = mirror_call(mirror, OP_ODD_BLOCKS, &request, sizeof request, NULL, 0);

	if (reply.status != STATUS_SUCCESS)
		return false;
	Assert(reply.length <= sizeof odd->listed);
	memcpy(odd->listed, reply.body, reply.length);
	odd->count = (int) (reply.length / sizeof(BlockNumber));
	odd->next = 0;
	odd->unlisted =
		odd->count == ODD_BLOCKS_PER_REPLY ? odd->listed[odd->count - 1] + 1 : InvalidBlockNumber;
	return true;
}

/* NULL at the end. */
static RowCursor *
open_next_blocks(OddRows *odd)
{
	while (odd->route_count > 0)
	{
		Route *route = odd->routes[odd->route_count - 1];
		BlockNumber first = odd->next < odd->count ? odd->listed[odd->next] : odd->unlisted;

		if (odd->next < odd->count)
		{
			odd->next++;
			return rows_open_blocks(route->spec, route->heaps[odd->heap], first, first + 1);
		}
		if (first == InvalidBlockNumber)
		{
			odd->unlisted = 0;
			odd->heap = (odd->heap + 1) % route->heap_count;
			odd->route_count -= odd->heap == 0;
		}
		else if (!list_blocks(odd, route))
		{
			odd->unlisted = InvalidBlockNumber;
			return rows_open_blocks(route->spec, route->heaps[odd->heap], first,
			                        InvalidBlockNumber);
		}
	}
	return NULL;
}

static const Row *
next_row(RowCursor *cursor)
{
	OddRows *odd = (OddRows *) cursor;
	const Row *row = NULL;

	while (odd->rows && !(row = rows_next(odd->rows)))
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(odd));

		rows_close(odd->rows);
		odd->rows = open_next_blocks(odd);
		MemoryContextSwitchTo(caller);
	}
	return row;
}

static void
close_rows(RowCursor *cursor)
{
	if (((OddRows *) cursor)->rows)
		rows_close(((OddRows *) cursor)->rows);
	pfree(cursor);
}

RowCursor *
odd_rows_open(Route *const *routes, int count, uint32 oddities)
{
	OddRows *odd = palloc0(sizeof *odd);

	odd->cursor = (RowCursor){next_row, close_rows};
	odd->oddities = oddities;
	odd->route_count = count;
	memcpy(odd->routes, routes, count * sizeof(Route *));
	odd->rows = open_next_blocks(odd);
	return &odd->cursor;
}
