#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "admin/visibility.h"
#include "privacy.h"

static void
put_column(ReturnSetInfo *result, const ColumnStatistics *counts)
{
	bool never_fell_back = counts->fallbacks == 0;
	Datum values[] = {
		TimestampTzGetDatum(counts->last_fallback), CStringGetTextDatum(counts->fallback_reason),
		ObjectIdGetDatum(counts->column.database),  ObjectIdGetDatum(counts->column.relation),
		Int16GetDatum(counts->column.attnum),       Int64GetDatum(counts->searches[PATH_GPU]),
		Int64GetDatum(counts->searches[PATH_CPU]),  Int64GetDatum(counts->searches[PATH_LOCAL]),
		Int64GetDatum(counts->searches[PATH_SQL]),  Float8GetDatum(counts->milliseconds),
		Int64GetDatum(counts->fallbacks),           Int64GetDatum(counts->loads),
		Int64GetDatum(counts->evictions),           Int64GetDatum(counts->pages_refreshed),
		TimestampTzGetDatum(counts->since),
	};
	bool nulls[lengthof(values)] = {never_fell_back, never_fell_back};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

SQL_FUNCTION(facevec_list_stats)
{
	ListCell *cell;

	statistics_forget_dropped();

	List *all = statistics_list();

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, all)
		if (may_see_column(((const ColumnStatistics *) lfirst(cell))->column))
			put_column((ReturnSetInfo *) fcinfo->resultinfo, lfirst(cell));
	return (Datum) 0;
}

SQL_FUNCTION(facevec_stats_reset)
{
	statistics_reset();
	PG_RETURN_VOID();
}
