/* What the engine holds, shown to and freed by those who may. */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "admin/visibility.h"
#include "link/retry.h"
#include "mirror/column.h"
#include "privacy.h"
#include "search/route.h"

/* A copy of the reply; NULL, with length 0, if the engine is down and need not be started. */
static void *
ask_engine(Operation operation, const void *request, size_t request_length, bool start,
           size_t *length)
{
	Reply reply = link_ask(SERVICE_ENGINE, start, operation, request, request_length);

	*length = 0;
	if (reply.status == STATUS_NO_SERVICE && !start)
		return NULL;
	if (reply.status != STATUS_SUCCESS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("the facevec engine is not available: %s", (const char *) reply.body));
	*length = reply.length;
	return memcpy(palloc(reply.length), reply.body, reply.length);
}

static Datum
tag_columns(const CacheState *state)
{
	Datum attnums[MAX_TAGS];
	int count = 0;

	for (; count < MAX_TAGS && state->tags[count]; count++)
		attnums[count] = Int16GetDatum(tag_column(state->tags[count]));
	return PointerGetDatum(
		construct_array(attnums, count, INT2OID, sizeof(int16), true, TYPALIGN_SHORT));
}

/* Under the SQL of version 1.0 the result has fewer columns, and takes the first of these. */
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
		Int32GetDatum(info->layer_axes),
		Int64GetDatum(info->searches),
		Float8GetDatum(info->idle_seconds),
		BoolGetDatum(info->loading),
		Int64GetDatum(info->blocks_loaded),
		Int64GetDatum(info->table_blocks),
		Int32GetDatum(info->loader_pid),
		tag_columns(&info->state),
	};
	bool nulls[lengthof(values)] = {false};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

SQL_FUNCTION(facevec_list_caches)
{
	size_t length;
	const CacheInfo *caches = ask_engine(OP_CACHES, NULL, 0, false, &length);

	InitMaterializedSRF(fcinfo, 0);
	for (size_t i = 0; i < length / sizeof(CacheInfo); i++)
		if (may_see_column(key_column(&caches[i].key)))
			put_cache((ReturnSetInfo *) fcinfo->resultinfo, &caches[i]);
	return (Datum) 0;
}

SQL_FUNCTION(facevec_list_devices)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	size_t length;
	const DeviceInfo *devices = ask_engine(OP_DEVICES, NULL, 0, engine_is_allowed(), &length);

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
		/* The memory in use would tell how many faces others have. */
		bool nulls[lengthof(values)] = {[3] = !may_see_everything()};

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
		CacheFilter request = {.database = MyDatabaseId, .table = lfirst_oid(table)};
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
