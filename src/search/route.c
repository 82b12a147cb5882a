#include "postgres.h"

#include <math.h>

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

/* Blocks that are sampled for a value of the probe's length. */
#define SAMPLED_BLOCKS 32

/* Measured in microseconds: a request, and one dimension of one row on two cores and on a GPU. */
#define REQUEST_COST 20
#define CPU_DIMENSION_COST 2.6e-5
#define GPU_DIMENSION_COST 3e-7
/* A hash takes as many bytes of codes as a vector of this many dimensions. */
#define HASH_AS_DIMS 16

/* A row fetched at random costs this many that are scanned, or this many that a filter rejects. */
#define FETCH_COST 4
#define FILTERED_FETCH_COST 16

/* Until the engine has answered, the slower device is assumed. */
static bool gpu_answered;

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

/* What a scan of the heap takes, in pages. Past the largest small table it need not be exact. */
static uint64
scan_pages(const ScanSpec *spec, const Heap *heap)
{
	Oid toast = heap->table->rd_rel->reltoastrelid;

	if (heap->blocks > SMALL_TABLE_PAGES || !OidIsValid(toast) || !spec_may_be_out_of_line(spec))
		return heap->blocks;

	Relation chunks = table_open(toast, AccessShareLock);
	uint64 pages = heap->blocks + TOAST_PAGE_COST * (uint64) RelationGetNumberOfBlocks(chunks);

	table_close(chunks, AccessShareLock);
	return pages;
}

static bool
is_worth_the_engine(const ScanSpec *spec, const int *heaps, int count, uint64 probes)
{
	if (engine_is_forced() || probes == WHATEVER_THE_SIZE)
		return engine_is_allowed();

	uint64 limit = Max(TINY_TABLE_PAGES, SMALL_TABLE_PAGES / probes), pages = 0;

	for (int i = 0; i < count && pages <= limit; i++)
		pages += scan_pages(spec, &spec->heaps[heaps[i]]);
	return engine_is_allowed() && pages > limit;
}

/* The predicate is left out, since it may pass no row at all and so have the whole heap read. */
static bool
sample_has_shape(const ScanSpec *spec, int heap)
{
	BlockNumber blocks = spec->heaps[heap].blocks, step = blocks / SAMPLED_BLOCKS + 1;
	ScanSpec sample = *spec;
	void *scratch = palloc(value_bytes(spec->shape));
	bool found = false;

	sample.predicate = NULL;
	sample.skips_values = true;
	sample.output_count = 0;
	(void) spec_add_output(&sample, spec->attnum);
	for (BlockNumber block = 0; block < blocks && !found; block += Min(step, blocks - block))
	{
		RowCursor *cursor = rows_open_blocks(&sample, heap, block, block + 1);

		for (const Row *row; !found && (row = rows_next(cursor));)
			found = !row->outputs[0].isnull &&
			        storage_try_read(spec->storage, spec->shape, row->outputs[0].value, scratch);
		rows_close(cursor);
	}
	pfree(scratch);
	return found;
}

static Mirror *
open_mirror(ScanSpec *spec, int number, const Mirror *sibling)
{
	Heap *heap = &spec->heaps[number];

	Assert(spec->shape.dims > 0);
	if (heap->mirror && heap->mirror->key.shape.dims == spec->shape.dims)
		return heap->mirror;
	if (!heap->mirror)
		heap->mirror = MemoryContextAlloc(spec->context, sizeof(Mirror));
	if (sibling)
		mirror_init_beside(heap->mirror, heap->table, heap->attnums[spec->attnum - 1], sibling);
	else
		mirror_init(heap->mirror, heap->table, heap->attnums[spec->attnum - 1], spec->storage,
		            spec->shape);
	/* A probe of the wrong length would load a cache with no usable row, so fail before that. */
	if (!spec->dims_declared && !mirror_is_familiar(heap->mirror) &&
	    !sample_has_shape(spec, number))
		(void) rows_have_value(spec, number);
	return heap->mirror;
}

Mirror *
route_mirror(ScanSpec *spec, int heap, uint64 probes)
{
	return mirror_supports(spec->heaps[heap].table) && is_worth_the_engine(spec, &heap, 1, probes)
	           ? open_mirror(spec, heap, NULL)
	           : NULL;
}

/* Returns false if the caches cannot have the condition's columns. */
static bool
open_mirrors(Route *route)
{
	ScanSpec *spec = route->spec;
	const TagCondition *condition = spec->predicate ? &spec->predicate->condition : NULL;

	for (int i = 0; i < route->heap_count && !spec->abandoned; i++)
	{
		const Heap *heap = &spec->heaps[route->heaps[i]];
		AttrNumber columns[MAX_TAGS];

		route->mirrors[i] = open_mirror(spec, route->heaps[i], i > 0 ? route->mirrors[0] : NULL);
		for (int tag = 0; condition && tag < condition->column_count; tag++)
			columns[tag] = heap->attnums[condition->columns[tag] - 1];
		if (condition && !mirror_use_tags(route->mirrors[i], columns, condition->column_count))
			return false;
	}
	return !spec->abandoned;
}

bool
engine_expects_gpu(void)
{
	return device_setting == DEVICE_GPU || (device_setting == DEVICE_AUTO && gpu_answered);
}

double
engine_round_cost(double rows, Shape shape)
{
	return REQUEST_COST + rows * (shape.element == ELEMENT_HASH ? HASH_AS_DIMS : shape.dims) *
	                          (engine_expects_gpu() ? GPU_DIMENSION_COST : CPU_DIMENSION_COST);
}

/* A threshold is taken to leave few rows. If it does not, the engine says so. */
static bool
scan_is_cheaper(Route *route, const Question *question)
{
	const ScanSpec *spec = route->spec;
	bool discards = spec->predicate && spec->predicate->selectivity < 1;

	if (engine_is_forced() || (question->max_distance != INFINITY && question->want == WANT_ALL))
		return false;
	if (spec->patience > 0 && spec->predicate)
	{
		route->spent += (double) question->want;
		if (question->repeated)
			route->spent += engine_round_cost((double) route->cached_rows, spec->shape);
		return route->spent > spec->patience;
	}
	return question->want == WANT_ALL ||
	       (question->max_distance == INFINITY && question->want > SMALL_TABLE_PAGES &&
	        route->cached_rows > 0 && (!spec->predicate || discards) &&
	        question->want > route->cached_rows / (discards ? FILTERED_FETCH_COST : FETCH_COST));
}

static bool
engine_can_serve(Route *route, const Question *question)
{
	ScanSpec *spec = route->spec;

	/* Counts of buffers and rows would tell how many hidden rows are near the probe. */
	if (spec->hides_rows && spec->predicate && !spec->predicate->excludes_hidden)
		return false;
	return route->is_cacheable && !route->engine_failed && !scan_is_cheaper(route, question) &&
	       is_worth_the_engine(spec, route->heaps, route->heap_count, question->count) &&
	       open_mirrors(route);
}

/* The best source that is left once `refused`, which may be NULL, has not answered. */
static const Source *
choose_source(Route *route, const Question *question, const Source *refused)
{
	ScanSpec *spec = route->spec;

	if (spec->open_query)
		return &query_source;
	if (route->position || refused == &local_source)
		return &sorted_source;
	if (!refused && engine_can_serve(route, question))
		return &engine_source;
	/* The caller's other way can use the predicate's indexes, and parallel workers. */
	spec->abandoned |= spec->patience > 0 && spec->predicate;
	return &local_source;
}

Answers *
route_ask(Route *route, Question question)
{
	Answers *answers = NULL;

	for (const Source *refused = NULL; !answers; refused = route->source)
	{
		route->source = choose_source(route, &question, refused);
		Assert(route->source != refused);
		if (route->spec->abandoned)
		{
			answers = answers_allocate(1, 0);
			answers->probes[0] = (ProbeAnswer){0, INFINITY};
			return answers;
		}
		answers = route->source->propose(route, question);
	}
	Assert(answers->head.answered >= 1 && answers->head.answered <= (uint32) question.count);
	if (route->source == &engine_source && device_setting == DEVICE_AUTO)
		gpu_answered = answers->head.on_gpu;
	route->oddities = route->source == &engine_source ? answers->head.oddities : PG_UINT32_MAX;
	route->longest = route->source == &engine_source ? answers->head.longest : INFINITY;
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
	route->spent = 0;
}

int
routes_init(Route routes[MAX_ROUTES], ScanSpec *spec, SearchReport *report)
{
	int count = 0;

	for (int is_cacheable = 0; is_cacheable < MAX_ROUTES; is_cacheable++)
	{
		Route route = {.spec = spec,
		               .heaps = palloc(spec->heap_count * sizeof(int)),
		               .report = report,
		               .budget = candidate_budget(),
		               .is_cacheable = is_cacheable};

		for (int i = 0; i < spec->heap_count; i++)
			if (mirror_supports(spec->heaps[i].table) == route.is_cacheable)
				route.heaps[route.heap_count++] = i;
		route.mirrors = palloc(route.heap_count * sizeof(Mirror *));
		if (route.heap_count > 0 || (spec->open_query && count == 0))
			routes[count++] = route;
	}
	return count;
}
