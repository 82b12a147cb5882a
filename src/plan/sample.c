/* A look at a few rows, which shows some queries to be quicker by their ordinary plan. */
#include "postgres.h"

#include "heap/rows.h"
#include "plan/face_scan.h"
#include "search/route.h"

/* One person's faces may fill a page, so pages far apart must agree. */
#define SAMPLED_PAGES 3
#define SAMPLED_ROWS 8

/* Whether one of the first rows on the page passes the scan's conditions. */
static bool
page_passes(ScanSpec *spec, int heap, BlockNumber block)
{
	RowId roots[SAMPLED_ROWS];

	for (int i = 0; i < SAMPLED_ROWS; i++)
		roots[i] = row_id(block, FirstOffsetNumber + i);

	RowCursor *rows = rows_open_roots(spec, heap, roots, SAMPLED_ROWS);
	bool passes = rows_next(rows) != NULL;

	rows_close(rows);
	return passes;
}

static bool
pages_agree(ScanSpec *spec, bool on_passing)
{
	for (int i = 0; i < SAMPLED_PAGES; i++)
	{
		int heap = i * spec->heap_count / SAMPLED_PAGES;
		BlockNumber stride = spec->heaps[heap].blocks / SAMPLED_PAGES;

		if (stride == 0 || page_passes(spec, heap, i * stride) != on_passing)
			return false;
	}
	return true;
}

/*
 * Where about a fifth of all rows are within the threshold, the ordinary plan finds a few at once
 * and all of them sooner. In a join, the first probe's answer decides whether the others are worth
 * a look.
 */
static bool
matches_abound(FaceScan *scan)
{
	return (scan->searches == 1 || scan->ordinary_runs > 0) && pages_agree(&scan->spec, true);
}

/* On a small table the search gives way before it has found enough of such rare rows. */
static bool
conditions_pass_too_few(FaceScan *scan)
{
	return scan->options.selectivity < 1 && !scan->tests && !scan->demand.has_threshold &&
	       (double) scan->demand.rows_needed * SAMPLED_PAGES * SAMPLED_ROWS > scan->spec.patience &&
	       pages_agree(&scan->spec, false);
}

bool
sample_favours_ordinary(FaceScan *scan)
{
	if (!scan->spec.dims_declared || engine_is_forced() ||
	    (scan->options.is_joined && scan->all_hide))
		return false;
	return scan->options.is_ordered ? conditions_pass_too_few(scan) : matches_abound(scan);
}
