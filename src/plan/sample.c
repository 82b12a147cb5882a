/* A look at a few rows, which shows some queries to be quicker without the engine. */
#include "postgres.h"

#include "heap/rows.h"
#include "plan/face_scan.h"
#include "search/route.h"

/* One person's faces may fill a page, so pages far apart must agree. */
#define SAMPLED_PAGES 3
#define SAMPLED_ROWS 8

/* How fast rows up to this size are tested. Those that are stored out of line take longer. */
#define ROWS_A_MICROSECOND 6.0
#define USUAL_ROW_BYTES 1024
#define OUT_OF_LINE_COST 16

/* The look for each first row takes this share of a round, or at most a round's fixed cost. */
#define FIRST_ROW_SHARE 0.2
#define MOST_FIRST_ROW_MICROSECONDS 40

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
 * Where about a fifth of all rows are within the threshold, the ordinary plan finds many of them
 * sooner. In a join, the first probe's answer decides whether the others are worth a look.
 */
static bool
matches_abound(FaceScan *scan)
{
	return scan->demand.least_rows > MOST_FIRST_ROWS &&
	       (scan->searches == 1 || scan->ordinary_runs > 0) && pages_agree(&scan->spec, true);
}

/* On a small table the search gives way before it has found enough of such rare rows. */
static bool
conditions_pass_too_few(FaceScan *scan)
{
	return scan->options.selectivity < 1 && !scan->tests && !scan->demand.has_threshold &&
	       (double) scan->demand.rows_needed * SAMPLED_PAGES * SAMPLED_ROWS > scan->spec.patience &&
	       pages_agree(&scan->spec, false);
}

static bool
may_sample(const FaceScan *scan)
{
	return scan->spec.dims_declared && !engine_is_forced() &&
	       !(scan->options.is_joined && scan->all_hide);
}

bool
sample_favours_ordinary(FaceScan *scan)
{
	return may_sample(scan) &&
	       (scan->options.is_ordered ? conditions_pass_too_few(scan) : matches_abound(scan));
}

/* The scan's predicate, for so many rows. */
typedef struct RationedPredicate
{
	Predicate base;
	Predicate *own;
	double rows_left;
} RationedPredicate;

static bool
passes_in_time(Predicate *predicate, const Heap *heap, HeapTuple tuple)
{
	RationedPredicate *rationed = (RationedPredicate *) predicate;

	return rationed->rows_left-- > 0 && rationed->own->passes(rationed->own, heap, tuple);
}

static double
rows_to_test_for_each(const ScanSpec *spec)
{
	double bytes = (double) value_bytes(spec->shape), blocks = 0;

	for (int i = 0; i < spec->heap_count; i++)
		blocks += spec->heaps[i].blocks;

	double time = FIRST_ROW_SHARE * engine_round_cost(blocks * BLCKSZ / bytes, spec->shape);

	return Min(time, MOST_FIRST_ROW_MICROSECONDS) * ROWS_A_MICROSECOND /
	       (spec_may_be_out_of_line(spec) ? OUT_OF_LINE_COST : Max(bytes / USUAL_ROW_BYTES, 1));
}

int
sample_first_rows(FaceScan *scan)
{
	ScanSpec *spec = &scan->spec;
	Nearest *nearest = &scan->nearest;
	uint64 needed = scan->demand.least_rows;

	if (scan->options.is_ordered || needed > MOST_FIRST_ROWS || !may_sample(scan) ||
	    nearest->first_rows_failed || nearest->far_kinds || nearest->last_kinds ||
	    spec->heap_count == 0)
		return 0;

	double each = rows_to_test_for_each(spec);
	RationedPredicate rationed = {{passes_in_time}, spec->predicate, each};
	int found = 0;

	spec->predicate = &rationed.base;
	for (BlockNumber block = 0;
	     block < spec->heaps[0].blocks && found < needed && rationed.rows_left-- > 0; block++)
	{
		RowCursor *rows = rows_open_blocks(spec, 0, block, block + 1);

		for (const Row *row; found < needed && (row = rows_next(rows)); rationed.rows_left += each)
			nearest->first_rows[found++] = row->root;
		rows_close(rows);
	}
	spec->predicate = rationed.own;
	nearest->first_rows_failed = found < needed || spec->abandoned;
	return nearest->first_rows_failed ? 0 : found;
}
