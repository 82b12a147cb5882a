/* What facevec_last_search() shows. */
#ifndef FACEVEC_SEARCH_REPORT_H
#define FACEVEC_SEARCH_REPORT_H

#include "portability/instr_time.h"

#include "heap/spec.h"
#include "mirror/statistics.h"

typedef struct SearchReport
{
	Oid relation;
	AttrNumber attnum;
	Oid role;
	SearchPath path;
	uint64 rows_scanned; /* summed over probes and rounds */
	uint64 candidates_verified;
	uint64 pages_refreshed;
	uint64 rounds; /* requests for candidates */
	bool is_query; /* what it scans is the executor's business, and may be hidden by a policy */
	bool hides_rows;
	uint64 published; /* reports before it, to tell whether its query ran a face scan */
	instr_time started;
} SearchReport;

extern const char *path_name(SearchPath path);

extern void report_start(SearchReport *report, const ScanSpec *spec);
extern void report_publish(const SearchReport *report);

static inline void
report_path(SearchReport *report, SearchPath path)
{
	report->path = Max(report->path, path);
}

/* How many of this session's searches have ended there. */
extern uint64 searches_on_engine(void);

#endif
