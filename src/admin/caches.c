/* What the engine holds, shown to and freed by those who may. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "commands/dbcommands.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "compat.h"
#include "link/client.h"
#include "privacy.h"
#include "settings.h"

/*
 * A copy of the reply; NULL, with length 0, if the engine is not running and need not be started.
 * Further tries are for a connection to an engine that has ended, or is ending.
 */
static void *
ask_engine(Operation operation, const void *request, size_t request_length, bool start,
           size_t *length)
{
	*length = 0;
	for (int tries = 0; tries < 3 && link_connect(SERVICE_ENGINE, start); tries++)
	{
		if (request)
			memcpy(link_buffer(SERVICE_ENGINE, request_length), request, request_length);

		Reply reply = link_call(SERVICE_ENGINE, operation, request_length);

		if (reply.status == STATUS_SUCCESS)
		{
			*length = reply.length;
			return memcpy(palloc(reply.length), reply.body, reply.length);
		}
		if (reply.status != STATUS_NO_SERVICE)
			ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR),
			        errmsg("the facevec engine refused a request: %.*s", (int) reply.length,
			               (const char *) reply.body));
	}
	if (start)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("the facevec engine is not available: %s", link_failure(SERVICE_ENGINE)));
	return NULL;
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
static bool
may_see(const CacheKey *key)
{
	if (superuser())
		return true;

	char *column =
		key->database == MyDatabaseId ? get_attname(key->table, key->column, true) : NULL;
	ListCell *table;

	if (!column)
		return false;
	foreach(table, lcons_oid(key->table, get_partition_ancestors(key->table)))
		if (may_read_column(lfirst_oid(table), get_attnum(lfirst_oid(table), column)))
			return true;
	return false;
}

static void
put_cache(ReturnSetInfo *result, const CacheInfo *info)
{
	static const char *const placements[] = {
		[PLACE_AUTO] = "auto", [PLACE_GPU] = "gpu", [PLACE_CPU] = "cpu"};
	const CacheKey *key = &info->key;
	Datum values[] = {
		ObjectIdGetDatum(key->database),
		ObjectIdGetDatum(key->table),
		Int16GetDatum(key->column),
		Int32GetDatum(key->shape.element == ELEMENT_HASH ? 0 : key->shape.dims),
		CStringGetTextDatum(placements[key->placement]),
		Int64GetDatum(info->rows),
		Int64GetDatum(info->gpu_rows),
		Int64GetDatum(info->gpu_bytes),
		Int64GetDatum(info->cpu_bytes),
		Int64GetDatum(info->spare_bytes),
		Int32GetDatum(info->sketch_axes),
		Int64GetDatum(info->searches),
		Float8GetDatum(info->idle_seconds),
		BoolGetDatum(info->loading),
		Int64GetDatum(info->blocks_loaded),
		Int64GetDatum(info->table_blocks),
	};
	bool nulls[lengthof(values)] = {false};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

SQL_FUNCTION(facevec_list_caches)
{
	size_t length;
	const CacheInfo *galleries = ask_engine(OP_CACHES, NULL, 0, false, &length);

	InitMaterializedSRF(fcinfo, 0);
	for (size_t i = 0; i < length / sizeof(CacheInfo); i++)
		if (may_see(&galleries[i].key))
			put_cache((ReturnSetInfo *) fcinfo->resultinfo, &galleries[i]);
	return (Datum) 0;
}

SQL_FUNCTION(facevec_list_devices)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	size_t length;
	const DeviceInfo *devices =
		ask_engine(OP_DEVICES, NULL, 0, device_setting != DEVICE_OFF, &length);

	InitMaterializedSRF(fcinfo, 0);
	for (size_t i = 0; i < length / sizeof(DeviceInfo); i++)
	{
		Datum values[] = {
			CStringGetTextDatum(devices[i].is_gpu ? "gpu" : "cpu"),
			CStringGetTextDatum(devices[i].name),
			Int32GetDatum(devices[i].units),
			Int64GetDatum(devices[i].used_bytes),
			Int64GetDatum(devices[i].limit_bytes),
		};
		bool nulls[lengthof(values)] = {false};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}

/* A reader may not evict: everyone else would wait for the reload. */
static void
check_owner(Oid table)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table));

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
		        errmsg("relation with OID %u does not exist", table));

	Form_pg_class class = (Form_pg_class) GETSTRUCT(tuple);

	if (!has_privs_of_role(GetUserId(), class->relowner))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, NameStr(class->relname));
	ReleaseSysCache(tuple);
}

SQL_FUNCTION(facevec_evict)
{
	Oid parent = PG_GETARG_OID(0);
	int64 freed = 0;
	ListCell *table;

	check_owner(parent);
	foreach(table, find_all_inheritors(parent, NoLock, NULL))
	{
		EvictRequest request = {.database = MyDatabaseId, .table = lfirst_oid(table)};
		size_t length;
		const uint64 *count = ask_engine(OP_EVICT, &request, sizeof request, false, &length);

		CHECK_FOR_INTERRUPTS();
		freed += count ? *count : 0;
	}
	PG_RETURN_INT64(freed);
}

SQL_FUNCTION(facevec_stop)
{
	bool stopped = false;

	for (Service service = 0; service < SERVICE_COUNT; service++)
		stopped |= link_stop(service);
	PG_RETURN_BOOL(stopped);
}
