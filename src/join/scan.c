#include "postgres.h"

#include "utils/memutils.h"

#include "heap/rows.h"
#include "join/scan.h"

/* About a millisecond of reading, beside which passing a task costs little. */
#define BLOCKS_PER_TASK 1024

typedef struct Ranges
{
	const ScanSpec *spec;
	BlockRange last;
} Ranges;

struct Listing
{
	const ScanSpec *spec;
	Crew *crew;
	MemoryContext row_context;
	ListedRow row;
};

static bool
next_range(void *source, StringInfo input)
{
	const ScanSpec *spec = ((Ranges *) source)->spec;
	BlockRange *range = &((Ranges *) source)->last;

	if (range->heap == ALL_HEAPS)
		return false;
	if (spec->open_query)
		range->heap = ALL_HEAPS;
	else
	{
		while (range->heap < spec->heap_count && range->end == spec->heaps[range->heap].blocks)
		{
			range->heap++;
			range->end = 0;
		}
		if (range->heap == spec->heap_count)
			return false;
		range->first = range->end;
		range->end += Min(BLOCKS_PER_TASK, spec->heaps[range->heap].blocks - range->first);
	}
	append_record(input, *range);
	return true;
}

Crew *
crew_scan(const CrewJob *job, RowStore *store, Metric metric, bool keeps_rows)
{
	ScanSpec *spec = store->spec;
	Ranges *ranges = palloc(sizeof *ranges);
	int workers = spec->predicate ? 0 : crew_size(spec, 0);

	/* Or each worker would take the dimensions from the first value that it met. */
	if (workers > 0 && !spec->skips_values)
		(void) rows_find_dims(spec);
	*ranges = (Ranges){spec, {.metric = metric, .keeps_rows = keeps_rows}};
	return crew_begin(job, store, workers, next_range, ranges, NULL);
}

const Row *
crew_scan_next(Task *task, StringInfo result)
{
	const BlockRange *range = (const BlockRange *) task->input;
	ScanSpec *spec = task->store->spec;

	if (!task->state)
		task->state = spec->open_query
		                  ? rows_open(spec, ALL_HEAPS)
		                  : rows_open_blocks(spec, range->heap, range->first, range->end);
	task->has_more = result->len >= RESULT_BYTES;
	if (task->has_more)
		return NULL;

	const Row *row = rows_next(task->state);

	if (!row)
		rows_close(task->state);
	return row;
}

static void
list_rows(Task *task, StringInfo result)
{
	const BlockRange *range = (const BlockRange *) task->input;
	const ScanSpec *spec = task->store->spec;

	for (const Row *found; (found = crew_scan_next(task, result));)
	{
		Row row = *found;
		bool has_distance = row.value && value_has_distance(range->metric, row.value, spec->shape);

		if (has_distance && range->keeps_rows)
			row.root = store_keep(task->store, found);
		append_record(result, has_distance);
		row_write(spec, &row, result);
	}
}

CREW_JOB(listing_job, list_rows);

Listing *
listing_begin(RowStore *store, Metric metric, bool keeps_rows)
{
	Listing *listing = palloc(sizeof *listing);

	listing->spec = store->spec;
	listing->crew = crew_scan(&listing_job, store, metric, keeps_rows);
	listing->row_context = create_row_context();
	return listing;
}

const ListedRow *
listing_next(Listing *listing)
{
	char **next = crew_next(listing->crew);

	if (!next)
	{
		crew_end(listing->crew);
		MemoryContextDelete(listing->row_context);
		pfree(listing);
		return NULL;
	}
	MemoryContextReset(listing->row_context);
	listing->row.has_distance = *(*next)++;

	MemoryContext caller = MemoryContextSwitchTo(listing->row_context);
	Row row = row_read(listing->spec, next, listing->row.outputs);

	MemoryContextSwitchTo(caller);
	listing->row.serial = row_serial(row.heap, row.root);
	return &listing->row;
}
