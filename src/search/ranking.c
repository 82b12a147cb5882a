#include "postgres.h"

#include <math.h>

#include "lib/rbtree.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "heap/outputs.h"
#include "search/ranking.h"
#include "search/source.h"

struct Ranking
{
	Search *search;
	ScanSpec *spec;
	int key_count;
	MemoryContext context;
	pairingheap tied; /* the rest of the rows at one distance, the lowest key first */
	Match *current;
	MatchSort *spilled; /* in place of `tied`, for more than fit in memory */

	int label;
	SortSupportData label_order;
	RBTree *labels; /* that have been returned */
	size_t label_bytes;
};

typedef struct LabelNode
{
	RBTNode node;
	Datum label;
} LabelNode;

static int
compare_labels(const RBTNode *a, const RBTNode *b, void *ranking)
{
	return ApplySortComparator(((const LabelNode *) a)->label, false,
	                           ((const LabelNode *) b)->label, false,
	                           &((Ranking *) ranking)->label_order);
}

static RBTNode *
allocate_label(void *ranking)
{
	return palloc(sizeof(LabelNode));
}

/* A face with no label counts alone. */
static bool
has_new_label(Ranking *ranking, const Match *match)
{
	return ranking->label == NO_LABEL || match->outputs[ranking->label].isnull ||
	       !rbt_find(ranking->labels,
	                 &(LabelNode){.label = match->outputs[ranking->label].value}.node);
}

static void
remember_label(Ranking *ranking, const Match *match)
{
	if (ranking->label == NO_LABEL || match->outputs[ranking->label].isnull)
		return;

	Form_pg_attribute column = output_attribute(ranking->spec, ranking->label);
	MemoryContext caller = MemoryContextSwitchTo(ranking->context);
	LabelNode given = {
		.label = datumCopy(match->outputs[ranking->label].value, column->attbyval, column->attlen)};
	bool is_new;

	ranking->label_bytes += GetMemoryChunkSpace(rbt_insert(ranking->labels, &given.node, &is_new));
	if (!column->attbyval)
		ranking->label_bytes += GetMemoryChunkSpace(DatumGetPointer(given.label));
	MemoryContextSwitchTo(caller);
}

/* Where the key is missing or repeats, the place in the table decides. */
static int
lower_key_first(const pairingheap_node *left, const pairingheap_node *right, void *argument)
{
	const Ranking *ranking = argument;
	const Match *a = (const Match *) left, *b = (const Match *) right;
	int order = outputs_compare(ranking->spec, 0, ranking->key_count, b->outputs, a->outputs);

	CHECK_FOR_INTERRUPTS();
	if (order != 0)
		return order;
	return row_serial(a->heap, a->root) < row_serial(b->heap, b->root) ? 1 : -1;
}

Ranking *
ranking_begin(Search *search, ScanSpec *spec, int key_count, int label)
{
	Ranking *ranking = palloc(sizeof *ranking);

	*ranking = (Ranking){.search = search,
	                     .spec = spec,
	                     .key_count = key_count,
	                     .context = CurrentMemoryContext,
	                     .tied = {lower_key_first, ranking},
	                     .label = label};
	if (label != NO_LABEL)
	{
		prepare_order(&ranking->label_order, output_attribute(spec, label));
		ranking->labels =
			rbt_create(sizeof(LabelNode), compare_labels, NULL, allocate_label, NULL, ranking);
	}
	return ranking;
}

static MatchSort *
begin_sort(const Ranking *ranking, int label)
{
	MemoryContext caller = MemoryContextSwitchTo(ranking->context);
	MatchSort *sort = match_sort_begin(ranking->spec, ranking->key_count, label);

	MemoryContextSwitchTo(caller);
	return sort;
}

static void
spill(Ranking *ranking, Match *match)
{
	match_sort_add(ranking->spilled, match);
	pfree(match);
}

/* Returns false if no row is left. */
static bool
read_next_tie(Ranking *ranking)
{
	double ceiling = INFINITY;
	size_t bytes = 0;

	for (Match *match; (match = search_next(ranking->search, ceiling));)
	{
		ceiling = match->distance;
		bytes += GetMemoryChunkSpace(match);
		if (bytes > search_memory() && !ranking->spilled)
			ranking->spilled = begin_sort(ranking, NO_LABEL);
		if (ranking->spilled)
			spill(ranking, match);
		else
			pairingheap_add(&ranking->tied, &match->node);
	}
	while (ranking->spilled && !pairingheap_is_empty(&ranking->tied))
		spill(ranking, (Match *) pairingheap_remove_first(&ranking->tied));
	return bytes > 0;
}

static void
drop_spilled(Ranking *ranking)
{
	if (ranking->spilled)
		match_sort_end(ranking->spilled);
	ranking->spilled = NULL;
}

/* Whatever its label. */
static const Match *
next_match(Ranking *ranking)
{
	if (ranking->current)
		pfree(ranking->current);
	ranking->current = NULL;
	do
	{
		const Match *match = ranking->spilled ? match_sort_next(ranking->spilled) : NULL;

		if (match)
			return match;
		drop_spilled(ranking);
		if (!pairingheap_is_empty(&ranking->tied))
			return ranking->current = (Match *) pairingheap_remove_first(&ranking->tied);
	} while (read_next_tie(ranking));
	return NULL;
}

/* With no room for more labels, sorting all rows that are left finds the best of each other one. */
static void
rank_rest_by_sorting(Ranking *ranking)
{
	MatchSort *by_label = begin_sort(ranking, ranking->label),
			  *best = begin_sort(ranking, NO_LABEL);
	NullableDatum *last = NULL;

	for (const Match *match; (match = next_match(ranking));)
		if (has_new_label(ranking, match))
			match_sort_add(match->outputs[ranking->label].isnull ? best : by_label, match);
	for (const Match *match; (match = match_sort_next(by_label));)
	{
		if (last && outputs_compare(ranking->spec, ranking->label, ranking->label + 1, last,
		                            match->outputs) == 0)
			continue;
		if (last)
			pfree(last);
		last = outputs_copy(ranking->spec, match->outputs,
		                    palloc(outputs_size(ranking->spec, match->outputs)));
		match_sort_add(best, match);
	}
	match_sort_end(by_label);
	ranking->spilled = best;
	ranking->label = NO_LABEL;
}

const Match *
ranking_next(Ranking *ranking)
{
	const Match *match;

	if (ranking->label != NO_LABEL && ranking->label_bytes > search_memory())
		rank_rest_by_sorting(ranking);
	while ((match = next_match(ranking)) && !has_new_label(ranking, match))
		continue;
	if (match)
		remember_label(ranking, match);
	return match;
}

void
ranking_end(Ranking *ranking)
{
	drop_spilled(ranking);
}
