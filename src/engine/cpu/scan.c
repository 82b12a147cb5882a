/*
 * Each block of rows goes through three stages, and each stage sees only what the one before
 * could not rule out: the first plane (the sketch, or else the high nibbles), all 8 bits, and the
 * best that the row has. Data that prunes badly thus costs about one scan of 8 bits.
 *
 * A filter runs before the first stage. If it chooses few of a block's rows, only their codes are
 * read. Otherwise the block is scanned whole, and the other rows count as empty slots.
 */
#include "engine/cpu/scan.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/codec/codec.h"
#include "engine/cpu/choose.h"
#include "engine/cpu/kernels.h"
#include "engine/base/pool.h"
#include "engine/codec/vector.h"

/* Probes whose codes and dots stay in the cache together. */
#define PROBE_GROUP 64

/* A thread takes about this many bytes of the first plane at a time, for one probe. */
#define PIECE_BYTES (512 << 10)

/*
 * Blocks are this small while thresholds are loose, in a shard too small to share out others, and
 * for so many probes that their dots would outgrow the cache.
 */
#define SMALL_BLOCK_ROWS 512
#define SMALL_SHARD_ROWS (16 * BLOCK_ROWS)
#define MOST_PROBES_FOR_LARGE_BLOCKS 32

/* Rows that are decoded together: their reads overlap, and they take the collector's lock once. */
#define REFINE_BATCH 16

/* What a row costs when it is picked out, in rows of a whole block; for one probe and for more. */
#define PICKING_COST 2
#define PICKING_COST_FOR_MANY 6

/* For each probe of the search under way: see DotTask. */
static bool chunks_fit[MAX_PASS_PROBES];

typedef struct ScanBlock
{
	const ShardSearch *search;
	const CodeLayout *layout;
	const Span *span;
	uint32_t first; /* in the span */
	uint32_t rows;
	const uint8_t *chosen; /* 1 or 0 for each row; NULL if all are */
} ScanBlock;

/* Rows of a block that are still of interest to one probe. */
typedef struct Survivors
{
	size_t count;
	uint16_t *rows; /* with room for LIST_ROOM(count) */
} Survivors;

#define LIST_ROOM(rows) ((rows) + GROUP_ROWS)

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

/*
 * Many probes between them need the low plane of most rows. It is then prefetched whole, during
 * the scan of the high one.
 */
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

/* For the sketch or a plane of nibbles, and one probe. */
static DotTask
dot_task(const ScanBlock *block, Plane plane, uint32_t probe, int32_t *dots)
{
	const ProbeSet *set = block->search->probes;
	bool nibbles = plane != PLANE_SKETCH;
	size_t width = block->layout->width[plane], code_bytes = nibbles ? 2 * set->code_half : width;

	return (DotTask){
		.plane = block_plane(block, plane, 0),
		.width = width,
		.nibbles = nibbles,
		.count = block->rows,
		.codes = (nibbles ? set->codes : set->sketches) + probe * code_bytes,
		.code_bytes = code_bytes,
		.probes = 1,
		.dots = dots,
	};
}

static void
survivor_dots(const ScanBlock *block, Plane plane, uint32_t probe, Survivors *survivors,
              int32_t *dots)
{
	DotTask task = dot_task(block, plane, probe, dots);

	assert(survivors->count > 0);
	for (size_t i = 0; i < GROUP_ROWS; i++)
		survivors->rows[survivors->count + i] = survivors->rows[0];
	task.rows = survivors->rows;
	task.count = survivors->count;
	cpu_kernels->dots(&task);
}

/* `high_dots` has an entry for each row of the block, or is NULL if they are not known. */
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
		__builtin_prefetch(block_plane(block, PLANE_FULL_SCALE, survivors->rows[i]));
	if (!high_dots)
		survivor_dots(block, PLANE_HIGH, probe, survivors, high);
	survivor_dots(block, PLANE_LOW, probe, survivors, low);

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

typedef struct FirstPlane
{
	Plane codes;
	Plane scales;
	Level level;
} FirstPlane;

static FirstPlane
first_plane(const CodeLayout *layout)
{
	return layout->width[PLANE_SKETCH]
	           ? (FirstPlane){PLANE_SKETCH, PLANE_SKETCH_SCALE, LEVEL_SKETCH}
	           : (FirstPlane){PLANE_HIGH, PLANE_HIGH_SCALE, LEVEL_HIGH};
}

/* Sets `survivors` to the positions in `terms` that the first plane leaves for the probe. */
static void
prune(const ScanBlock *block, uint32_t probe, const BlockTerms *terms, const int32_t *dots,
      size_t count, Survivors *survivors)
{
	const ShardSearch *search = block->search;

	survivors->count = cpu_kernels->select_rows(
		terms, dots, count, &search->probes->probes[probe].level[first_plane(block->layout).level],
		collector_threshold(&search->collectors[probe]), survivors->rows);
}

/* Gives the rows that are not chosen the terms of an empty slot, which pass no test. */
VECTORIZED_TO_512 static void
hide_rows(BlockTerms *restrict terms, const uint8_t *restrict chosen, size_t count)
{
	for (size_t i = 0; i < count; i++)
	{
		terms->base[i] = chosen[i] ? terms->base[i] : NAN;
		terms->weight[i] = chosen[i] ? terms->weight[i] : NAN;
	}
}

/* Starts to fetch what follow_up() begins with. It fetches the rest of a long list as it goes. */
static void
prefetch_survivors(const ScanBlock *block, const Survivors *survivors)
{
	for (size_t i = 0; i < MIN(survivors->count, GROUP_ROWS); i++)
	{
		if (block->layout->width[PLANE_SKETCH])
			prefetch_row(block, PLANE_HIGH, survivors->rows[i]);
		if (!reads_most_rows(block))
			prefetch_row(block, PLANE_LOW, survivors->rows[i]);
		__builtin_prefetch(block_plane(block, PLANE_FULL_SCALE, survivors->rows[i]));
	}
}

/*
 * Takes the first of `count` probes on from their dots, and returns how many. All are pruned before
 * any is followed up, so that their rows are fetched together.
 */
static uint32_t
finish_probes(const ScanBlock *block, const BlockTerms *terms, uint32_t first, uint32_t count,
              const int32_t *dots)
{
	size_t stride = DOTS_STRIDE(block->rows);
	uint16_t rows[2 * LIST_ROOM(BLOCK_ROWS)];
	Survivors lists[PROBE_GROUP];
	uint32_t taken = 0;

	for (size_t used = 0; taken < count && used <= LIST_ROOM(BLOCK_ROWS); taken++)
	{
		lists[taken].rows = rows + used;
		prune(block, first + taken, terms, dots + taken * stride, block->rows, &lists[taken]);
		prefetch_survivors(block, &lists[taken]);
		used += LIST_ROOM(lists[taken].count);
	}
	for (uint32_t p = 0; p < taken; p++)
		if (lists[p].count > 0)
			follow_up(block, first + p, &lists[p],
			          block->layout->width[PLANE_SKETCH] ? NULL : dots + p * stride);
	return taken;
}

static void
scan_vectors(const ScanBlock *block)
{
	const ProbeSet *set = block->search->probes;
	FirstPlane plane = first_plane(block->layout);
	size_t stride = DOTS_STRIDE(block->rows);
	_Alignas(CHUNK_BYTES) int32_t dots[round_up(MIN(set->count, PROBE_GROUP), 4) * stride];
	BlockTerms terms;

	cpu_kernels->read_terms(set->metric, (const RowScale *) block_plane(block, plane.scales, 0),
	                        (const float *) block_plane(block, PLANE_NORM, 0), block->rows, &terms);
	if (block->chosen)
		hide_rows(&terms, block->chosen, block->rows);
	for (uint32_t first = 0; first < set->count; first += PROBE_GROUP)
	{
		DotTask task = dot_task(block, plane.codes, first, dots);

		task.chunks_fit = chunks_fit + first;
		task.probes = MIN(PROBE_GROUP, set->count - first);
		task.next_plane =
			reads_most_rows(block) && first == 0 ? block_plane(block, PLANE_LOW, 0) : task.plane;
		cpu_kernels->dots(&task);
		for (uint32_t p = 0; p < task.probes;)
			p += finish_probes(block, &terms, first + p, task.probes - p, dots + p * stride);
	}
}

/* The chosen rows are packed together, and filled up to whole words with empty slots. */
static void
scan_picked_vectors(const ScanBlock *block)
{
	const ProbeSet *set = block->search->probes;
	FirstPlane plane = first_plane(block->layout);
	RowScale scales[BLOCK_ROWS];
	float norms[BLOCK_ROWS];
	BlockDots dots;
	BlockTerms terms;
	uint16_t picked_rows[LIST_ROOM(BLOCK_ROWS)], left_rows[LIST_ROOM(BLOCK_ROWS)];
	Survivors picked = {0, picked_rows}, survivors = {0, left_rows};

	for (uint32_t first = 0; first < block->rows; first += WORD_ROWS)
		for (uint32_t word = chosen_word(block->chosen + first); word; word &= word - 1)
		{
			uint32_t row = first + __builtin_ctz(word);

			scales[picked.count] = ((const RowScale *) block_plane(block, plane.scales, 0))[row];
			if (set->metric != METRIC_COSINE)
				norms[picked.count] = ((const float *) block_plane(block, PLANE_NORM, 0))[row];
			picked.rows[picked.count++] = row;
		}

	size_t padded = round_up(picked.count, WORD_ROWS);

	for (size_t i = picked.count; i < padded; i++)
	{
		scales[i] = (RowScale){0};
		norms[i] = 0;
		dots[i] = 0;
	}
	cpu_kernels->read_terms(set->metric, scales, norms, padded, &terms);
	for (uint32_t probe = 0; probe < set->count; probe++)
	{
		survivor_dots(block, plane.codes, probe, &picked, dots);
		prune(block, probe, &terms, dots, padded, &survivors);
		for (size_t i = 0; i < survivors.count; i++)
			survivors.rows[i] = picked.rows[survivors.rows[i]];
		if (survivors.count > 0)
			follow_up(block, probe, &survivors, NULL);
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
		size_t near = cpu_kernels->select_hashes(hashes, block->rows, probe,
		                                         threshold < 0 ? -1 : MIN(threshold, 64), rows);
		size_t count = 0;

		for (size_t i = 0; i < near; i++)
			if (!block->chosen || block->chosen[rows[i]])
				refined[count++] = refined_hash(block->span, block->first + rows[i],
				                                __builtin_popcountll(hashes[rows[i]] ^ probe));
		if (count > 0)
			collector_add(collector, refined, count);
	}
}

/* Returns the number of chosen slots. */
static uint32_t
scan_block(ScanBlock block)
{
	const ShardSearch *search = block.search;
	uint32_t picking_cost = search->probes->count > 1 ? PICKING_COST_FOR_MANY : PICKING_COST;
	uint32_t count = block.rows;
	uint8_t chosen[BLOCK_ROWS];

	if (search->filter->step_count > 0)
	{
		uint32_t *words = search->chosen->words;

		count = choose_rows(search->filter, block.span, block.first, block.rows, chosen);
		for (uint32_t row = 0; words && row < block.rows; row += WORD_ROWS)
			words[(block.span->first_slot + block.first + row) / WORD_ROWS] =
				chosen_word(chosen + row);
	}
	block.chosen = count < block.rows ? chosen : NULL;
	if (count == 0)
		return 0;
	if (block.layout->shape.element == ELEMENT_HASH)
		scan_hashes(&block);
	else if (count * picking_cost < block.rows)
		scan_picked_vectors(&block);
	else
		scan_vectors(&block);
	return count;
}

static bool
may_stop(const ShardSearch *search)
{
	if (!search->is_cut)
		return false;
	for (uint32_t p = 0; p < search->probes->count; p++)
		if (!(collector_threshold(&search->collectors[p]) < search->probes->probes[p].limit))
			return false;
	__atomic_store_n(search->is_cut, true, __ATOMIC_RELAXED);
	return true;
}

static size_t
block_rows_after(const ShardSearch *search, size_t tiles)
{
	return tiles * search->shard.layout.tile_rows < SMALL_SHARD_ROWS ||
	               search->probes->count > MOST_PROBES_FOR_LARGE_BLOCKS
	           ? SMALL_BLOCK_ROWS
	           : BLOCK_ROWS;
}

static void
scan_tiles(void *context, size_t tile, size_t end)
{
	const ShardSearch *search = context;
	const CodeLayout *layout = &search->shard.layout;
	uint64_t chosen = 0;

	while (tile < end && !may_stop(search))
	{
		ScanBlock block = {search, layout, span_of_tile(&search->shard, tile), 0, 0, NULL};
		block.first = (tile - block.span->first_tile) * layout->tile_rows;
		block.rows = MIN(block_rows_after(search, tile),
		                 MIN(block.span->rows - block.first, (end - tile) * layout->tile_rows));
		assert(block.rows > 0 && block.rows % layout->tile_rows == 0);
		chosen += scan_block(block);
		tile += block.rows / layout->tile_rows;
	}
	if (search->filter->step_count > 0)
		__atomic_fetch_add(&search->chosen->count, chosen, __ATOMIC_RELAXED);
}

/*
 * Whether AVX2 may sum a whole chunk of nibbles in 16 bits with this probe; nearly every real one
 * passes. Each such sum takes two bytes of every word of the chunk, from both halves of the code.
 */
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
	size_t rows =
		round_up(PIECE_BYTES / row_work + 1, block_rows_after(search, search->shard.tiles));

	for (size_t p = 0; set->count > 1 && p < set->count; p++)
		chunks_fit[p] = chunk_sums_fit(set->codes + p * 2 * set->code_half, set->code_half);
	parallel_for(search->shard.tiles, rows / layout->tile_rows, scan_tiles, (void *) search);
}
