#include "postgres.h"

#include "access/parallel.h"
#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "privacy.h"
#include "target/arguments.h"
#include "target/gallery_lock.h"

/* The alias of our entries in a range table. */
#define GALLERY_ALIAS "*facevec gallery*"

static ExecutorStart_hook_type next_hook;

List *
relations_read_by(Relation relation)
{
	List *named = list_make1_oid(RelationGetRelid(relation)), *all = NIL;
	ListCell *cell;

	if (relation->rd_rel->relkind == RELKIND_VIEW || relation->rd_rel->relrowsecurity)
	{
		char *query =
			psprintf("SELECT FROM %s",
		             quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
		                                        RelationGetRelationName(relation)));
		List *rewritten = pg_analyze_and_rewrite_fixedparams(linitial(pg_parse_query(query)), query,
		                                                     NULL, 0, NULL);
		List *other_objects;
		bool has_policies;

		extract_query_dependencies((Node *) rewritten, &named, &other_objects, &has_policies);
		list_sort(named, list_oid_cmp);
		list_deduplicate_oid(named);
	}
	foreach(cell, named)
		all = list_concat(all, has_subclass(lfirst_oid(cell))
		                           ? find_all_inheritors(lfirst_oid(cell), AccessShareLock, NULL)
		                           : list_make1_oid(lfirst_oid(cell)));
	return all;
}

/* InvalidOid unless the argument names a relation now. */
static Oid
known_relation(Node *argument, bool is_first)
{
	while (IsA(argument, RelabelType))
		argument = (Node *) ((RelabelType *) argument)->arg;

	Oid type = getBaseType(exprType(argument));
	Const *value = (Const *) argument;

	if (IsA(argument, FuncExpr) && ((FuncExpr *) argument)->funcid == F_REGCLASS)
	{
		value = linitial(((FuncExpr *) argument)->args);
		return IsA(value, Const) && !value->constisnull
		           ? relation_by_name(TextDatumGetCString(value->constvalue))
		           : InvalidOid;
	}
	if (!IsA(value, Const) || value->constisnull)
		return is_first ? get_typ_typrelid(type) : InvalidOid;
	if (type == NAMEOID && is_first)
		return relation_by_name(DatumGetCString(value->constvalue));
	return type == REGCLASSOID ? DatumGetObjectId(value->constvalue) : InvalidOid;
}

static bool
is_gallery_entry(const RangeTblEntry *entry)
{
	return entry->rtekind == RTE_RELATION && entry->eref && !entry->inFromCl &&
	       strcmp(entry->eref->aliasname, GALLERY_ALIAS) == 0;
}

static bool
is_entered(const Query *query, Oid relid)
{
	ListCell *cell;

	foreach(cell, query->rtable)
		if (lfirst_node(RangeTblEntry, cell)->relid == relid && is_gallery_entry(lfirst(cell)))
			return true;
	return false;
}

/* The entries ask for no privilege: the call checks the columns that it reads. */
static void
enter_gallery(Query *query, Oid relid)
{
	Relation gallery = is_entered(query, relid) ? NULL : try_relation_open(relid, AccessShareLock);
	ListCell *cell;

	if (!gallery)
		return;
	foreach(cell, relations_read_by(gallery))
	{
		RangeTblEntry *entry = makeNode(RangeTblEntry);

		entry->rtekind = RTE_RELATION;
		entry->relid = lfirst_oid(cell);
		entry->relkind = get_rel_relkind(entry->relid);
		entry->rellockmode = AccessShareLock;
		entry->eref = makeAlias(GALLERY_ALIAS, NIL);
		LockRelationOid(entry->relid, AccessShareLock);
		if (RELKIND_HAS_TABLE_AM(entry->relkind) || entry->relkind == RELKIND_VIEW ||
		    entry->relkind == RELKIND_PARTITIONED_TABLE)
			query->rtable = lappend(query->rtable, entry);
	}
	relation_close(gallery, NoLock);
}

void
lock_galleries(Node *request)
{
	if (!IsA(request, SupportRequestSimplify))
		return;

	PlannerInfo *root = ((SupportRequestSimplify *) request)->root;
	ListCell *cell;

	/* Later the planner has sized its arrays by the range table. */
	if (!root || !root->parse || root->simple_rel_array)
		return;
	foreach(cell, ((SupportRequestSimplify *) request)->fcall->args)
	{
		Oid relid = known_relation(lfirst(cell), foreach_current_index(cell) == 0);

		if (OidIsValid(relid))
			enter_gallery(root->parse, relid);
	}
}

SQL_FUNCTION(facevec_gallery_support)
{
	lock_galleries((Node *) PG_GETARG_POINTER(0));
	PG_RETURN_POINTER(NULL);
}

/* An open table cannot be rewritten by its own session, as under a cursor it otherwise could. */
static void
open_galleries(QueryDesc *query, int flags)
{
	ListCell *cell;

	(next_hook ? next_hook : standard_ExecutorStart)(query, flags);
	if (IsParallelWorker())
		return;
	foreach(cell, query->plannedstmt->rtable)
		if (is_gallery_entry(lfirst(cell)))
			(void) open_range_table_relation(query->estate, foreach_current_index(cell) + 1);
}

void
install_gallery_hook(void)
{
	next_hook = ExecutorStart_hook;
	ExecutorStart_hook = open_galleries;
}
