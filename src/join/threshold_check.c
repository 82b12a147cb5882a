#include "postgres.h"

#include "common/pg_prng.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"

#include "heap/outputs.h"
#include "heap/rows.h"
#include "join/threshold_check.h"

/* Their 8,128 pairs are compared in about a millisecond. */
#define CHECKED_ROWS 128
/* Those of 32 rows. Fewer may well all show one person. */
#define FEWEST_CHECKED_PAIRS 496
/* Their 130,816 pairs tell a hundred groups from ten thousand. */
#define GROUP_SAMPLE_ROWS 512
/* A sample fills even if three line pointers in four are dead. */
#define DRAWS_PER_ROW 4

/* Most pairs of a gallery show two people, so no useful threshold matches this share. */
#define NEARLY_ALL 0.5
/* Fewer are returned in a second or two, so a warning is enough. */
#define MANY_PAIRS 1e6

/* A share that the sample measures well, and more pairs than a day would return. */
#define MEASURABLE 0.005
#define HOPELESS_PAIRS 1e10

/* One row at random from each of equal stretches, whatever its group. */
RowSample
sample_serials(RowStore *store, Serials serials)
{
	uint64 rows = serials.count, chosen[CHECKED_ROWS];
	int count = (int) Min(rows, CHECKED_ROWS);
	RowSample sample = {count, palloc(count * value_bytes(store->spec->shape)), (double) rows};
	pg_prng_state random;

	pg_prng_seed(&random, 0);
	for (int i = 0; i < count; i++)
		chosen[i] =
			serials
				.items[pg_prng_uint64_range(&random, rows * i / count, rows * (i + 1) / count - 1)];
	store_values(store, chosen, count, sample.values);
	return sample;
}

static int
line_pointers(Relation table, BlockNumber block)
{
	Buffer buffer = ReadBuffer(table, block);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	int count = PageGetMaxOffsetNumber(BufferGetPage(buffer));
	UnlockReleaseBuffer(buffer);
	return count;
}

static int
compare_roots(const void *left, const void *right)
{
	RowId a = *(const RowId *) left, b = *(const RowId *) right;

	return (a > b) - (a < b);
}

/* Distinct line pointers in random order. Returns how many, and estimates how many there are. */
static size_t
draw_roots(const Heap *heap, RowId *roots, size_t draws, double *pointers)
{
	pg_prng_state random;

	*pointers = 0;
	if (heap->blocks == 0)
		return 0;
	pg_prng_seed(&random, 0);
	for (size_t i = 0; i < draws; i++)
	{
		BlockNumber block = pg_prng_uint64_range(&random, 0, heap->blocks - 1);
		int count = Max(line_pointers(heap->table, block), 1);

		CHECK_FOR_INTERRUPTS();
		*pointers += (double) count * heap->blocks / (double) draws;
		roots[i] = row_id(block, pg_prng_uint64_range(&random, FirstOffsetNumber, count));
	}
	qsort(roots, draws, sizeof *roots, compare_roots);
	draws = qunique(roots, draws, sizeof *roots, compare_roots);
	for (size_t i = 0; i < draws; i++)
	{
		size_t chosen = pg_prng_uint64_range(&random, i, draws - 1);
		RowId root = roots[chosen];

		roots[chosen] = roots[i];
		roots[i] = root;
	}
	return draws;
}

RowSample
sample_heap(JoinSide side)
{
	ScanSpec *spec = side.spec;
	int most = side.within == NO_GROUPS ? CHECKED_ROWS : GROUP_SAMPLE_ROWS;
	size_t length = value_bytes(spec->shape), tried = 0;
	RowId roots[DRAWS_PER_ROW * GROUP_SAMPLE_ROWS];
	NullableDatum *outputs[GROUP_SAMPLE_ROWS];
	double pointers, in_group = 0;
	size_t draws = draw_roots(&spec->heaps[0], roots, (size_t) DRAWS_PER_ROW * most, &pointers);
	RowSample sample = {0, palloc(CHECKED_ROWS * length)};
	int found = 0;

	Assert(spec->heap_count == 1 && !spec->predicate);
	for (; tried < draws && found < most; tried++)
	{
		RowCursor *cursor = rows_open_roots(spec, 0, &roots[tried], 1);
		const Row *row = rows_next(cursor);

		if (row && row->value)
		{
			if (sample.count < CHECKED_ROWS)
				memcpy(sample.values + sample.count++ * length, row->value, length);
			outputs[found++] =
				outputs_copy(spec, row->outputs, palloc(outputs_size(spec, row->outputs)));
		}
		rows_close(cursor);
	}
	for (int a = 0; side.within != NO_GROUPS && a < found; a++)
		for (int b = 0; b < a && !outputs[a][side.within].isnull; b++)
			in_group +=
				outputs_compare(spec, side.within, side.within + 1, outputs[a], outputs[b]) == 0;
	sample.rows = pointers * found / (double) Max(tried, 1);
	sample.group_share =
		side.within == NO_GROUPS || found < 2 ? 1 : in_group / (found * (found - 1) / 2.0);
	return sample;
}

void
check_threshold(const JoinRequest *request, const RowSample *a, const RowSample *b,
                double all_pairs)
{
	Shape shape = request->a.spec->shape;
	size_t length = value_bytes(shape);
	int compared = 0, matches = 0;

	for (int i = 0; request->checks_threshold && i < a->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		for (int j = 0; j < (b ? b->count : i); j++, compared++)
			matches +=
				value_distance(request->metric, a->values + i * length,
			                   (b ? b : a)->values + j * length, shape) <= request->max_distance;
	}
	if (compared < FEWEST_CHECKED_PAIRS)
		return;

	double share = (double) matches / compared, pairs = share * all_pairs;
	bool nearly_all = share >= NEARLY_ALL;
	/* The caller of a SECURITY DEFINER function gets its messages, and may not see its faces. */
	bool is_discreet = runs_for_another_role();

	if ((!nearly_all && (share < MEASURABLE || pairs < HOPELESS_PAIRS)) ||
	    (is_discreet && pairs < MANY_PAIRS))
		return;
	ereport(pairs >= MANY_PAIRS ? ERROR : WARNING, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
	        errmsg(nearly_all && !is_discreet
	                   ? "threshold %g matches nearly everything under metric %s"
	                   : "threshold %g matches too many pairs under metric %s",
	               request->max_distance, metric_name(request->metric)),
	        is_discreet ? 0
	                    : errdetail("It matches %.0f%% of the pairs in a sample, which makes about "
	                                "%.0f pairs.",
	                                100 * share, pairs),
	        errhint("Check that the threshold is a distance, and meant for this metric; "
	                "face_threshold() finds one. To go on anyway pass force => true."));
}
