#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/builtins.h"

#include "privacy.h"
#include "search/report.h"

static const char *const path_names[] = {
	[PATH_LOCAL] = "local", [PATH_SQL] = "sql", [PATH_CPU] = "cpu", [PATH_GPU] = "gpu"};

static bool has_searched;
static SearchReport last;
static instr_time last_duration;

void
report_start(SearchReport *report)
{
	*report = (SearchReport){.path = PATH_LOCAL};
	INSTR_TIME_SET_CURRENT(report->started);
}

void
report_publish(const SearchReport *report)
{
	has_searched = true;
	last = *report;
	INSTR_TIME_SET_CURRENT(last_duration);
	INSTR_TIME_SUBTRACT(last_duration, report->started);
}

SQL_FUNCTION(facevec_last_search)
{
	Datum values[] = {
		CStringGetTextDatum(path_names[last.path]),
		UInt64GetDatum(last.rows_scanned),
		UInt64GetDatum(last.candidates_verified),
		UInt64GetDatum(last.pages_refreshed),
		UInt64GetDatum(last.rounds),
		Float8GetDatum(INSTR_TIME_GET_MILLISEC(last_duration)),
	};
	/* What a query scans is the executor's business, and may be hidden by a policy. */
	bool nulls[lengthof(values)] = {[1] = last.path == PATH_SQL};
	TupleDesc columns;

	if (!has_searched)
		PG_RETURN_NULL();
	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}
