/* A cache's codes: a row of slots, cut into segments that each lie on one device. */
#ifndef FACEVEC_ENGINE_CACHE_STORE_H
#define FACEVEC_ENGINE_CACHE_STORE_H

#include "engine/cache/devices.h"

/* Planes that are allocated, and given up, together. */
typedef enum Tier
{
	TIER_REQUIRED,
	TIER_LAYERS,
	TIER_FINE,
	TIER_COUNT,
} Tier;

typedef struct Segment
{
	Device *device;
	Span span; /* `rows` is the capacity */
	void *memory[TIER_COUNT];
	size_t bytes[TIER_COUNT];
} Segment;

typedef struct Store
{
	CodeLayout layout;
	uint64_t
		coding; /* records of another coding cannot be decoded: the layout or codebook differs */
	Segment *segments;
	Span *spans; /* room for the shards that store_shards() makes */
	size_t segment_count;
	uint32_t capacity;
} Store;

typedef struct PlacedShard
{
	Device *device;
	Shard shard;
} PlacedShard;

/* Also marks the records made so far as void. The store has no planes that the layout lacks. */
extern void store_set_layout(Store *store, CodeLayout layout);

extern size_t tier_row_bytes(const CodeLayout *layout, Tier tier);

/* Adds `rows` empty slots, a multiple of the tile. False if they take more than `room` or the
 * device has. */
extern bool store_grow(Store *store, Device *device, uint32_t rows, size_t room);

/* What one device, or with NULL all, would hold of a tier under another layout. */
extern size_t store_tier_size(const Store *store, const Device *device, const CodeLayout *layout,
                              Tier tier);

/* Changes to a layout that has this tier too, with all its planes zero. False without memory. */
extern bool store_add_tier(Store *store, CodeLayout layout, Tier tier);

extern void store_drop_tier(Store *store, Tier tier);
extern void store_free(Store *store);

/* The same, but zeroing the host's memory is left to the background thread. */
extern void store_free_later(Store *store);

/* What the store holds of one tier, on one device or with NULL on all. */
extern size_t store_bytes(const Store *store, const Device *device, Tier tier);

/* How many of the slots below `end` the device holds. */
extern size_t store_slots_on(const Store *store, const Device *device, uint32_t end);

/*
 * Splits the tiles that cover the slots from `begin` up to `end` by device, GPUs first, and
 * returns how many shards that makes. They are valid until the next call.
 */
extern size_t store_shards(Store *store, uint32_t begin, uint32_t end,
                           PlacedShard shards[MAX_DEVICES]);

/* These reach every device that holds one of the slots. */
extern Status store_encode(Store *store, const NewRows *rows);
extern Status store_transfer(Store *store, const Transfer *transfer);

#endif
