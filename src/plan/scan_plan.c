/* Turns a chosen face path into a plan. */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "compat.h"
#include "plan/face_path.h"

Const *
pack_options(const void *options, size_t size)
{
	bytea *bytes = palloc(VARHDRSZ + size);

	SET_VARSIZE(bytes, VARHDRSZ + size);
	memcpy(VARDATA(bytes), options, size);
	return makeConst(BYTEAOID, -1, InvalidOid, -1, PointerGetDatum(bytes), false, false);
}

static List *
indexes_of_key(const FacePath *face)
{
	List *indexes = NIL;
	ListCell *index, *column;

	forboth(index, face->scanned.indexes, column, face->scanned.indexed)
		if (lfirst_int(column) == face->goal.key->attnum)
			indexes = lappend_oid(indexes, lfirst_oid(index));
	return indexes;
}

static bool
bounds_a_key(Node *condition, Index relid)
{
	Expr *limit;

	if (IsA(condition, RestrictInfo))
		condition = (Node *) ((RestrictInfo *) condition)->clause;
	return match_threshold((Expr *) condition, relid, &limit) != NULL;
}

/*
 * The server's own join would measure only the pairs that the other conditions leave, and those may
 * be there to keep out rows of another length. Within one scan it orders conditions by cost.
 */
static List *
thresholds_last(List *conditions, Index relid)
{
	List *others = NIL, *thresholds = NIL;
	ListCell *cell;

	foreach(cell, conditions)
		if (bounds_a_key(lfirst(cell), relid))
			thresholds = lappend(thresholds, lfirst(cell));
		else
			others = lappend(others, lfirst(cell));
	return list_concat(others, thresholds);
}

static void
measure_last(Plan *ordinary)
{
	ListCell *cell;

	if (IsA(ordinary, Append))
		foreach(cell, ((Append *) ordinary)->appendplans)
			measure_last(lfirst(cell));
	else if (IsA(ordinary, Result) && ordinary->lefttree)
		measure_last(ordinary->lefttree);
	else if (ordinary->qual)
		ordinary->qual = thresholds_last(ordinary->qual, ((Scan *) ordinary)->scanrelid);
}

/* The conditions are not the plan's `qual`: they are tested before a row is measured. */
Plan *
make_scan_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
               List *children)
{
	const FacePath *face = linitial(path->custom_private);
	CustomScan *plan = makeNode(CustomScan);
	List *conditions = NIL, *uses = NIL;
	ListCell *cell;

	/* No policy moves: one that is a threshold gets no face scan. */
	if (face->goal.outer)
	{
		clauses = thresholds_last(clauses, rel->relid);
		measure_last(linitial(children));
	}
	foreach(cell, clauses)
		if (!lfirst_node(RestrictInfo, cell)->pseudoconstant)
		{
			conditions = lappend(conditions, lfirst_node(RestrictInfo, cell)->clause);
			uses = lappend_int(uses, condition_use(face, lfirst(cell)));
		}
	plan->scan.plan.targetlist = tlist;
	plan->scan.scanrelid = rel->relid;
	plan->custom_plans = children;
	/* Copies: the ordinary plan has the same conditions and the server edits them in place. */
	plan->custom_exprs = copyObject(list_make4(face->goal.key->expr, conditions,
	                                           usable_limit(face, root->parse->limitCount),
	                                           usable_limit(face, root->parse->limitOffset)));
	plan->custom_private = list_make4(pack_options(&face->options, sizeof face->options),
	                                  face->scanned.heaps, indexes_of_key(face), uses);
	plan->methods = &face_scan_methods;
	return &plan->scan.plan;
}
