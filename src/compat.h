/* Every difference between the supported server versions, 15 to 18. */
#ifndef FACEVEC_COMPAT_H
#define FACEVEC_COMPAT_H

#include "access/genam.h"
#include "common/relpath.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#else
/* Before 16 an input function's errors are never soft. */
#define ereturn(context, value, ...) ereport(ERROR, __VA_ARGS__)
#define pgstat_get_local_beentry_by_index pgstat_fetch_stat_local_beentry
#endif

/* The main file of a permanent relation, relative to the data directory. */
static inline char *
relation_file(Relation relation)
{
#if PG_VERSION_NUM >= 180000
	return pstrdup(relpathperm(relation->rd_locator, MAIN_FORKNUM).str);
#elif PG_VERSION_NUM >= 160000
	return relpathperm(relation->rd_locator, MAIN_FORKNUM);
#else
	return relpathperm(relation->rd_node, MAIN_FORKNUM);
#endif
}

/* Pins a shared buffer if it holds this block. */
static inline bool
pin_if_holds(Buffer buffer, Relation relation, BlockNumber block)
{
#if PG_VERSION_NUM >= 160000
	return ReadRecentBuffer(relation->rd_locator, MAIN_FORKNUM, block, buffer);
#else
	return ReadRecentBuffer(relation->rd_node, MAIN_FORKNUM, block, buffer);
#endif
}

/* The executor's own check, which also calls the hook that audit extensions listen on. */
static inline void
check_select_privileges(Relation relation, Bitmapset *columns)
{
	RangeTblEntry entry = {.type = T_RangeTblEntry,
	                       .rtekind = RTE_RELATION,
	                       .relid = RelationGetRelid(relation),
	                       .relkind = relation->rd_rel->relkind,
	                       .rellockmode = AccessShareLock,
	                       .eref = makeAlias(RelationGetRelationName(relation), NIL),
	                       .inh = true};
#if PG_VERSION_NUM >= 160000
	RTEPermissionInfo needed = {.type = T_RTEPermissionInfo,
	                            .relid = entry.relid,
	                            .inh = true,
	                            .requiredPerms = ACL_SELECT,
	                            .selectedCols = columns};

	entry.perminfoindex = 1;
	(void) ExecCheckPermissions(list_make1(&entry), list_make1(&needed), true);
#else
	entry.requiredPerms = ACL_SELECT;
	entry.selectedCols = columns;
	(void) ExecCheckRTPerms(list_make1(&entry), true);
#endif
}

#if PG_VERSION_NUM >= 160000
#define function_aclcheck(...) object_aclcheck(ProcedureRelationId, __VA_ARGS__)
#define schema_aclcheck(...) object_aclcheck(NamespaceRelationId, __VA_ARGS__)
#else
#define function_aclcheck pg_proc_aclcheck
#define schema_aclcheck pg_namespace_aclcheck
#endif

/* Under old_snapshot_threshold (up to 16), VACUUM may remove rows that a snapshot sees. */
#if PG_VERSION_NUM >= 170000
#define check_page_is_whole(snapshot, relation, page) ((void) 0)
#define check_table_is_whole(snapshot, relation) ((void) 0)
#else
#define check_page_is_whole TestForOldSnapshot
#define check_table_is_whole(snapshot, relation)                                                   \
	(old_snapshot_threshold >= 0 && (snapshot)->lsn ? TestForOldSnapshot_impl(snapshot, relation)  \
	                                                : (void) 0)
#endif

#if PG_VERSION_NUM >= 180000
#define open_range_table_relation(estate, index) ExecGetRangeTableRelation(estate, index, false)
#else
#define open_range_table_relation ExecGetRangeTableRelation
#define ATTRIBUTE_GENERATED_VIRTUAL 'v'
#endif

#if PG_VERSION_NUM >= 180000
#define pathkey_descends(pathkey) ((pathkey)->pk_cmptype == COMPARE_GT)
#else
#define pathkey_descends(pathkey) ((pathkey)->pk_strategy == BTGreaterStrategyNumber)
#endif

#endif
