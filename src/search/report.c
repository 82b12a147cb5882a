#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "privacy.h"
#include "search/report.h"

static const char *const path_names[] = {
	[PATH_LOCAL] = "local", [PATH_SQL] = "sql", [PATH_CPU] = "cpu", [PATH_GPU] = "gpu"};

static uint64 published, published_on_engine;
static SearchReport last;
static instr_time last_duration;

const char *
path_name(SearchPath path)
{
	return path_names[path];
}

void
report_start(SearchReport *report, const ScanSpec *spec)
{
	*report = (SearchReport){.relation = RelationGetRelid(spec->relation),
	                         .attnum = spec->attnum,
	                         .role = spec->role,
	                         .path = spec->open_query ? PATH_SQL : PATH_LOCAL,
	                         .is_query = spec->open_query != NULL,
	                         .hides_rows = spec->hides_rows,
	                         .published = published};
	INSTR_TIME_SET_CURRENT(report->started);
}

void
report_publish(const SearchReport *report)
{
	bool used_engine = report->is_query && published > report->published && last.path > PATH_SQL;
	bool is_counted = used_engine && last.relation == report->relation;
	SearchPath path = used_engine ? last.path : report->path;

	published++;
	published_on_engine += path > PATH_SQL;
	last = *report;
	last.path = path;
	INSTR_TIME_SET_CURRENT(last_duration);
	INSTR_TIME_SUBTRACT(last_duration, report->started);
	if (!is_counted)
		statistics_count_search(last.relation, last.attnum, path,
		                        INSTR_TIME_GET_MILLISEC(last_duration));
}

uint64
searches_on_engine(void)
{
	return published_on_engine;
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
	/* All rows shape the codebook, and with it the number of candidates. */
	bool tells = last.hides_rows && !last.is_query;
	bool nulls[lengthof(values)] = {[1] = last.is_query, [2] = tells, [3] = tells, [4] = tells};
	TupleDesc columns;

	/* A SECURITY DEFINER function searches faces that its caller may not see. */
	if (!OidIsValid(last.role) || !has_privs_of_role(GetUserId(), last.role))
		PG_RETURN_NULL();
	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}
