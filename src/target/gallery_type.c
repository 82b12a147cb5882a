#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/catcache.h"
#include "utils/syscache.h"

#include "target/gallery_type.h"

static object_access_hook_type next_hook;

static void
restore_category(HeapTuple stored)
{
	Form_pg_type type = (Form_pg_type) GETSTRUCT(stored);

	if (type->typbasetype != REGCLASSOID || type->typcategory == TYPCATEGORY_STRING)
		return;

	Relation types = table_open(TypeRelationId, RowExclusiveLock);
	HeapTuple changed = heap_copytuple(stored);

	type = (Form_pg_type) GETSTRUCT(changed);
	type->typcategory = TYPCATEGORY_STRING;
	type->typispreferred = true;
	CatalogTupleUpdate(types, &changed->t_self, changed);
	table_close(types, RowExclusiveLock);
	CommandCounterIncrement();
}

/* Restoring a C function loads this library, and several that take the domain come after it. */
static void
after_creation(ObjectAccessType access, Oid class, Oid object, int sub_object, void *argument)
{
	if (next_hook)
		next_hook(access, class, object, sub_object, argument);
	if (access != OAT_POST_CREATE || class != ProcedureRelationId)
		return;

	CatCList *named = SearchSysCacheList1(TYPENAMENSP, CStringGetDatum("face_gallery"));

	for (int i = 0; i < named->n_members; i++)
		restore_category(&named->members[i]->tuple);
	ReleaseCatCacheList(named);
}

void
keep_gallery_type_through_upgrade(void)
{
	if (!IsBinaryUpgrade)
		return;
	next_hook = object_access_hook;
	object_access_hook = after_creation;
}
