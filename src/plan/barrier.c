#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "parser/parsetree.h"

#include "plan/barrier.h"
#include "target/target.h"

static bool
may_become_join(Node *node, void *unused)
{
	if (!node)
		return false;
	if (IsA(node, SubLink) && ((SubLink *) node)->subLinkType != EXPR_SUBLINK &&
	    ((SubLink *) node)->subLinkType != ARRAY_SUBLINK)
		return true;
	return expression_tree_walker(node, may_become_join, unused);
}

/* The server may sort below a join, and so measure rows that the join would have discarded. */
static bool
reads_one_table(const RangeTblEntry *entry)
{
	check_stack_depth();
	/* Another server may be sent the order, and not a condition that it cannot test. */
	if (entry->rtekind == RTE_RELATION)
		return !has_foreign_table(entry->relid);
	if (entry->rtekind != RTE_SUBQUERY)
		return false;

	const Query *view = entry->subquery;
	const List *from = view->jointree->fromlist;

	return list_length(from) == 1 && IsA(linitial(from), RangeTblRef) &&
	       !may_become_join(view->jointree->quals, NULL) &&
	       reads_one_table(rt_fetch(linitial_node(RangeTblRef, from)->rtindex, view->rtable));
}

void
lift_barrier_if_safe(const Query *search)
{
	/* That of a batch is joined to its list of probes. */
	if (linitial_node(RangeTblEntry, search->rtable)->rtekind == RTE_FUNCTION)
		search = lsecond_node(RangeTblEntry, search->rtable)->subquery;

	RangeTblEntry *searched = linitial(search->rtable);

	if (searched->security_barrier && !contain_leaked_vars(search->jointree->quals) &&
	    reads_one_table(searched))
		searched->security_barrier = false;
}
