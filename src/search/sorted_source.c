/* Candidates from the server's sort, which spills to disk: for more than fit in memory. */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"

#include "heap/rows.h"
#include "heap/sorter.h"
#include "search/source.h"

/* Enough that a round's own costs vanish beside its fetches. */
#define ROUND_ROWS 1024

/* Its columns are the distance and the serial. */
static Sorter *
sort_rows(Route *route, Question question)
{
	Sorter *sorter = sorter_begin(work_mem, false);
	RowCursor *cursor = open_all_rows(route);

	sorter_declare(sorter, FLOAT8OID);
	sorter_carry(sorter, INT8OID);
	for (const Row *row; (row = rows_next(cursor)); route->report->rows_scanned++)
	{
		double distance = row->value ? value_distance(question.metric, row->value, question.probes,
		                                              route->spec->shape)
		                             : NAN;

		if (!(distance <= question.max_distance))
			continue;
		sorter_fill(sorter, &(NullableDatum){Float8GetDatum(distance)}, 1);
		sorter_add(sorter, UInt64GetDatum(row_serial(row->heap, row->root)));
	}
	rows_close(cursor);
	sorter_rewind(sorter);
	return sorter;
}

static Answers *
propose(Route *route, Question question)
{
	if (!route->position)
		route->position = sort_rows(route, question);

	Answers *answers = answers_allocate(1, ROUND_ROWS);
	Candidate *candidates = answers_candidates(answers);
	uint64 count = 0;

	for (const NullableDatum *row; count < ROUND_ROWS && (row = sorter_next(route->position));)
		candidates[count++] = (Candidate){.row = serial_root(DatumGetUInt64(row[1].value)),
		                                  .cache = serial_heap(DatumGetUInt64(row[1].value)),
		                                  .bound = DatumGetFloat8(row[0].value)};
	/* The next round may start with a tie of this one's last row. */
	answers->probes[0] = (ProbeAnswer){
		count, count < ROUND_ROWS ? INFINITY : nextafter(candidates[count - 1].bound, -INFINITY)};
	return answers;
}

static void
finish(Route *route)
{
	sorter_end(route->position);
}

const Source sorted_source = {propose, open_heap_rows, finish};
