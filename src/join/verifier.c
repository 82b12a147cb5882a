#include "postgres.h"

#include "common/distance_bound.h"
#include "heap/rows.h"
#include "join/verifier.h"

/* Fits a usual second-level cache. A smaller tile fetches out-of-line values too often. */
#define TILE_BYTES (512 << 10)
/* Fetching a row then costs little beside its comparisons, even with hashes. */
#define MOST_TILE_ROWS 256

typedef struct RowTile
{
	const ScanSpec *spec;
	const VerifierHead *head;
	uint32 count;
	char *values;
	StringInfoData rows; /* as row_write() makes them */
	int row_starts[MOST_TILE_ROWS + 1];
} RowTile;

uint32
tile_rows(Shape shape)
{
	return Min(MOST_TILE_ROWS, TILE_BYTES / value_bytes(shape));
}

static void
meet_tile(const RowTile *tile, const Row *row, StringInfo result)
{
	Metric metric = tile->head->metric;
	double limit = tile->head->max_distance;
	Shape shape = tile->spec->shape;
	/* A tile of one row meets the engine's candidates, which mostly match. */
	bool bounds_first = metric != METRIC_HAMMING && tile->count > 1;
	BoundProbe bound = bounds_first ? bound_probe(metric, row->value, shape.dims) : (BoundProbe){0};
	const char *value = tile->values;

	for (uint32 i = 0; i < tile->count; i++, value += value_bytes(shape))
	{
		if (bounds_first && !(distance_bound(&bound, (const float *) value, limit) <= limit))
			continue;

		double distance = value_distance(metric, value, row->value, shape);

		if (!(distance <= limit))
			continue;
		append_record(result, distance);
		appendBinaryStringInfoNT(result, tile->rows.data + tile->row_starts[i],
		                         tile->row_starts[i + 1] - tile->row_starts[i]);
		row_write(tile->spec, row, result);
	}
}

static void
enter_tile(RowTile *tile, const Row *row)
{
	size_t length = value_bytes(tile->spec->shape);

	Assert(tile->count < tile_rows(tile->spec->shape));
	memcpy(tile->values + tile->count * length, row->value, length);
	tile->rows.len = tile->row_starts[tile->count];
	row_write(tile->spec, row, &tile->rows);
	tile->row_starts[++tile->count] = tile->rows.len;
}

static void
verify_rows(Task *task, StringInfo result)
{
	const VerifierHead *head = (const VerifierHead *) task->input;
	const uint64 *serials = (const uint64 *) (head + 1);
	const uint8 *role = (const uint8 *) (serials + head->count);
	RowTile tile = {task->store->spec, head, .values = palloc(TILE_BYTES)};
	RowCursor *cursor = store_open(task->store, serials, head->count);

	initStringInfo(&tile.rows);
	for (const Row *row; (row = rows_next(cursor)); role++)
	{
		if (*role & ROLE_EMPTIES_TILE)
			tile.count = 0;
		if (row->value && *role & ROLE_MEETS_TILE)
			meet_tile(&tile, row, result);
		if (row->value && *role & ROLE_ENTERS_TILE)
			enter_tile(&tile, row);
	}
	rows_close(cursor);
}

CREW_JOB(verifier_job, verify_rows);

Crew *
verifier_begin(RowStore *store, int workers, TaskMaker make, void *source)
{
	return crew_begin(&verifier_job, store, workers, make, source, NULL);
}
