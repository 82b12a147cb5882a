#include "engine/cache/load.h"

#include <stdlib.h>

#include "engine/codec/codec.h"
#include "engine/cache/fit.h"
#include "engine/cache/placement.h"

static Scratch records_scratch;

/* Zeroes those of the slots that no new row has taken, and frees the list. */
static Status
erase_unused(Cache *cache, SlotList *freed)
{
	size_t count = 0;
	for (size_t i = 0; i < freed->count; i++)
		if (!rowmap_holds(&cache->map, freed->items[i]))
			freed->items[count++] = freed->items[i];
	cache->changes += count;

	Status status =
		store_transfer(&cache->store, &(Transfer){TO_DEVICE, freed->items, count, NULL});
	free(freed->items);
	return status;
}

static Status
store_rows(Cache *cache, const Put *put)
{
	uint32_t *slots = scratch_take(&records_scratch, put->rows * (sizeof(uint32_t) + sizeof(bool)));
	bool *unbounded = (bool *) (slots + put->rows);
	size_t row = 0;

	for (const BlockUpdate *update = put->updates; update < put->updates + put->blocks; update++)
		for (uint32_t i = 0; update->rows != KEEP_ROWS && i < update->rows; i++, row++)
		{
			slots[row] = rowmap_add(&cache->map, update->block, put->offsets[row] & ~ROW_UNBOUNDED);
			unbounded[row] = put->offsets[row] & ROW_UNBOUNDED;
		}
	cache->changes += put->rows;

	Status status = store_encode(&cache->store, &(NewRows){&cache->codebook, put->rows, slots,
	                                                       put->values, NULL, NULL, unbounded});
	for (row = 0; row < put->rows; row++)
		if (unbounded[row])
			rowmap_mark_unbounded(&cache->map, slots[row]);
	return status;
}

/* The cache's final size, if the blocks still to come are as full as those so far. */
static size_t
expected_rows(const Cache *cache, size_t rows)
{
	double loaded = MAX(cache->map.blocks_loaded, 1);
	return (size_t) ((double) rows * MAX(cache->table_blocks / loaded, 1));
}

static Status
replace_blocks(Cache *cache, const Put *put)
{
	RowMap *map = &cache->map;
	SlotList freed = {0};
	size_t blocks = cache->table_blocks;

	for (size_t b = 0; b < put->blocks; b++)
		blocks = MAX(blocks, (size_t) put->updates[b].block + 1);
	if (!make_room_for_blocks(cache, blocks))
		return STATUS_NO_MEMORY;
	for (const BlockUpdate *update = put->updates; update < put->updates + put->blocks; update++)
	{
		rowmap_set_state(map, update->block, update->state);
		if (update->rows != KEEP_ROWS)
			rowmap_clear_block(map, update->block, &freed);
	}

	size_t rows = map->row_count + put->rows, expected = expected_rows(cache, rows);
	if (cache->store.capacity == 0 && put->rows > 0)
		fit_first_rows(cache, put->values, put->offsets, put->rows, expected);

	Status status =
		make_room_for_slots(cache, rows, expected) ? store_rows(cache, put) : STATUS_NO_MEMORY;
	freed.count = status == STATUS_SUCCESS ? freed.count : 0;
	Status erased = erase_unused(cache, &freed);
	return status == STATUS_SUCCESS ? erased : status;
}

static Status
empty_on_failure(Cache *cache, Status status)
{
	if (status != STATUS_SUCCESS)
		cache_empty(cache);
	return status;
}

Status
load_put(Cache *cache, const Put *put)
{
	return empty_on_failure(cache, replace_blocks(cache, put));
}

Status
load_trim(Cache *cache, uint32_t blocks)
{
	RowMap *map = &cache->map;
	SlotList freed = {0};

	for (; map->blocks_used > blocks; map->blocks_used--)
	{
		rowmap_set_state(map, map->blocks_used - 1, (BlockState){0});
		rowmap_clear_block(map, map->blocks_used - 1, &freed);
	}
	return empty_on_failure(cache, erase_unused(cache, &freed));
}

void
load_scrub(void)
{
	scratch_scrub(&records_scratch);
}
