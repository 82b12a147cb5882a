/*
 * Joins what one cache cannot: partitions, views, filtered rows and groups. The rows are read once
 * into a spool. A small group is then joined here, and a large one on a temporary cache.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "identify/join.h"
#include "mirror/temporary_cache.h"
#include "identify/sorter.h"
#include "identify/spool.h"
#include "common/distance_bound.h"

/* Values that stay in the second-level cache while the later rows stream past. */
#define TILE_BYTES (128 << 10)
#define TILE_ROWS 512

/* Up to this many pairs times dimensions, a join here ends before a temporary cache is loaded. */
#define SMALL_GROUP_WORK 5e7
#define PAIR_OVERHEAD_DIMS 32

#define GROUP_START ((uint32) 1 << 31)

typedef struct SpooledJoin
{
	SelfJoin *join;
	Spool *spool;
	Sorter *by_group;
	uint32 *members; /* spool numbers, group after group; GROUP_START marks each one's first */
	double all_pairs;
	double done_pairs; /* of the groups before the current one */
	bool engine_failed;

	/* The current group. */
	const uint32 *group;
	uint32 count;
	char *tile;
	char *other;
} SpooledJoin;

static double
pairs_among(uint32 count)
{
	return (double) count * (count - 1.0) / 2;
}

static bool
spool_visitor(const Row *row, void *argument)
{
	SpooledJoin *spooled = argument;
	SelfJoin *join = spooled->join;

	if (join->visit_row)
		(void) join->visit_row(row, join->argument);
	if (!row->value || !value_has_distance(join->metric, row->value, join->target->spec.shape) ||
	    (join->within != NO_GROUPS && row->outputs[join->within].isnull) ||
	    row->root >> 16 < join->done_blocks)
		return true;

	uint32 number = spool_add(spooled->spool, row);

	if (spooled->by_group)
	{
		sorter_fill(spooled->by_group, &row->outputs[join->within], 1);
		sorter_add(spooled->by_group, UInt32GetDatum(number));
	}
	return true;
}

static void
list_groups(SpooledJoin *spooled)
{
	SelfJoin *join = spooled->join;
	NullableDatum current[MAX_OUTPUTS];
	const NullableDatum *first = NULL;

	sorter_rewind(spooled->by_group);
	for (uint32 i = 0; i < spooled->spool->count; i++)
	{
		const NullableDatum *sorted = sorter_next(spooled->by_group);
		MemoryContext caller = MemoryContextSwitchTo(join->pair_context);

		spooled->members[i] = DatumGetUInt32(sorted[1].value);
		current[join->within] = sorted[0];
		if (!first || outputs_compare(&join->target->spec, join->within, join->within + 1, first,
		                              current) != 0)
		{
			MemoryContextReset(join->pair_context);
			first = spool_row(spooled->spool, spooled->members[i]).outputs;
			spooled->members[i] |= GROUP_START;
		}
		MemoryContextSwitchTo(caller);
	}
	sorter_end(spooled->by_group);
}

static uint32
group_size(const SpooledJoin *spooled, uint32 start)
{
	uint32 end = start + 1;

	while (end < spooled->spool->count && !(spooled->members[end] & GROUP_START))
		end++;
	return end - start;
}

/* One row at random from each of equal stretches, whatever its group. */
static void
judge_spool(const SpooledJoin *spooled)
{
	uint64 rows = spooled->spool->count;
	int count = (int) Min(rows, GUARD_SAMPLE_ROWS);
	size_t value_length = value_bytes(spooled->join->target->spec.shape);
	char *sample = palloc(count * value_length);
	pg_prng_state random;

	pg_prng_seed(&random, 0);
	for (int i = 0; i < count; i++)
		spool_value(spooled->spool,
		            pg_prng_uint64_range(&random, rows * i / count, rows * (i + 1) / count - 1),
		            sample + i * value_length);
	judge_threshold(spooled->join, sample, count, spooled->all_pairs);
	pfree(sample);
}

/* Rows are counted within the group from here on. */
static void
report_if_near(SpooledJoin *spooled, uint32 a, const void *a_value, uint32 b, const void *b_value)
{
	SelfJoin *join = spooled->join;
	double distance = value_distance(join->metric, a_value, b_value, join->target->spec.shape);

	if (!(distance <= join->max_distance))
		return;

	MemoryContext caller = MemoryContextSwitchTo(join->pair_context);
	Row first = spool_row(spooled->spool, spooled->group[a]);
	Row second = spool_row(spooled->spool, spooled->group[b]);

	MemoryContextSwitchTo(caller);
	CHECK_FOR_INTERRUPTS();
	join_report_pair(join, &first, &second, distance);
}

static void
show_progress(const SpooledJoin *spooled, uint32 rows_done)
{
	double in_group =
		pairs_among(spooled->count) * triangle_share((double) rows_done / spooled->count);

	progress_compared((spooled->done_pairs + in_group) / spooled->all_pairs);
}

/* The tile holds the rows from `first` up to `end`. */
static void
meet_tile(SpooledJoin *spooled, uint32 first, uint32 end, uint32 b, const void *b_value)
{
	const SelfJoin *join = spooled->join;
	bool screening = join->metric != METRIC_HAMMING;
	BoundProbe screen = screening
	                        ? bound_probe(join->metric, b_value, join->target->spec.shape.dims)
	                        : (BoundProbe){0};
	const char *value = spooled->tile;

	for (uint32 a = first; a < end; a++, value += value_bytes(join->target->spec.shape))
		if (!screening || distance_bound(&screen, (const float *) value, join->max_distance) <=
		                      join->max_distance)
			report_if_near(spooled, a, value, b, b_value);
}

/* Joins the rows from `first` up to `end` with every later row. */
static void
join_here(SpooledJoin *spooled, uint32 first, uint32 end)
{
	size_t length = value_bytes(spooled->join->target->spec.shape);

	while (first < end)
	{
		uint32 tile_end = Min(end, first + Min(TILE_ROWS, TILE_BYTES / length));

		for (uint32 b = first; b < spooled->count; b++)
		{
			char *value = b < tile_end ? spooled->tile + (b - first) * length : spooled->other;

			CHECK_FOR_INTERRUPTS();
			spool_value(spooled->spool, spooled->group[b], value);
			meet_tile(spooled, first, Min(b, tile_end), b, value);
		}
		spooled->join->report.rows_scanned += tile_end - first;
		first = tile_end;
		show_progress(spooled, first);
	}
}

static void
verify_piece(SpooledJoin *spooled, const PairsReply *piece)
{
	const CandidatePair *pairs = (const CandidatePair *) (piece + 1);

	for (uint64 i = 0; i < piece->count; i++)
	{
		uint32 a = temporary_row_number(pairs[i].a), b = temporary_row_number(pairs[i].b);

		CHECK_FOR_INTERRUPTS();
		if (i == 0 || pairs[i].a != pairs[i - 1].a)
			spool_value(spooled->spool, spooled->group[a], spooled->tile);
		spool_value(spooled->spool, spooled->group[b], spooled->other);
		report_if_near(spooled, a, spooled->tile, b, spooled->other);
	}
}

static void
read_member(void *source, uint32 number, void *value)
{
	const SpooledJoin *spooled = source;

	spool_value(spooled->spool, spooled->group[number], value);
}

/* Returns the number of rows that are done: all of them, unless the engine fails. */
static uint32
join_on_engine(SpooledJoin *spooled)
{
	const uint32 rows_past_a_large_answer = 32 * TEMPORARY_BLOCK_ROWS;
	SelfJoin *join = spooled->join;
	const ScanSpec *spec = &join->target->spec;
	TemporaryCache cache = temporary_cache_open(spec->shape, spooled->count, read_member, spooled);
	uint32 done = 0;

	while (done < spooled->count && !spooled->engine_failed)
	{
		PairsRequest request = {cache.key, cache.stamp, join->max_distance, join->metric,
		                        done / TEMPORARY_BLOCK_ROWS};
		Reply reply = temporary_cache_call(&cache, RelationGetRelationName(spec->relation),
		                                   OP_PAIRS, &request, sizeof request);

		if (reply.status == STATUS_SUCCESS)
		{
			PairsReply *piece = join_take_piece(join, reply);

			verify_piece(spooled, piece);
			done = Min(spooled->count, (uint64) piece->next_block * TEMPORARY_BLOCK_ROWS);
			show_progress(spooled, done);
			pfree(piece);
		}
		else if (reply.status == STATUS_TOO_LARGE)
		{
			uint32 end = Min(spooled->count, done + rows_past_a_large_answer);

			join_here(spooled, done, end);
			done = end;
		}
		else
			spooled->engine_failed = true;
	}
	temporary_cache_close(&cache);
	return done;
}

static bool
wants_engine(const SpooledJoin *spooled)
{
	const SelfJoin *join = spooled->join;

	if (!engine_is_allowed() || spooled->engine_failed)
		return false;
	return (engine_is_forced() && join->within == NO_GROUPS) ||
	       pairs_among(spooled->count) * (join->target->spec.shape.dims + PAIR_OVERHEAD_DIMS) >
	           SMALL_GROUP_WORK;
}

static void
join_groups(SpooledJoin *spooled)
{
	uint32 rows = spooled->spool->count;

	spooled->members = MemoryContextAllocHuge(spooled->spool->context, rows * sizeof(uint32));
	spooled->tile = MemoryContextAlloc(spooled->spool->context, TILE_BYTES);
	spooled->other =
		MemoryContextAlloc(spooled->spool->context, value_bytes(spooled->join->target->spec.shape));
	if (spooled->by_group)
		list_groups(spooled);
	else
		for (uint32 i = 0; i < rows; i++)
			spooled->members[i] = i;
	for (uint32 start = 0, count; start < rows; start += count)
		spooled->all_pairs += pairs_among(count = group_size(spooled, start));
	judge_spool(spooled);

	progress_phase(PHASE_COMPARING);
	for (uint32 start = 0; start < rows; start += spooled->count)
	{
		spooled->count = group_size(spooled, start);
		spooled->members[start] &= ~GROUP_START;
		spooled->group = &spooled->members[start];
		CHECK_FOR_INTERRUPTS();
		if (spooled->count > 1)
			join_here(spooled, wants_engine(spooled) ? join_on_engine(spooled) : 0, spooled->count);
		spooled->done_pairs += pairs_among(spooled->count);
	}
}

void
join_spooled(SelfJoin *join)
{
	SpooledJoin spooled = {join, spool_create(join->target)};

	if (join->within != NO_GROUPS)
		spooled.by_group = sorter_begin(join->target, join->within, join->within + 1, 1, INT4OID);
	rows_scan(join->target, ALL_HEAPS, spool_visitor, &spooled);
	if (join->visit_row)
		join->rows_done(join->argument);
	if (spooled.spool->count > 0)
		join_groups(&spooled);
	else if (spooled.by_group)
		sorter_end(spooled.by_group);
	spool_free(spooled.spool);
}
