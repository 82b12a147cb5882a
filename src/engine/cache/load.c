#include "engine/cache/load.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/cache/eviction.h"
#include "engine/cache/fit.h"
#include "engine/cache/placement.h"
#include "engine/codec/codec.h"

static Scratch slots_scratch;

static Status
give_up(Cache *cache, Status status)
{
	evict(cache, could_fit(cache, cache->expected_rows, cache->store.layout.tag_count));
	return devices_failed() ? STATUS_FAILED : status;
}

/* A load is taken to find the blocks still to come as full as those so far. */
static size_t
expected_rows(const Cache *cache, const Put *put)
{
	double blocks = (double) MAX(cache->map.blocks_loaded + put->blocks, 1);
	double rows = (double) (cache->map.row_count + put->rows);

	if (cache->stamp > 0)
		return cache->map.row_count;
	if (cache->predecessor)
		return MAX((size_t) rows, cache->predecessor->map.row_count);
	return (size_t) (rows * MAX(cache->table_blocks / blocks, 1));
}

Status
load_prepare(Cache *cache, const Put *put)
{
	size_t blocks = 0;

	for (size_t b = 0; b < put->blocks; b++)
		blocks = MAX(blocks, (size_t) put->updates[b].block + 1);
	cache->expected_rows = expected_rows(cache, put);
	if (!make_room_for_blocks(cache, blocks))
		return give_up(cache, STATUS_NO_MEMORY);
	if (cache->store.capacity == 0 && put->rows > 0)
	{
		cache->expected_rows = MAX(cache->expected_rows, put->rows);
		fit_first_rows(cache, put->values, put->offsets, put->rows);
	}
	return STATUS_SUCCESS;
}

static void
count_changes(Cache *cache, size_t rows)
{
	cache->review.changes += rows;
	cache->layering.changes += rows;
}

static Status
store_rows(Cache *cache, const Put *put)
{
	uint32_t *slots = scratch_take(&slots_scratch, put->rows * (sizeof(uint32_t) + sizeof(bool)));
	bool *unbounded = (bool *) (slots + put->rows);
	size_t row = 0;

	for (const BlockUpdate *update = put->updates; update < put->updates + put->blocks; update++)
		for (uint32_t i = 0; i < rows_of_update(update); i++, row++)
		{
			slots[row] = rowmap_add(&cache->map, update->block, put->offsets[row] & ~ROW_UNBOUNDED);
			unbounded[row] = put->offsets[row] & ROW_UNBOUNDED;
		}
	assert(row == put->rows);

	Status status =
		store_encode(&cache->store, &(NewRows){&cache->codebook, put->rows, slots, put->values,
	                                           put->tags, put->nulls, unbounded});
	for (row = 0; row < put->rows; row++)
		if (unbounded[row])
			rowmap_mark_unbounded(&cache->map, slots[row]);
	count_changes(cache, put->rows);
	cache->layering.blank_rows += put->rows;
	return status;
}

/* Zeroes those of the freed slots that no new row has taken. */
static Status
erase_unused(Cache *cache, SlotList *freed)
{
	size_t count = 0;

	for (size_t i = 0; i < freed->count; i++)
		if (!rowmap_holds(&cache->map, freed->items[i]))
			freed->items[count++] = freed->items[i];
	count_changes(cache, count);
	return store_transfer(&cache->store, &(Transfer){TO_DEVICE, freed->items, count, NULL});
}

Status
load_apply(Cache *cache, const Put *put)
{
	RowMap *map = &cache->map;
	SlotList freed = {0};

	assert(!awaits_codebook(cache) && put->tag_count == cache->store.layout.tag_count);
	for (const BlockUpdate *update = put->updates; update < put->updates + put->blocks; update++)
	{
		rowmap_set_state(map, update->block, update->state);
		cache->longest = fmaxf(cache->longest, update->state.longest);
		if (update->rows != KEEP_ROWS)
			rowmap_clear_block(map, update->block, &freed);
	}

	size_t rows = map->row_count + put->rows;

	cache->expected_rows = MAX(cache->expected_rows, rows);
	Status status = make_room_for_slots(cache, rows) ? store_rows(cache, put) : STATUS_NO_MEMORY;
	status = status ? status : erase_unused(cache, &freed);
	free(freed.items);
	rowmap_trim(map);
	return status ? give_up(cache, status) : status;
}

void
load_scrub(void)
{
	scratch_scrub(&slots_scratch);
}
