#include "engine/cache/load.h"

#include <stdlib.h>

#include "engine/codec/codec.h"
#include "engine/cache/fit.h"
#include "engine/cache/placement.h"
#include "engine/base/pool.h"

#define ENCODE_PIECE_BYTES (64 << 10)

static Scratch records_scratch;

typedef struct Encoding
{
	const Gallery *gallery;
	const Put *put;
	uint8_t *records;
	bool *bounded;
} Encoding;

static void
encode_rows(void *context, size_t begin, size_t end)
{
	const Encoding *encoding = context;
	const Layout *layout = &encoding->gallery->store.layout;

	for (size_t row = begin; row < end; row++)
	{
		uint8_t *record = encoding->records + row * layout->record_bytes;
		const uint8_t *value = encoding->put->values + row * dims_bytes(layout->dims);

		encoding->bounded[row] = false;
		if (encoding->put->offsets[row] & ROW_UNBOUNDED)
			memset(record, 0, layout->record_bytes);
		else
			encoding->bounded[row] = encode_row(layout, &encoding->gallery->model, value, record);
	}
}

/* Zeroes those of the slots that no new row has taken, and frees the list. */
static Status
erase_unused(Gallery *gallery, SlotList *freed)
{
	size_t count = 0;
	for (size_t i = 0; i < freed->count; i++)
		if (!rowmap_holds(&gallery->map, freed->items[i]))
			freed->items[count++] = freed->items[i];
	gallery->changes += count;

	Status status =
		store_transfer(&gallery->store, &(Transfer){TO_DEVICE, freed->items, count, NULL});
	free(freed->items);
	return status;
}

static Status
store_rows(Gallery *gallery, const Put *put)
{
	size_t record_bytes = gallery->store.layout.record_bytes;
	uint8_t *records = scratch_take(&records_scratch,
	                                put->rows * (record_bytes + sizeof(uint32_t) + sizeof(bool)));
	uint32_t *slots = (uint32_t *) (records + put->rows * record_bytes);
	Encoding encoding = {gallery, put, records, (bool *) (slots + put->rows)};
	size_t row = 0;

	parallel_for(put->rows, ENCODE_PIECE_BYTES / record_bytes, encode_rows, &encoding);
	for (const BlockUpdate *update = put->updates; update < put->updates + put->blocks; update++)
		for (uint32_t i = 0; update->rows != KEEP_ROWS && i < update->rows; i++, row++)
		{
			slots[row] =
				rowmap_add(&gallery->map, update->block, put->offsets[row] & ~ROW_UNBOUNDED);
			if (!encoding.bounded[row])
				rowmap_mark_unbounded(&gallery->map, slots[row]);
		}
	gallery->changes += put->rows;
	return store_transfer(&gallery->store, &(Transfer){TO_DEVICE, slots, put->rows, records});
}

/* The gallery's final size, if the blocks still to come are as full as those so far. */
static size_t
expected_rows(const Gallery *gallery, size_t rows)
{
	double loaded = MAX(gallery->map.blocks_loaded, 1);
	return (size_t) ((double) rows * MAX(gallery->table_blocks / loaded, 1));
}

static Status
replace_blocks(Gallery *gallery, const Put *put)
{
	RowMap *map = &gallery->map;
	SlotList freed = {0};
	size_t blocks = gallery->table_blocks;

	for (size_t b = 0; b < put->blocks; b++)
		blocks = MAX(blocks, (size_t) put->updates[b].block + 1);
	if (!make_room_for_blocks(gallery, blocks))
		return STATUS_NO_MEMORY;
	for (const BlockUpdate *update = put->updates; update < put->updates + put->blocks; update++)
	{
		rowmap_set_state(map, update->block, update->state);
		if (update->rows != KEEP_ROWS)
			rowmap_clear_block(map, update->block, &freed);
	}

	size_t rows = map->row_count + put->rows, expected = expected_rows(gallery, rows);
	if (gallery->store.capacity == 0 && put->rows > 0)
		fit_first_rows(gallery, put->values, put->offsets, put->rows, expected);

	Status status =
		make_room_for_slots(gallery, rows, expected) ? store_rows(gallery, put) : STATUS_NO_MEMORY;
	freed.count = status == STATUS_SUCCESS ? freed.count : 0;
	Status erased = erase_unused(gallery, &freed);
	return status == STATUS_SUCCESS ? erased : status;
}

static Status
empty_on_failure(Gallery *gallery, Status status)
{
	if (status != STATUS_SUCCESS)
		gallery_empty(gallery);
	return status;
}

Status
load_put(Gallery *gallery, const Put *put)
{
	return empty_on_failure(gallery, replace_blocks(gallery, put));
}

Status
load_trim(Gallery *gallery, uint32_t blocks)
{
	RowMap *map = &gallery->map;
	SlotList freed = {0};

	for (; map->blocks_used > blocks; map->blocks_used--)
	{
		rowmap_set_state(map, map->blocks_used - 1, (BlockState){0});
		rowmap_clear_block(map, map->blocks_used - 1, &freed);
	}
	return empty_on_failure(gallery, erase_unused(gallery, &freed));
}

void
load_scrub(void)
{
	scratch_scrub(&records_scratch);
}
