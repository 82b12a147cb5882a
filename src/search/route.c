#include "postgres.h"

#include <math.h>

#include "access/heaptoast.h"
#include "access/table.h"
#include "storage/bufmgr.h"

#include "heap/rows.h"
#include "search/route.h"
#include "settings.h"

/* Up to this many pages, times probes, a scan ends before the engine would have answered. */
#define SMALL_TABLE_PAGES 192
#define TINY_TABLE_PAGES 4
/* A page of values that are stored out of line takes this many times longer to read. */
#define TOAST_PAGE_COST 4

/* Counting this many index entries in vain costs some 20 us; fetching them, about one search. */
#define FIRST_NARROWING_LIMIT 1000

/* A row fetched at random costs this many that are scanned, or this many that a filter rejects. */
#define FETCH_COST 4
#define FILTERED_FETCH_COST 16

bool
engine_is_allowed(void)
{
	return device_setting != DEVICE_OFF;
}

bool
engine_is_forced(void)
{
	return device_setting == DEVICE_GPU || device_setting == DEVICE_CPU;
}

static bool
may_be_out_of_line(const ScanSpec *spec)
{
	char storage = spec_attribute(spec, spec->attnum)->attstorage;
	bool stays = storage == TYPSTORAGE_MAIN || storage == TYPSTORAGE_PLAIN;

	return value_bytes(spec->shape) > (stays ? BLCKSZ / 2 : TOAST_TUPLE_THRESHOLD / 4);
}

static bool
is_small(const ScanSpec *spec, const Heap *heap, uint64 probes)
{
	Oid toast = heap->table->rd_rel->reltoastrelid;
	uint64 limit = Max(TINY_TABLE_PAGES, SMALL_TABLE_PAGES / probes);

	if (heap->blocks > limit)
		return false;
	if (!OidIsValid(toast) || !may_be_out_of_line(spec))
		return true;

	Relation chunks = table_open(toast, AccessShareLock);
	uint64 pages = heap->blocks + TOAST_PAGE_COST * (uint64) RelationGetNumberOfBlocks(chunks);

	table_close(chunks, AccessShareLock);
	return pages <= limit;
}

Mirror *
route_mirror(ScanSpec *spec, int number, uint64 probes)
{
	Heap *heap = &spec->heaps[number];

	Assert(spec->shape.dims > 0);
	if (!engine_is_allowed() || !mirror_supports(heap->table))
		return NULL;
	if (heap->mirror && heap->mirror->key.shape.dims == spec->shape.dims)
		return heap->mirror;
	if (!engine_is_forced() && probes != WHATEVER_THE_SIZE && is_small(spec, heap, probes))
		return NULL;

	if (!heap->mirror)
		heap->mirror = MemoryContextAlloc(spec->context, sizeof(Mirror));
	mirror_init(heap->mirror, heap->table, heap->attnums[spec->attnum - 1], spec->storage,
	            spec->shape);
	/* A probe of the wrong length would load a cache in which no row is usable: fail before that.
	 */
	if (!spec->dims_declared && !mirror_is_familiar(heap->mirror))
		(void) rows_have_value(spec, number);
	return heap->mirror;
}

/*
 * With m of n rows passing, the engine needs about k n / m fetches and an index needs m. Nobody
 * knows m, so the index is tried with a limit that grows as the engine's answers fall short.
 */
static void
try_narrowing(Route *route, const Question *question)
{
	Predicate *predicate = route->spec->predicate;
	const Heap *heap = &route->spec->heaps[route->heap];
	size_t limit = FIRST_NARROWING_LIMIT + Min(question->want, (uint64) heap->blocks);

	if (question->repeated)
		limit += FIRST_NARROWING_LIMIT;
	else if (engine_is_forced())
		return;
	if (route->narrowed || limit <= route->narrowing_limit || heap->blocks <= TINY_TABLE_PAGES)
		return;
	route->narrowing_limit = limit;
	route->narrowed = predicate->narrow(predicate, heap, limit, &route->narrowed_count);
}

static bool
scan_is_cheaper(const Route *route, const Question *question)
{
	uint64 cost = route->spec->predicate ? FILTERED_FETCH_COST : FETCH_COST;

	if (engine_is_forced() || question->max_distance != INFINITY)
		return false;
	return question->want == WANT_ALL ||
	       (route->cached_rows > 0 && question->want > route->cached_rows / cost);
}

/* The best source that is left once `refused`, which may be NULL, has not answered. */
static const Source *
choose_source(Route *route, const Question *question, const Source *refused)
{
	if (route->spec->open_query)
		return &query_source;
	if (route->position || refused == &local_source)
		return &sorted_source;
	if (refused)
		return &local_source;
	if (route->spec->predicate && route->spec->predicate->narrow)
		try_narrowing(route, question);
	/* Buffer and row counts would tell how many hidden rows are near the probe. */
	if (route->spec->predicate && route->spec->hides_rows)
		return &local_source;
	if (route->narrowed || route->engine_failed || scan_is_cheaper(route, question) ||
	    !route_mirror(route->spec, route->heap, question->count))
		return &local_source;
	return &engine_source;
}

Answers *
route_ask(Route *route, Question question)
{
	Answers *answers = NULL;

	for (const Source *refused = NULL; !answers; refused = route->source)
	{
		route->source = choose_source(route, &question, refused);
		Assert(route->source != refused);
		answers = route->source->propose(route, question);
	}
	Assert(answers->head.answered >= 1 && answers->head.answered <= (uint32) question.count);
	route->report->rounds++;
	route->report->rows_scanned += answers->head.rows_scanned * answers->head.answered;
	return answers;
}

void
route_finish_probe(Route *route)
{
	if (route->position)
		route->source->finish(route);
	route->position = NULL;
}
