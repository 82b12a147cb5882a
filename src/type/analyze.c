/* Statistics that hold no values: the standard ones would copy faces into pg_statistic. */
#include "postgres.h"

#include "commands/vacuum.h"

#include "compat.h"
#include "privacy.h"

/* Gives the share of NULLs to about 1 %. The server's default sample is ten times as large. */
#define SAMPLE_ROWS 3000

static void
compute_stats(VacAttrStats *stats, AnalyzeAttrFetchFunc fetch, int rows, double total_rows)
{
	int present = 0;
	double bytes = 0;

	for (int row = 0; row < rows; row++)
	{
		bool is_null;
		Datum value = fetch(stats, row, &is_null);

		if (is_null)
			continue;
		present++;
		bytes += stats->attrtype->typlen > 0 ? stats->attrtype->typlen
		                                     : VARSIZE_ANY(DatumGetPointer(value));
	}
	stats->stats_valid = rows > 0;
	stats->stanullfrac = (float4) (rows - present) / (float4) Max(rows, 1);
	stats->stawidth = (int32) (bytes / Max(present, 1));
	stats->stadistinct = stats->stanullfrac - 1; /* all different */
}

/* Serves any type of fixed length, and any varlena. */
SQL_FUNCTION(facevec_typanalyze)
{
	VacAttrStats *stats = (VacAttrStats *) PG_GETARG_POINTER(0);

	stats->compute_stats = compute_stats;
	stats->minrows = SAMPLE_ROWS;
	PG_RETURN_BOOL(true);
}
