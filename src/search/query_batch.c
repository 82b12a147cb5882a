#include "postgres.h"

#include "miscadmin.h"

#include "heap/rows.h"
#include "search/query_batch.h"

typedef struct QueryBatch
{
	RowCursor cursor;   /* over the current probe's rows */
	RowCursor *all;     /* NULL between queries */
	const Row *pending; /* read from `all`, but a later probe's */
	int probe;
	int probe_count;
	uint64 searches_before; /* searches_on_engine() when the last query began */
	bool used_engine;
} QueryBatch;

static const Row *
next_of_probe(RowCursor *cursor)
{
	QueryBatch *batch = (QueryBatch *) cursor;
	const Row *row = batch->pending ? batch->pending : rows_next(batch->all);

	Assert(!row || row->heap >= batch->probe);
	batch->pending = row && row->heap > batch->probe ? row : NULL;
	return batch->pending ? NULL : row;
}

static void
close_query(QueryBatch *batch)
{
	rows_close(batch->all);
	batch->all = NULL;
	batch->pending = NULL;
	batch->used_engine = searches_on_engine() > batch->searches_before;
}

static void
close_probe(RowCursor *cursor)
{
	QueryBatch *batch = (QueryBatch *) cursor;

	if (++batch->probe == batch->probe_count)
		close_query(batch);
}

RowCursor *
query_batch_open_next(Route *route, Ordering ordering, int probes_left)
{
	QueryBatch *batch = route->query_batch;

	if (!batch)
	{
		batch = route->query_batch = palloc(sizeof *batch);
		*batch = (QueryBatch){.cursor = {next_of_probe, close_probe}};
	}
	if (!batch->all)
	{
		size_t fit = (size_t) work_mem * 1024 / value_bytes(route->spec->shape) + 1;

		ordering.probe_count = batch->used_engine ? (int) Min((size_t) probes_left, fit) : 1;
		batch->searches_before = searches_on_engine();
		batch->all = route->spec->open_query(route->spec, &ordering);
		batch->probe = 0;
		batch->probe_count = ordering.probe_count;
	}
	return &batch->cursor;
}

void
query_batch_forget(Route *route)
{
	if (route->query_batch && route->query_batch->all)
		close_query(route->query_batch);
}
