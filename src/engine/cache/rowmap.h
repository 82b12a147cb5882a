/* Which slots hold the rows of each heap block, and which row each slot holds. */
#ifndef FACEVEC_ENGINE_CACHE_ROWMAP_H
#define FACEVEC_ENGINE_CACHE_ROWMAP_H

#include <stdbool.h>
#include <stddef.h>

#include "common/engine_protocol.h"

typedef struct SlotList
{
	uint32_t *items;
	size_t count;
	size_t capacity;
} SlotList;

/* Start it as all zero. Links hold a slot plus one, so that 0 ends a chain. */
typedef struct RowMap
{
	BlockState *states;
	uint32_t *chains; /* for each block, a link to its first slot */
	size_t block_capacity;
	uint32_t blocks_used; /* blocks from here on are empty and have no state */
	uint32_t blocks_loaded;
	uint64_t (*odd_bits)[ODDITY_COUNT]; /* a bit for each block, so that few are quick to list */
	uint32_t odd_blocks[ODDITY_COUNT];

	RowId *rows;
	uint32_t *links;
	RowId *highest; /* for each run of slots, at least the highest row in it */
	size_t slot_capacity;
	uint32_t slots_used; /* slots from here on never held a row */
	uint32_t free_chain;
	uint32_t row_count;

	SlotList unbounded;
	bool unbounded_outdated;
} RowMap;

extern size_t rowmap_bytes(size_t blocks, size_t slots);
extern void rowmap_resize(RowMap *map, size_t blocks, size_t slots);
extern void rowmap_free(RowMap *map);

extern void rowmap_set_state(RowMap *map, uint32_t block, BlockState state);

/* Any blocks may be asked for. */
extern void rowmap_read_states(const RowMap *map, uint32_t first, uint32_t count,
                               BlockState *states);

/* Lists at most ODD_BLOCKS_PER_REPLY, and returns how many. */
extern size_t rowmap_odd_blocks(const RowMap *map, uint32_t oddities, uint32_t first,
                                uint32_t *blocks);

/* Lowers blocks_used past the blocks that a shortened table has lost. */
extern void rowmap_trim(RowMap *map);

/* Frees the block's slots and appends them to `freed`. */
extern void rowmap_clear_block(RowMap *map, uint32_t block, SlotList *freed);

/* There must be a free slot. */
extern uint32_t rowmap_add(RowMap *map, uint32_t block, uint16_t offset);
extern void rowmap_mark_unbounded(RowMap *map, uint32_t slot);

/* Whether the slot has got a row since this was last asked of it. */
extern bool rowmap_take_new(RowMap *map, uint32_t slot);

extern bool rowmap_holds(const RowMap *map, uint32_t slot);
extern RowId rowmap_row(const RowMap *map, uint32_t slot);

/* Appends the block's slots to `slots`. */
extern void rowmap_block_slots(const RowMap *map, uint32_t block, SlotList *slots);
extern const SlotList *rowmap_unbounded(RowMap *map);

/* No slot below the result holds `row` or a higher one. */
extern uint32_t rowmap_first_slot_from(const RowMap *map, RowId row);

#endif
