/*
 * Shares out a shard in blocks of rows. A filter runs first. If it chooses few of a block's rows,
 * only their codes are read. Otherwise the block is scanned whole, and the other rows count as
 * empty slots.
 */
#include "engine/cpu/scan.h"

#include <assert.h>

#include "engine/base/pool.h"
#include "engine/cpu/choose.h"
#include "engine/cpu/depth.h"

/* A thread takes about this many bytes of the first plane at a time, for one probe. */
#define PIECE_BYTES (512 << 10)

/*
 * Blocks are this small while thresholds are loose, in a shard too small to share out others, and
 * for so many probes that their dots would outgrow the cache.
 */
#define SMALL_BLOCK_ROWS 512
#define SMALL_SHARD_ROWS (16 * BLOCK_ROWS)
#define MOST_PROBES_FOR_LARGE_BLOCKS 32

/* What a row costs when it is picked out, in rows of a whole block; for one probe and for more. */
#define PICKING_COST 2
#define PICKING_COST_FOR_MANY 6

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
	{
		scan_hashes(&block);
		return count;
	}
	block.depth = depth_for(&block, count);
	depth_note(&block, count,
	           count * picking_cost < block.rows ? scan_picked_vectors(&block)
	                                             : scan_vectors(&block));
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
		ScanBlock block = {search, layout, span_of_tile(&search->shard, tile), 0, 0, NULL, 0};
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

void
cpu_scan(const ShardSearch *search)
{
	const CodeLayout *layout = &search->shard.layout;
	const ProbeSet *set = search->probes;
	size_t row_work = (layout->half + layout->width[PLANE_HASH]) * (size_t) set->count;
	size_t rows =
		round_up(PIECE_BYTES / row_work + 1, block_rows_after(search, search->shard.tiles));

	stages_begin(search);
	depth_begin();
	parallel_for(search->shard.tiles, rows / layout->tile_rows, scan_tiles, (void *) search);
	stages_end();
}
