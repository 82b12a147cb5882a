/* Candidates from the server's sort, which spills to disk: for more than fit in memory. */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/tuplesort.h"

#include "heap/rows.h"
#include "search/source.h"

/* Enough that a round's own costs vanish beside its fetches. */
#define ROUND_ROWS 1024

enum
{
	DISTANCE,
	SERIAL,
	COLUMN_COUNT,
};

typedef struct SortedRows
{
	Tuplesortstate *sort;
	TupleTableSlot *slot;
} SortedRows;

static SortedRows *
sort_rows(Route *route, Question question)
{
	SortedRows *sorted = palloc(sizeof *sorted);
	TupleDesc columns = CreateTemplateTupleDesc(COLUMN_COUNT);

	TupleDescInitEntry(columns, DISTANCE + 1, NULL, FLOAT8OID, -1, 0);
	TupleDescInitEntry(columns, SERIAL + 1, NULL, INT8OID, -1, 0);
	sorted->slot = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
	sorted->sort =
		tuplesort_begin_heap(columns, 1, &(AttrNumber){DISTANCE + 1}, &(Oid){Float8LessOperator},
	                         &(Oid){InvalidOid}, &(bool){false}, work_mem, NULL, TUPLESORT_NONE);

	TupleTableSlot *slot = sorted->slot;
	RowCursor *cursor = open_all_rows(route);

	for (const Row *row; (row = rows_next(cursor)); route->report->rows_scanned++)
	{
		double distance = row->value ? value_distance(question.metric, row->value, question.probes,
		                                              route->spec->shape)
		                             : NAN;

		if (!(distance <= question.max_distance))
			continue;
		ExecClearTuple(slot);
		slot->tts_values[DISTANCE] = Float8GetDatum(distance);
		slot->tts_values[SERIAL] = UInt64GetDatum(row_serial(row->heap, row->root));
		slot->tts_isnull[DISTANCE] = slot->tts_isnull[SERIAL] = false;
		tuplesort_puttupleslot(sorted->sort, ExecStoreVirtualTuple(slot));
	}
	rows_close(cursor);
	tuplesort_performsort(sorted->sort);
	return sorted;
}

static Answers *
propose(Route *route, Question question)
{
	if (!route->position)
		route->position = sort_rows(route, question);

	SortedRows *sorted = route->position;
	Answers *answers = answers_allocate(1, ROUND_ROWS);
	Candidate *candidates = answers_candidates(answers);
	uint64 count = 0;

	while (count < ROUND_ROWS &&
	       tuplesort_gettupleslot(sorted->sort, true, false, sorted->slot, NULL))
	{
		slot_getallattrs(sorted->slot);

		uint64 serial = DatumGetUInt64(sorted->slot->tts_values[SERIAL]);

		candidates[count++] =
			(Candidate){.row = serial_root(serial),
		                .cache = serial_heap(serial),
		                .bound = DatumGetFloat8(sorted->slot->tts_values[DISTANCE])};
	}
	/* The next round may start with a tie of this one's last row. */
	answers->probes[0] = (ProbeAnswer){
		count, count < ROUND_ROWS ? INFINITY : nextafter(candidates[count - 1].bound, -INFINITY)};
	return answers;
}

static void
finish(Route *route)
{
	SortedRows *sorted = route->position;
	TupleDesc columns = sorted->slot->tts_tupleDescriptor;

	ExecDropSingleTupleTableSlot(sorted->slot);
	tuplesort_end(sorted->sort);
	FreeTupleDesc(columns);
	pfree(sorted);
}

const Source sorted_source = {propose, open_heap_rows, finish};
