#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "admin/visibility.h"

bool
may_see_everything(void)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
}

/* As in pg_stats, row-level security hides a table: even its row count may be a secret. */
static bool
may_read_column(Oid table, AttrNumber attnum)
{
	bool missing = false;

	return (pg_class_aclcheck_ext(table, GetUserId(), ACL_SELECT, &missing) == ACLCHECK_OK ||
	        pg_attribute_aclcheck_ext(table, attnum, GetUserId(), ACL_SELECT, &missing) ==
	            ACLCHECK_OK) &&
	       check_enable_rls(table, InvalidOid, true) != RLS_ENABLED;
}

/* A partition is read through its parents, under their privileges. */
bool
may_see_column(ColumnId column)
{
	if (may_see_everything())
		return true;

	char *name = column.database == MyDatabaseId
	                 ? get_attname(column.relation, (AttrNumber) column.attnum, true)
	                 : NULL;
	ListCell *table;

	/* A view may hide rows, or read them under a policy. */
	if (!name || get_rel_relkind(column.relation) == RELKIND_VIEW)
		return false;
	foreach(table, lcons_oid(column.relation, get_partition_ancestors(column.relation)))
		if (may_read_column(lfirst_oid(table), get_attnum(lfirst_oid(table), name)))
			return true;
	return false;
}
