/*
 * A row is returned once its exact distance, taken from the version that the snapshot sees, is no
 * more than the bound of every row that has not been verified. README has the argument.
 */
#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "heap/outputs.h"
#include "heap/pins.h"
#include "heap/rows.h"
#include "search/iterator.h"
#include "search/odd_rows.h"
#include "search/query_batch.h"
#include "search/route.h"
#include "search/stream.h"

/* Candidates fetched together, so that their cache misses overlap: at most, and with no hint. */
#define LARGEST_GROUP 16
#define USUAL_GROUP 8
/* Buffer headers are prefetched for this group and half of the next. */
#define LOOK_AHEAD 24

typedef struct SeenRow
{
	uint64 serial;
	char status;
} SeenRow;

#define SH_PREFIX seen
#define SH_ELEMENT_TYPE SeenRow
#define SH_KEY_TYPE uint64
#define SH_KEY serial
#define SH_HASH_KEY(table, key)                                                                    \
	murmurhash32((uint32) ((key) *UINT64CONST(0x9e3779b97f4a7c15) >> 32))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Search
{
	ScanSpec *spec;
	MemoryContext context;
	MemoryContext probe_context;
	int stream_count;
	CandidateStream streams[MAX_ROUTES];
	SearchReport report;

	Question question; /* from the current probe on */
	bool has_probe;
	uint64 rows_needed;

	/* The current probe's. */
	uint64 passed;
	uint64 returned;
	double last_returned;
	seen_hash *seen;
	pairingheap verified; /* not yet returned, the nearest first */
};

static int
nearer_first(const pairingheap_node *left, const pairingheap_node *right, void *argument)
{
	double a = ((const Match *) left)->distance, b = ((const Match *) right)->distance;

	return (a < b) - (a > b);
}

static double
nearest_verified(Search *search, double if_none)
{
	return pairingheap_is_empty(&search->verified)
	           ? if_none
	           : ((const Match *) search->verified.ph_root)->distance;
}

static void
verify_row(Search *search, const Row *row)
{
	ScanSpec *spec = search->spec;
	double distance = spec->open_query ? row->distance : NAN;

	if (row->value)
		distance = value_distance(search->question.metric, row->value, search->question.probes,
		                          spec->shape);
	if (!(distance <= search->question.max_distance))
		return;

	Match *match = palloc(sizeof *match + outputs_size(spec, row->outputs));

	/* A source whose bound was too high would show here, as a row that comes too late. */
	Assert(distance >= search->last_returned || search->question.takes_any);
	*match = (Match){.distance = distance, .root = row->root, .heap = row->heap};
	(void) outputs_copy(spec, row->outputs, match->outputs);
	pairingheap_add(&search->verified, &match->node);
	search->passed++;
}

/* A source that goes on where it ended repeats none of its rows, so they need no remembering. */
static bool
is_new_row(Search *search, const Route *route, uint64 serial)
{
	bool repeated;

	if (route->position)
		return !seen_lookup(search->seen, serial);
	seen_insert(search->seen, serial, &repeated);
	return !repeated;
}

/*
 * Fetches the stream's next candidate, and with it those that will probably be needed too: the ones
 * that might beat the nearest verified row, and enough for the rows that are still needed.
 */
static void
verify_group(Search *search, CandidateStream *stream, double ceiling)
{
	Route *route = &stream->route;
	double to_beat = nearest_verified(search, -INFINITY);
	uint64 missing = search->rows_needed - Min(search->rows_needed, search->passed);
	uint64 passed = search->passed;
	uint64 serials[LARGEST_GROUP];
	size_t count = 0;

	expect_pages(stream->next, Min(stream->round_end - stream->next, LOOK_AHEAD));
	if (pairingheap_is_empty(&search->verified) && (missing == 0 || search->spec->predicate))
		missing = Max(missing, USUAL_GROUP);
	do
	{
		serials[count] = row_serial((int) stream->next->cache, stream->next->row);
		count += is_new_row(search, route, serials[count]);
		stream->next++;
	} while (count < LARGEST_GROUP && stream->next < stream->end &&
	         stream->next->bound <= ceiling && (count < missing || stream->next->bound < to_beat));

	RowCursor *cursor = route->source->open_rows(route, serials, count);

	for (const Row *row; (row = rows_next(cursor));)
		verify_row(search, row);
	rows_close(cursor);
	stream->passed += search->passed - passed;
	search->report.candidates_verified += count;
}

/* Pushes the stream's frontier out: verifies candidates, or asks for more. */
static void
advance(Search *search, CandidateStream *stream, double ceiling)
{
	bool has_candidate = stream->next < stream->end &&
	                     (stream->next->bound <= stream->beyond || search->question.takes_any);
	MemoryContext caller =
		MemoryContextSwitchTo(has_candidate ? search->probe_context : search->context);

	if (has_candidate)
		verify_group(search, stream, ceiling);
	else
		stream_more(stream, search->question, search->rows_needed, search->returned);
	MemoryContextSwitchTo(caller);
}

Match *
search_next(Search *search, double ceiling)
{
	Assert(search->has_probe && search->question.count > 0);
	ceiling = Min(ceiling, search->question.max_distance);
	for (;;)
	{
		double frontier = INFINITY;
		CandidateStream *nearest = NULL;

		CHECK_FOR_INTERRUPTS();
		if (search->spec->abandoned)
			return NULL;
		for (int i = 0; i < search->stream_count; i++)
			if (stream_frontier(&search->streams[i]) < frontier)
			{
				nearest = &search->streams[i];
				frontier = stream_frontier(nearest);
			}

		if (nearest_verified(search, NAN) <=
		    (search->question.takes_any ? ceiling : Min(frontier, ceiling)))
		{
			Match *match = (Match *) pairingheap_remove_first(&search->verified);

			search->returned++;
			search->last_returned = match->distance;
			return match;
		}
		if (!nearest || frontier > ceiling)
			return NULL;
		advance(search, nearest, ceiling);
	}
}

bool
search_next_probe(Search *search)
{
	if (search->has_probe && search->question.count > 0)
	{
		search->question.probes += value_bytes(search->spec->shape);
		search->question.count--;
	}
	search->has_probe = true;
	if (search->question.count == 0)
		return false;

	MemoryContextReset(search->probe_context);
	search->seen = seen_create(search->probe_context, 2 * Min(search->rows_needed, 256) + 16, NULL);
	search->passed = search->returned = 0;
	search->last_returned = -INFINITY;
	pairingheap_reset(&search->verified);

	MemoryContext caller = MemoryContextSwitchTo(search->context);

	for (int i = 0; i < search->stream_count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		stream_next_probe(&search->streams[i], search->question);
	}
	MemoryContextSwitchTo(caller);
	return true;
}

void
search_start(Search *search, const void *probes, int count, uint64 rows_needed, double max_distance)
{
	Assert(count >= 0 && !isnan(max_distance));
	search->question.probes = probes;
	search->question.count = count;
	search->question.max_distance = max_distance;
	search->rows_needed = Max(rows_needed, 1);
	search->has_probe = false;
	for (int i = 0; i < search->stream_count; i++)
		stream_reset(&search->streams[i], search->rows_needed, search->question.takes_any);
}

void
search_forgo_order(Search *search)
{
	search->question.takes_any = true;
}

Search *
search_begin(ScanSpec *spec, Metric metric)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec search", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Search *search = palloc0(sizeof *search);
	Route routes[MAX_ROUTES];

	Assert((metric == METRIC_HAMMING) == (spec->shape.element == ELEMENT_HASH));
	search->spec = spec;
	search->context = context;
	search->probe_context = AllocSetContextCreate(context, "facevec probe", ALLOCSET_DEFAULT_SIZES);
	search->question.metric = metric;
	search->verified.ph_compare = nearer_first;
	search->stream_count = routes_init(routes, spec, &search->report);
	for (int i = 0; i < search->stream_count; i++)
		search->streams[i].route = routes[i];
	MemoryContextSwitchTo(caller);
	report_start(&search->report, spec);
	return search;
}

RowCursor *
search_odd_rows(Search *search, uint32 oddities)
{
	Route *routes[MAX_ROUTES];
	int count = 0;

	for (int i = 0; i < search->stream_count; i++)
		if (search->streams[i].route.oddities & oddities)
			routes[count++] = &search->streams[i].route;
	return count > 0 ? odd_rows_open(routes, count, oddities) : NULL;
}

double
search_longest(const Search *search)
{
	double longest = 0;

	for (int i = 0; i < search->stream_count; i++)
		longest = Max(longest, search->streams[i].route.longest);
	return longest;
}

const SearchReport *
search_report(const Search *search)
{
	return &search->report;
}

SearchReport
search_finish(Search *search)
{
	SearchReport report = search->report;

	for (int i = 0; i < search->stream_count; i++)
	{
		route_finish_probe(&search->streams[i].route);
		query_batch_forget(&search->streams[i].route);
	}
	MemoryContextDelete(search->context);
	return report;
}

void
search_end(Search *search)
{
	SearchReport report = search_finish(search);

	report_publish(&report);
}
