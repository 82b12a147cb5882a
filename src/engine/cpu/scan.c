/*
 * Each block of rows goes through three stages, and each stage sees only what the one before
 * could not rule out: the first plane (the sketch, or else the high nibbles), all 8 bits, and the
 * best that the row has. Data that prunes badly thus costs about one scan of 8 bits.
 */
#include "engine/cpu/scan.h"

#include <stdlib.h>

#include "engine/codec/codec.h"
#include "engine/cpu/kernels.h"
#include "engine/base/pool.h"
#include "engine/codec/vector.h"

/* Probes whose codes and dots stay in the cache together. */
#define PROBE_GROUP 64

/* A thread takes about this many bytes of the first plane at a time, for one probe. */
#define PIECE_BYTES (512 << 10)

#define REFINE_BATCH 16

static bool chunks_fit[MAX_PASS_PROBES];

typedef struct ScanBlock
{
	const ShardSearch *search;
	const CodeLayout *layout;
	const Span *span;
	uint32_t first; /* in the span */
	uint32_t rows;
} ScanBlock;

/* Rows of a block that are still of interest to one probe. */
typedef struct Survivors
{
	size_t count;
	uint16_t rows[BLOCK_ROWS + GROUP_ROWS];
} Survivors;

static const uint8_t *
block_plane(const ScanBlock *block, Plane plane, uint32_t row)
{
	return plane_row(block->layout, block->span, plane, block->first + row);
}

static void
prefetch_row(const ScanBlock *block, Plane plane, uint32_t row)
{
	for (size_t at = 0; at < block->layout->width[plane]; at += CHUNK_BYTES)
		__builtin_prefetch(block_plane(block, plane, row) + at);
}

/* Then the low plane is prefetched whole, during the scan of the high one. */
static bool
reads_most_rows(const ScanBlock *block)
{
	return block->search->probes->count >= PROBE_GROUP / 4 && !block->layout->width[PLANE_SKETCH];
}

static Refined
refine(const ScanBlock *block, uint32_t probe, uint32_t row)
{
	const CodeLayout *layout = block->layout;
	const ProbeSet *set = block->search->probes;
	size_t padded = 2 * (size_t) layout->half;
	float scale =
		from_bfloat16(((const RowScale *) block_plane(block, finest_scales(layout), row))->scale);
	float values[padded];

	decode_planes(
		layout->half, block_plane(block, PLANE_HIGH, row), block_plane(block, PLANE_LOW, row),
		layout->width[PLANE_FINE] ? (const int8_t *) block_plane(block, PLANE_FINE, row) : NULL,
		values);
	return refined_row(layout, set->metric, &set->probes[probe], block->span, block->first + row,
	                   vector_square_distance(set->values + probe * padded, scale, values, padded));
}

static void
collect(const ScanBlock *block, uint32_t probe, const uint16_t *rows, size_t count)
{
	Refined refined[REFINE_BATCH];

	for (size_t i = 0; i < count; i++)
		refined[i] = refine(block, probe, rows[i]);
	collector_add(&block->search->collectors[probe], refined, count);
}

static void
survivor_dots(const ScanBlock *block, Plane plane, uint32_t probe, const Survivors *survivors,
              BlockDots *dots)
{
	const ProbeSet *set = block->search->probes;
	size_t code_bytes = 2 * (size_t) set->code_half;

	cpu_kernels->dots(&(DotTask){block_plane(block, plane, 0), block->layout->half, true,
	                             survivors->rows, survivors->count, set->codes + probe * code_bytes,
	                             code_bytes, 1, dots, NULL, NULL});
}

/* `high_dots` has an entry for each row of the block, or is NULL after a scan of the sketch. */
static void
follow_up(const ScanBlock *block, uint32_t probe, Survivors *survivors, const int32_t *high_dots)
{
	const ProbeSet *set = block->search->probes;
	const ProbeTerms *terms = &set->probes[probe].level[LEVEL_FULL];
	Collector *collector = &block->search->collectors[probe];
	BlockDots high, low;
	uint16_t rows[REFINE_BATCH];
	size_t waiting = 0;

	for (size_t i = 0; i < survivors->count; i++)
	{
		if (!reads_most_rows(block))
			prefetch_row(block, PLANE_LOW, survivors->rows[i]);
		__builtin_prefetch(block_plane(block, PLANE_FULL_SCALE, survivors->rows[i]));
	}
	for (size_t i = 0; i < GROUP_ROWS; i++)
		survivors->rows[survivors->count + i] = survivors->rows[0];
	if (!high_dots)
		survivor_dots(block, PLANE_HIGH, probe, survivors, &high);
	survivor_dots(block, PLANE_LOW, probe, survivors, &low);

	for (size_t i = 0; i < survivors->count; i++)
	{
		uint32_t row = survivors->rows[i];
		int32_t dot = 16 * (high_dots ? high_dots[row] : high[i]) + low[i] + terms->bias;
		RowTerms full =
			stored_row_terms(set->metric, block->span, PLANE_FULL_SCALE, block->first + row);

		float key = pruning_key(set->metric == METRIC_COSINE, terms, &full, (float) dot);

		if (!(key <= collector_threshold(collector)))
			continue;
		prefetch_row(block, PLANE_FINE, row);
		prefetch_row(block, PLANE_FINE_SCALE, row);
		rows[waiting++] = row;
		if (waiting == REFINE_BATCH)
		{
			collect(block, probe, rows, waiting);
			waiting = 0;
		}
	}
	if (waiting > 0)
		collect(block, probe, rows, waiting);
}

static void
scan_vectors(const ScanBlock *block)
{
	const ProbeSet *set = block->search->probes;
	bool sketched = block->layout->width[PLANE_SKETCH] > 0;
	Plane plane = sketched ? PLANE_SKETCH : PLANE_HIGH;
	Level level = sketched ? LEVEL_SKETCH : LEVEL_HIGH;
	_Alignas(CHUNK_BYTES) BlockDots dots[PROBE_GROUP];
	BlockTerms terms;
	Survivors survivors;
	DotTask task = {
		.plane = block_plane(block, plane, 0),
		.width = block->layout->width[plane],
		.nibbles = !sketched,
		.count = block->rows,
		.code_bytes = sketched ? block->layout->width[plane] : 2 * set->code_half,
		.dots = dots,
	};

	cpu_kernels->read_terms(
		set->metric,
		(const RowScale *) block_plane(block, sketched ? PLANE_SKETCH_SCALE : PLANE_HIGH_SCALE, 0),
		(const float *) block_plane(block, PLANE_NORM, 0), block->rows, &terms);
	for (uint32_t first = 0; first < set->count; first += PROBE_GROUP)
	{
		task.codes = (sketched ? set->sketches : set->codes) + first * task.code_bytes;
		task.chunks_fit = chunks_fit + first;
		task.probes = MIN(PROBE_GROUP, set->count - first);
		task.next_plane =
			reads_most_rows(block) && first == 0 ? block_plane(block, PLANE_LOW, 0) : task.plane;
		cpu_kernels->dots(&task);
		for (uint32_t p = 0; p < task.probes; p++)
		{
			survivors.count = cpu_kernels->select_rows(
				&terms, dots[p], block->rows, &set->probes[first + p].level[level],
				collector_threshold(&block->search->collectors[first + p]), survivors.rows);
			if (survivors.count > 0)
				follow_up(block, first + p, &survivors, sketched ? NULL : dots[p]);
		}
	}
}

static void
scan_hashes(const ScanBlock *block)
{
	const ProbeSet *set = block->search->probes;
	const uint64_t *hashes = (const uint64_t *) block_plane(block, PLANE_HASH, 0);
	uint16_t rows[BLOCK_ROWS];
	Refined refined[BLOCK_ROWS];

	for (uint32_t p = 0; p < set->count; p++)
	{
		Collector *collector = &block->search->collectors[p];
		uint64_t probe = set->probes[p].hash;
		float threshold = collector_threshold(collector);
		size_t count = cpu_kernels->select_hashes(hashes, block->rows, probe,
		                                          threshold < 0 ? -1 : MIN(threshold, 64), rows);

		for (size_t i = 0; i < count; i++)
			refined[i] = refined_hash(block->span, block->first + rows[i],
			                          __builtin_popcountll(hashes[rows[i]] ^ probe));
		if (count > 0)
			collector_add(collector, refined, count);
	}
}

static void
scan_tiles(void *context, size_t tile, size_t end)
{
	const ShardSearch *search = context;
	const CodeLayout *layout = &search->shard.layout;

	while (tile < end)
	{
		ScanBlock block = {search, layout, span_of_tile(&search->shard, tile), 0, 0};
		block.first = (tile - block.span->first_tile) * layout->tile_rows;
		block.rows =
			MIN(MIN(BLOCK_ROWS, block.span->rows - block.first), (end - tile) * layout->tile_rows);
		if (layout->shape.element == ELEMENT_HASH)
			scan_hashes(&block);
		else
			scan_vectors(&block);
		tile += block.rows / layout->tile_rows;
	}
}

/* A 16-bit sum takes two bytes of each word, from both halves. Nearly every real probe passes. */
static bool
chunk_sums_fit(const int8_t *codes, size_t code_half)
{
	for (size_t chunk = 0; chunk < code_half; chunk += CHUNK_BYTES)
	{
		int sums[2][2] = {0}; /* [which two bytes][sign] */
		for (size_t at = chunk; at < 2 * code_half; at += code_half)
			for (size_t i = 0; i < CHUNK_BYTES; i++)
				sums[i / 2 % 2][codes[at + i] < 0] += abs(codes[at + i]);
		if (15 * MAX(MAX(sums[0][0], sums[0][1]), MAX(sums[1][0], sums[1][1])) > INT16_MAX)
			return false;
	}
	return true;
}

void
cpu_scan(const ShardSearch *search)
{
	const CodeLayout *layout = &search->shard.layout;
	const ProbeSet *set = search->probes;
	size_t row_work = (layout->half + layout->width[PLANE_HASH]) * (size_t) set->count;
	size_t rows = round_up(PIECE_BYTES / row_work + 1, BLOCK_ROWS);

	for (size_t p = 0; set->count > 1 && p < set->count; p++)
		chunks_fit[p] = chunk_sums_fit(set->codes + p * 2 * set->code_half, set->code_half);
	parallel_for(search->shard.tiles, rows / layout->tile_rows, scan_tiles, (void *) search);
}
