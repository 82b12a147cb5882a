#include "postgres.h"

#include <math.h>

#include "lib/rbtree.h"
#include "miscadmin.h"
#include "utils/datum.h"

#include "heap/outputs.h"
#include "search/ranking.h"

struct Ranking
{
	Search *search;
	ScanSpec *spec;
	int key_count;
	MemoryContext context;
	pairingheap tied; /* the rest of the rows at one distance, the lowest key first */
	Match *current;

	int label;
	SortSupportData label_order;
	RBTree *labels; /* that have been returned */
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
	if (ranking->label == NO_LABEL || match->outputs[ranking->label].isnull)
		return true;

	Form_pg_attribute column = output_attribute(ranking->spec, ranking->label);
	LabelNode wanted = {.label = match->outputs[ranking->label].value};
	bool is_new = !rbt_find(ranking->labels, &wanted.node);

	if (is_new)
	{
		MemoryContext caller = MemoryContextSwitchTo(ranking->context);

		wanted.label = datumCopy(wanted.label, column->attbyval, column->attlen);
		(void) rbt_insert(ranking->labels, &wanted.node, &is_new);
		MemoryContextSwitchTo(caller);
	}
	return is_new;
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

static bool
read_next_tie(Ranking *ranking)
{
	double ceiling = INFINITY;

	for (Match *match; (match = search_next(ranking->search, ceiling)); ceiling = match->distance)
		pairingheap_add(&ranking->tied, &match->node);
	return !pairingheap_is_empty(&ranking->tied);
}

const Match *
ranking_next(Ranking *ranking)
{
	do
	{
		if (ranking->current)
			pfree(ranking->current);
		ranking->current = !pairingheap_is_empty(&ranking->tied) || read_next_tie(ranking)
		                       ? (Match *) pairingheap_remove_first(&ranking->tied)
		                       : NULL;
	} while (ranking->current && !has_new_label(ranking, ranking->current));
	return ranking->current;
}
