/*
 * A row is returned once its exact distance, taken from the version that the snapshot sees, is no
 * more than the bound of every row that has not been verified. Sources only propose: a candidate
 * that is dead, stale or filtered out costs a fetch and changes nothing. A further round is a new
 * question with a larger `want`, so the cache may change in between; roots already seen are
 * skipped.
 */
#include "postgres.h"

#include <math.h>

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "search/feed.h"
#include "search/iterator.h"
#include "search/pins.h"
#include "search/plain_sql.h"

#define LARGEST_GROUP 16
#define USUAL_GROUP 8
#define LOOK_AHEAD 24
#define FIRST_SQL_LIMIT_FOR_ALL 1024

typedef struct SeenRoot
{
	uint64 root; /* with the part's number in the top 16 bits */
	char status;
} SeenRoot;

#define SH_PREFIX seen
#define SH_ELEMENT_TYPE SeenRoot
#define SH_KEY_TYPE uint64
#define SH_KEY root
#define SH_HASH_KEY(table, key)                                                                    \
	murmurhash32((uint32) ((key) *UINT64CONST(0x9e3779b97f4a7c15) >> 32))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Search
{
	Target *target;
	MemoryContext context;
	MemoryContext probe_context;
	Feed *feeds; /* one for each part */
	SearchReport report;

	Question question; /* from the current probe on */
	bool has_probe;
	uint64 wanted;

	/* The current probe's. */
	uint64 passed;
	uint64 returned;
	seen_hash *seen;
	Match *heap; /* verified and not yet returned, the nearest first */
	size_t heap_count;
	size_t heap_capacity;
	uint64 sql_limit;  /* 0 before the first query */
	double sql_beyond; /* plain SQL has given every row that is nearer than this */
};

static void
heap_push(Search *search, Match match)
{
	size_t place = search->heap_count++;

	if (place == search->heap_capacity)
		search->heap = repalloc_huge(search->heap, (search->heap_capacity *= 2) * sizeof(Match));
	for (; place > 0 && search->heap[(place - 1) / 2].distance > match.distance;
	     place = (place - 1) / 2)
		search->heap[place] = search->heap[(place - 1) / 2];
	search->heap[place] = match;
}

static Match
heap_pop(Search *search)
{
	Match *heap = search->heap;
	Match nearest = heap[0];
	size_t count = --search->heap_count, place = 0;

	for (size_t child = 1; child < count; place = child, child = 2 * child + 1)
	{
		child += child + 1 < count && heap[child + 1].distance < heap[child].distance;
		if (heap[child].distance >= heap[count].distance)
			break;
		heap[place] = heap[child];
	}
	heap[place] = heap[count];
	return nearest;
}

/* NaN if it has none. */
static double
row_distance(const Search *search, const Row *row)
{
	return row->value ? value_distance(search->question.metric, row->value, search->question.probes,
	                                   search->target->dims)
	                  : NAN;
}

static void
keep_row(Search *search, const Row *row, double distance)
{
	search->passed++;
	heap_push(search,
	          (Match){distance, row->root, row->part, carried_copy(search->target, row->carried)});
}

static bool
verify_row(const Row *row, void *argument)
{
	Search *search = argument;
	double distance = row_distance(search, row);

	if (distance <= search->question.max_distance)
		keep_row(search, row, distance);
	return true;
}

/*
 * Fetches the feed's next candidate, and with it those that will probably be needed too: the ones
 * that might beat the nearest verified row, and enough for the rows that are still wanted.
 */
static void
verify_group(Search *search, Feed *feed, double ceiling)
{
	double to_beat = search->heap_count ? search->heap[0].distance : -INFINITY;
	uint64 missing = search->wanted - Min(search->wanted, search->passed);
	uint64 passed = search->passed;
	int part = feed->source.part;
	RowId roots[LARGEST_GROUP];
	size_t count = 0;

	expect_pages(feed->next, Min(feed->round_end - feed->next, LOOK_AHEAD));
	if (search->heap_count == 0 && (missing == 0 || search->target->filter))
		missing = Max(missing, USUAL_GROUP);
	do
	{
		RowId root = feed->next++->row;
		bool repeated;

		seen_insert(search->seen, (uint64) part << 48 | root, &repeated);
		if (!repeated)
			roots[count++] = root;
	} while (count < LARGEST_GROUP && feed->next < feed->end && feed->next->bound <= ceiling &&
	         (count < missing || feed->next->bound < to_beat));

	rows_fetch(search->target, part, roots, count, verify_row, search);
	feed->passed += search->passed - passed;
	search->report.candidates_verified += count;
}

/* A query's rows have no identity, so rounds are cut between two distances. */
typedef struct SqlRound
{
	Search *search;
	uint64 rows;
	double last;
	List *tied; /* the matches at that distance, which the limit may have cut short */
} SqlRound;

static void
release_ties(SqlRound *round)
{
	ListCell *cell;

	foreach(cell, round->tied)
		heap_push(round->search, *(Match *) lfirst(cell));
	round->search->passed += list_length(round->tied);
	list_free_deep(round->tied);
	round->tied = NIL;
}

static bool
take_sql_row(const Row *row, void *argument)
{
	SqlRound *round = argument;
	Search *search = round->search;
	double distance = row_distance(search, row);

	if (!(distance <= search->question.max_distance))
		return false;
	if (distance != round->last)
		release_ties(round);
	round->rows++;
	round->last = distance;
	if (distance >= search->sql_beyond)
	{
		Match *match = palloc(sizeof *match);

		*match = (Match){distance, row->root, 0, carried_copy(search->target, row->carried)};
		round->tied = lappend(round->tied, match);
	}
	return true;
}

static void
query_more(Search *search)
{
	SqlRound round = {.search = search};

	if (search->sql_limit > 0)
		search->sql_limit = next_want(search->sql_limit, 0, 0, 0);
	else if (search->wanted == WANT_ALL && search->question.max_distance != INFINITY)
		search->sql_limit = FIRST_SQL_LIMIT_FOR_ALL;
	else
		search->sql_limit = first_want(search->wanted, false);
	plain_sql_nearest(search->target, search->question.metric, search->question.probes,
	                  search->sql_limit, take_sql_row, &round);

	if (round.rows < search->sql_limit)
		release_ties(&round);
	search->sql_beyond = round.rows < search->sql_limit ? INFINITY : round.last;
	search->report.rounds++;
	search->report.candidates_verified += round.rows;
}

/* Pushes the frontier out: verifies candidates, or asks for more. Plain SQL has no feed. */
static void
advance(Search *search, Feed *feed, double ceiling)
{
	MemoryContext caller = MemoryContextSwitchTo(search->probe_context);

	if (!feed)
		query_more(search);
	else if (feed->next < feed->end && feed->next->bound <= feed->beyond)
		verify_group(search, feed, ceiling);
	else
	{
		MemoryContextSwitchTo(search->context);
		feed_more(feed, search->question, search->wanted, search->returned, &search->report);
	}
	MemoryContextSwitchTo(caller);
}

bool
search_next(Search *search, double ceiling, Match *match)
{
	ceiling = Min(ceiling, search->question.max_distance);
	for (;;)
	{
		double frontier = search->target->plain_sql ? search->sql_beyond : INFINITY;
		Feed *nearest = NULL;

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < search->target->part_count; i++)
			if (feed_frontier(&search->feeds[i]) < frontier)
			{
				nearest = &search->feeds[i];
				frontier = feed_frontier(nearest);
			}

		if (search->heap_count > 0 && search->heap[0].distance <= Min(frontier, ceiling))
		{
			*match = heap_pop(search);
			search->returned++;
			return true;
		}
		if (frontier > ceiling || frontier == INFINITY)
			return false;
		advance(search, nearest, ceiling);
	}
}

bool
search_next_probe(Search *search)
{
	if (search->has_probe && search->question.count > 0)
	{
		search->question.probes += dims_bytes(search->target->dims);
		search->question.count--;
	}
	search->has_probe = true;
	if (search->question.count == 0)
		return false;

	MemoryContextReset(search->probe_context);
	search->seen = seen_create(search->probe_context, 2 * Min(search->wanted, 256) + 16, NULL);
	search->heap_count = search->passed = search->returned = search->sql_limit = 0;
	search->sql_beyond = -INFINITY;

	MemoryContext caller = MemoryContextSwitchTo(search->context);

	for (int i = 0; i < search->target->part_count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		feed_next_probe(&search->feeds[i], search->question, &search->report);
	}
	MemoryContextSwitchTo(caller);
	return true;
}

void
search_start(Search *search, const void *probes, int count, uint64 wanted, double max_distance)
{
	search->question.probes = probes;
	search->question.count = count;
	search->question.max_distance = max_distance;
	search->wanted = Max(wanted, 1);
	search->has_probe = false;
	for (int i = 0; i < search->target->part_count; i++)
		feed_reset(&search->feeds[i], search->wanted);
}

Search *
search_begin(Target *target, Metric metric)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec search", ALLOCSET_DEFAULT_SIZES);
	Search *search = MemoryContextAllocZero(context, sizeof *search);

	search->target = target;
	search->context = context;
	search->probe_context = AllocSetContextCreate(context, "facevec probe", ALLOCSET_DEFAULT_SIZES);
	search->question.metric = metric;
	search->heap_capacity = LARGEST_GROUP;
	search->heap = MemoryContextAlloc(context, search->heap_capacity * sizeof(Match));
	search->feeds = MemoryContextAllocZero(context, target->part_count * sizeof(Feed));
	for (int i = 0; i < target->part_count; i++)
		search->feeds[i].source = (Source){.target = target, .part = i};
	report_start(&search->report);
	search->report.path = target->plain_sql ? PATH_SQL : PATH_LOCAL;
	return search;
}

void
search_end(Search *search)
{
	report_publish(&search->report);
	MemoryContextDelete(search->context);
}
