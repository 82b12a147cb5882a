#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "commands/defrem.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "optimizer/appendinfo.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "parser/parsetree.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "compat.h"
#include "heap/row_id.h"
#include "mirror/mirror.h"
#include "plan/key.h"
#include "plan/scanned.h"

static AppendRelInfo *
link_to_parent(const PlannerInfo *root, Index relid)
{
	return root->append_rel_array ? root->append_rel_array[relid] : NULL;
}

/* The table that the query named: privileges and policies are its own, not a child's. */
static Index
named_table(const PlannerInfo *root, Index relid)
{
	for (AppendRelInfo *link; (link = link_to_parent(root, relid)) && link->parent_reloid;)
		relid = link->parent_relid;
	return relid;
}

static void
add_indexed_columns(Scanned *scanned, const RelOptInfo *heap)
{
	ListCell *cell;

	foreach(cell, heap->indexlist)
	{
		const IndexOptInfo *index = lfirst(cell);
		AttrNumber attnum = (AttrNumber) index->indexkeys[0];

		if (index->relam < FirstNormalObjectId || index->relam != get_index_am_oid("facevec", true))
			continue;
		for (Index relid = heap->relid; relid != scanned->rel->relid && attnum > 0;)
		{
			AppendRelInfo *link = link_to_parent(scanned->root, relid);

			attnum = link->parent_colnos[attnum - 1];
			relid = link->parent_relid;
		}
		scanned->indexes = lappend_oid(scanned->indexes, index->indexoid);
		scanned->indexed = lappend_int(scanned->indexed, attnum);
	}
}

static List *
leaves_of(PlannerInfo *root, RelOptInfo *rel)
{
	List *leaves = NIL;
	ListCell *cell;

	if (!planner_rt_fetch(rel->relid, root)->inh)
		return list_make1(rel);
	foreach(cell, root->append_rel_list)
	{
		Index relid = lfirst_node(AppendRelInfo, cell)->child_relid;
		RelOptInfo *child = root->simple_rel_array[relid];

		if (child && !planner_rt_fetch(relid, root)->inh && !IS_DUMMY_REL(child) &&
		    named_table(root, relid) == rel->relid)
			leaves = lappend(leaves, child);
	}
	return leaves;
}

/* Then the executor prunes, which only an Append of the partitions' own scans can. */
static bool
is_pruned_later(const RelOptInfo *rel)
{
	Bitmapset *keys = NULL;
	ListCell *cell;

	for (int i = 0; rel->part_scheme && i < rel->part_scheme->partnatts; i++)
		pull_varattnos((Node *) rel->partexprs[i], rel->relid, &keys);
	foreach(cell, keys ? rel->baserestrictinfo : NIL)
	{
		Node *condition = (Node *) lfirst_node(RestrictInfo, cell)->clause;
		Bitmapset *columns = NULL;

		pull_varattnos(condition, rel->relid, &columns);
		if (bms_overlap(columns, keys) &&
		    (contain_mutable_functions(condition) || contains_parameter(condition, NULL)))
			return true;
	}
	return false;
}

bool
describe_scanned(Scanned *scanned, PlannerInfo *root, RelOptInfo *rel, bool needs_no_index)
{
	RangeTblEntry *entry = planner_rt_fetch(rel->relid, root);
	ListCell *cell;

	if (entry->rtekind != RTE_RELATION || entry->tablesample || IS_DUMMY_REL(rel) ||
	    !bms_is_empty(rel->lateral_relids) ||
	    (entry->inh && (named_table(root, rel->relid) != rel->relid ||
	                    root->parse->resultRelation == (int) rel->relid)))
		return false;

	List *leaves = leaves_of(root, rel);

	*scanned = (Scanned){root, rel, entry, .is_cacheable = true, .needs_no_index = needs_no_index};
	foreach(cell, leaves)
		add_indexed_columns(scanned, lfirst(cell));
	if ((!scanned->indexed && !scanned->needs_no_index) || list_length(leaves) > MAX_HEAPS ||
	    (entry->inh && is_pruned_later(rel)))
		return false;

	foreach(cell, leaves)
	{
		Relation table =
			table_open(planner_rt_fetch(lfirst_node(RelOptInfo, cell)->relid, root)->relid, NoLock);
		bool is_heap = table->rd_tableam == GetHeapamTableAmRoutine();

		scanned->heaps = lappend_oid(scanned->heaps, RelationGetRelid(table));
		scanned->tuples += lfirst_node(RelOptInfo, cell)->tuples;
		scanned->pages += lfirst_node(RelOptInfo, cell)->pages;
		scanned->is_cacheable &= is_heap && mirror_supports(table);
		table_close(table, NoLock);
		if (!is_heap)
			return false;
	}
	return leaves != NIL;
}

bool
is_read_for_another_role(const Scanned *scanned)
{
	PlannerInfo *root = scanned->root;
	Index named = named_table(root, scanned->rel->relid);
	Oid table = planner_rt_fetch(named, root)->relid;

	/* Or a plan that a role made for itself would be used when it calls another's function. */
	root->glob->dependsOnRole = true;
	/* A function's plans are kept, so it does not matter who calls it this time. */
	if (InLocalUserIdChange())
		return true;
	/* Privileges on some columns will not do: a view may hide rows by the others. */
	return OidIsValid(root->simple_rel_array[named]->userid) &&
	       (check_enable_rls(table, InvalidOid, true) == RLS_ENABLED ||
	        pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK ||
	        schema_aclcheck(get_rel_namespace(table), GetUserId(), ACL_USAGE) != ACLCHECK_OK);
}

bool
has_policy(const Scanned *scanned)
{
	return planner_rt_fetch(named_table(scanned->root, scanned->rel->relid), scanned->root)
	           ->securityQuals != NIL;
}

bool
needs_one_match(const Scanned *scanned)
{
	ListCell *cell;

	foreach(cell, scanned->root->join_info_list)
	{
		const SpecialJoinInfo *join = lfirst(cell);

		if ((join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI) &&
		    bms_equal(join->syn_righthand, scanned->rel->relids))
			return true;
	}
	return false;
}

static Node *
translate(PlannerInfo *root, Index relid, Node *expr)
{
	AppendRelInfo *link = link_to_parent(root, relid);

	return link ? adjust_appendrel_attrs(root, translate(root, link->parent_relid, expr), 1, &link)
	            : expr;
}

Expr *
translate_to_child(const Scanned *scanned, Expr *expr)
{
	return (Expr *) translate(scanned->root, scanned->rel->relid, (Node *) expr);
}

/* 0 for a path that may not stand in: an index that orders by distance is approximate. */
static size_t
ordinary_path_size(const Path *path)
{
	ListCell *cell;

	switch (nodeTag(path))
	{
		case T_Path:
			return sizeof(Path);
		case T_IndexPath:
			return ((const IndexPath *) path)->indexorderbys ? 0 : sizeof(IndexPath);
		case T_BitmapHeapPath:
			return sizeof(BitmapHeapPath);
		case T_CustomPath:
			return sizeof(CustomPath);
		case T_AppendPath:
			foreach(cell, ((const AppendPath *) path)->subpaths)
				if (ordinary_path_size(lfirst(cell)) == 0)
					return 0;
			return sizeof(AppendPath);
		default:
			return 0;
	}
}

static bool
is_cheaper(Path *path, Path *best)
{
	return path && ordinary_path_size(path) > 0 &&
	       (!best || compare_path_costs(path, best, TOTAL_COST) < 0);
}

/* The planner frees a path that a better one has replaced. */
static Path *
copy_path(const Path *path)
{
	return memcpy(palloc(ordinary_path_size(path)), path, ordinary_path_size(path));
}

Path *
ordinary_path(const Scanned *scanned, Relids outer)
{
	PlannerInfo *root = scanned->root;
	RelOptInfo *rel = scanned->rel;
	Path *best = scanned->entry->inh ? NULL : create_seqscan_path(root, rel, outer, 0);
	ListCell *cell;

	foreach(cell, rel->pathlist)
	{
		Path *path = lfirst(cell);

		if (IsA(path, CustomPath) || !bms_is_subset(PATH_REQ_OUTER(path), outer))
			continue;
		if (!bms_equal(PATH_REQ_OUTER(path), outer))
			path = reparameterize_path(root, path, outer, 1);
		if (is_cheaper(path, best))
			best = copy_path(path);
	}
	return best;
}

Path *
gather_if_cheaper(const Scanned *scanned, Path *serial, double rows)
{
	RelOptInfo *rel = scanned->rel;

	if (!rel->partial_pathlist || ordinary_path_size(linitial(rel->partial_pathlist)) == 0)
		return serial;

	Path *gather =
		(Path *) create_gather_path(scanned->root, rel, copy_path(linitial(rel->partial_pathlist)),
	                                rel->reltarget, NULL, &rows);

	return compare_path_costs(gather, serial, TOTAL_COST) < 0 ? gather : serial;
}
