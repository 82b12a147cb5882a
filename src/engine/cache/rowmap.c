#include "engine/cache/rowmap.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/service/memory.h"

/* A join skips slots in runs of so many, which keeps the list of runs short to walk. */
#define RUN_SLOTS 1024

#define WORD_BITS 64

/* Flags above a RowId's 48 bits. */
#define HELD ((RowId) 1 << 63)
#define UNBOUNDED ((RowId) 1 << 62)
#define NEW ((RowId) 1 << 61)

static void
slot_list_append(SlotList *list, uint32_t slot)
{
	list->items = reserve(list->items, &list->capacity, list->count + 1, sizeof(uint32_t));
	list->items[list->count++] = slot;
}

static size_t
runs_of(size_t slots)
{
	return (slots + RUN_SLOTS - 1) / RUN_SLOTS;
}

static void *
extend_with_zeros(void *items, size_t count, size_t new_count, size_t size)
{
	if (!items)
		return allocate_zeroed(new_count, size);

	char *grown = reallocate(items, new_count, size);
	memset(grown + count * size, 0, (new_count - count) * size);
	return grown;
}

size_t
rowmap_bytes(size_t blocks, size_t slots)
{
	return blocks * (sizeof(BlockState) + sizeof(uint32_t)) +
	       slots * (sizeof(RowId) + sizeof(uint32_t));
}

void
rowmap_resize(RowMap *map, size_t blocks, size_t slots)
{
	if (blocks > map->block_capacity)
	{
		map->states =
			extend_with_zeros(map->states, map->block_capacity, blocks, sizeof(BlockState));
		map->chains = extend_with_zeros(map->chains, map->block_capacity, blocks, sizeof(uint32_t));
		map->odd_bits = extend_with_zeros(map->odd_bits, howmany(map->block_capacity, WORD_BITS),
		                                  howmany(blocks, WORD_BITS), sizeof *map->odd_bits);
		map->block_capacity = blocks;
	}
	if (slots > map->slot_capacity)
	{
		map->rows = reallocate(map->rows, slots, sizeof(RowId));
		map->links = reallocate(map->links, slots, sizeof(uint32_t));
		map->highest = extend_with_zeros(map->highest, runs_of(map->slot_capacity), runs_of(slots),
		                                 sizeof(RowId));
		map->slot_capacity = slots;
	}
}

void
rowmap_free(RowMap *map)
{
	free_zeroed(map->states, map->block_capacity * sizeof(BlockState));
	free(map->chains);
	free(map->odd_bits);
	free(map->rows);
	free(map->links);
	free(map->highest);
	free(map->unbounded.items);
	*map = (RowMap){0};
}

void
rowmap_set_state(RowMap *map, uint32_t block, BlockState state)
{
	assert(block < map->block_capacity);
	map->blocks_loaded -= map->states[block].lsn || map->states[block].hash;
	map->blocks_loaded += state.lsn || state.hash;
	for (int kind = 0; kind < ODDITY_COUNT; kind++)
		if ((map->states[block].oddities ^ state.oddities) >> kind & 1)
		{
			map->odd_bits[block / WORD_BITS][kind] ^= (uint64_t) 1 << block % WORD_BITS;
			map->odd_blocks[kind] += state.oddities >> kind & 1 ? 1 : -1;
		}
	map->states[block] = state;
	map->blocks_used = MAX(map->blocks_used, block + 1);
}

void
rowmap_read_states(const RowMap *map, uint32_t first, uint32_t count, BlockState *states)
{
	for (size_t i = 0; i < count; i++)
		states[i] = first + i < map->blocks_used ? map->states[first + i] : (BlockState){0};
}

size_t
rowmap_odd_blocks(const RowMap *map, uint32_t oddities, uint32_t first, uint32_t *blocks)
{
	size_t count = 0;

	for (size_t word = first / WORD_BITS;
	     word * WORD_BITS < map->blocks_used && count < ODD_BLOCKS_PER_REPLY; word++)
	{
		uint64_t bits = 0;

		for (int kind = 0; kind < ODDITY_COUNT; kind++)
			bits |= oddities >> kind & 1 ? map->odd_bits[word][kind] : 0;
		if (word == first / WORD_BITS)
			bits &= UINT64_MAX << first % WORD_BITS;
		for (; bits && count < ODD_BLOCKS_PER_REPLY; bits &= bits - 1)
			blocks[count++] = word * WORD_BITS + __builtin_ctzll(bits);
	}
	return count;
}

void
rowmap_trim(RowMap *map)
{
	for (; map->blocks_used > 0; map->blocks_used--)
	{
		const BlockState *last = &map->states[map->blocks_used - 1];

		if (map->chains[map->blocks_used - 1] || last->lsn || last->hash || last->oddities)
			return;
	}
}

void
rowmap_block_slots(const RowMap *map, uint32_t block, SlotList *slots)
{
	for (uint32_t link = map->chains[block]; link; link = map->links[link - 1])
		slot_list_append(slots, link - 1);
}

void
rowmap_clear_block(RowMap *map, uint32_t block, SlotList *freed)
{
	size_t first = freed->count;

	rowmap_block_slots(map, block, freed);
	map->chains[block] = 0;
	for (size_t i = first; i < freed->count; i++)
	{
		uint32_t slot = freed->items[i];
		assert(rowmap_holds(map, slot) && row_block(rowmap_row(map, slot)) == block);
		map->unbounded_outdated |= (map->rows[slot] & UNBOUNDED) != 0;
		map->rows[slot] = 0;
		map->links[slot] = map->free_chain;
		map->free_chain = slot + 1;
		map->row_count--;
	}
}

uint32_t
rowmap_add(RowMap *map, uint32_t block, uint16_t offset)
{
	uint32_t slot = map->free_chain ? map->free_chain - 1 : map->slots_used++;
	RowId row = row_id(block, offset);

	assert(slot < map->slot_capacity && block < map->blocks_used);
	if (map->free_chain)
		map->free_chain = map->links[slot];
	map->rows[slot] = row | HELD | NEW;
	map->links[slot] = map->chains[block];
	map->chains[block] = slot + 1;
	map->highest[slot / RUN_SLOTS] = MAX(map->highest[slot / RUN_SLOTS], row);
	map->row_count++;
	return slot;
}

void
rowmap_mark_unbounded(RowMap *map, uint32_t slot)
{
	map->rows[slot] |= UNBOUNDED;
	map->unbounded_outdated = true;
}

bool
rowmap_take_new(RowMap *map, uint32_t slot)
{
	if (!(map->rows[slot] & NEW))
		return false;
	map->rows[slot] &= ~NEW;
	return true;
}

bool
rowmap_holds(const RowMap *map, uint32_t slot)
{
	return slot < map->slots_used && map->rows[slot] & HELD;
}

RowId
rowmap_row(const RowMap *map, uint32_t slot)
{
	assert(slot < map->slots_used);
	return map->rows[slot] & ~(HELD | UNBOUNDED | NEW);
}

const SlotList *
rowmap_unbounded(RowMap *map)
{
	if (map->unbounded_outdated)
	{
		map->unbounded.count = 0;
		for (uint32_t slot = 0; slot < map->slots_used; slot++)
			if (map->rows[slot] & UNBOUNDED)
				slot_list_append(&map->unbounded, slot);
		map->unbounded_outdated = false;
	}
	return &map->unbounded;
}

uint32_t
rowmap_first_slot_from(const RowMap *map, RowId row)
{
	uint32_t slot = 0;
	while (slot < map->slots_used && map->highest[slot / RUN_SLOTS] < row)
		slot += RUN_SLOTS;
	return MIN(slot, map->slots_used);
}
