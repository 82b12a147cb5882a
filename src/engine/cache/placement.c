#include "engine/cache/placement.h"

#include <assert.h>

#include "engine/cache/eviction.h"
#include "engine/codec/codec.h"

/* Smaller segments would be mostly padding and page tables; larger ones are scarce on a GPU. */
#define SMALLEST_SEGMENT ((size_t) 128 << 10)
#define LARGEST_SEGMENT ((size_t) 2 << 30)

/* An estimate is trusted up to this much, and beyond it up to the cache's present size. */
#define TRUSTED_SEGMENT ((size_t) 64 << 20)

/* Growth by this part keeps unused slots within 12 bytes a row at 256 dimensions. */
#define GROWTH_DIVISOR 32

/* Each GPU gets about so many segments of a cache, so that their shares come out even. */
#define SEGMENTS_PER_GPU 8

/* Slots are 32-bit numbers, and the kernels round them up to tiles. */
#define MOST_SLOTS ((size_t) 1 << 31)

/*
 * Loads leave this part of the host's limit free, for working memory and for loaded caches to grow
 * by as much. The largest pass needs a gigabyte.
 */
#define RESERVE_DIVISOR 8
#define LARGEST_RESERVE ((size_t) 1 << 30)

static size_t
room_below(const Device *device, size_t reserve)
{
	size_t limit = device->info.limit_bytes - reserve;
	return limit - MIN(device->info.used_bytes, limit);
}

size_t
room_for_loads(const Device *device)
{
	size_t reserve = MIN(device->info.limit_bytes / RESERVE_DIVISOR, LARGEST_RESERVE);
	return room_below(device, device->info.is_gpu ? 0 : reserve);
}

/* Were the reserve open to all, filling the memory would cost another cache its next insert. */
static size_t
room_for(const Cache *cache, const Device *device)
{
	bool modest = cache->stamp > 0 &&
	              cache->expected_rows <= cache->loaded_rows + cache->loaded_rows / RESERVE_DIVISOR;

	return modest ? room_below(device, 0) : room_for_loads(device);
}

static size_t
obtainable_bytes(const Cache *cache, const Device *device, bool from_others)
{
	size_t gained =
		cache_bytes_on(cache, device) + (from_others ? reclaimable_bytes(cache, device) : 0);
	Device without = *device;

	without.info.used_bytes -= gained;
	return room_for(cache, &without);
}

static bool
fits(const Cache *cache, size_t rows, uint32_t tag_count, bool from_others)
{
	DeviceList devices = devices_for(cache->key.placement);
	CodeLayout layout = layout_with_tags(layout_for(cache->key.shape, false), tag_count);
	size_t host_bytes = sizeof *cache + rowmap_bytes(cache->table_blocks, rows);
	size_t host_room = obtainable_bytes(cache, cpu_device(), from_others), room = 0;

	if (host_bytes > host_room)
		return false;
	for (size_t d = 0; d < devices.count; d++)
		room += d < devices.gpus ? obtainable_bytes(cache, &devices.items[d], from_others)
		                         : host_room - host_bytes;
	return rows * tier_row_bytes(&layout, TIER_REQUIRED) <= room;
}

/* The first test spares a walk over all caches, which adds up for thousands of partitions. */
bool
could_fit(const Cache *cache, size_t rows, uint32_t tag_count)
{
	return fits(cache, rows, tag_count, false) || fits(cache, rows, tag_count, true);
}

/* Maps are on the host, so they count against the CPU's limit wherever the codes are. */
static void
grow_map(Cache *cache, size_t blocks, size_t slots)
{
	RowMap *map = &cache->map;

	rowmap_resize(map, map->block_capacity + blocks, map->slot_capacity + slots);
	cache_recount(cache);
}

bool
make_room_for_blocks(Cache *cache, size_t blocks)
{
	Device *cpu = cpu_device();
	size_t capacity = cache->map.block_capacity;

	if (blocks <= capacity)
		return true;

	cache->table_blocks = MAX(cache->table_blocks, blocks);

	bool hopeful = could_fit(cache, cache->expected_rows, cache->store.layout.tag_count);
	size_t more =
		MAX((hopeful ? cache->table_blocks : blocks) - capacity, capacity / GROWTH_DIVISOR);

	while (room_for(cache, cpu) < rowmap_bytes(more, 0))
		if (!reclaim(cache, cpu, hopeful))
			return false;
	grow_map(cache, more, 0);
	return true;
}

/* Returns the device that lacks the room, or NULL. */
static Device *
try_segment(Cache *cache, Device *device, size_t rows)
{
	Device *cpu = cpu_device();
	size_t map_bytes = rowmap_bytes(0, rows), host_room = room_for(cache, cpu);

	if (map_bytes > host_room)
		return cpu;
	if (!store_grow(&cache->store, device, rows,
	                device == cpu ? host_room - map_bytes : room_for(cache, device)))
		return device;
	grow_map(cache, 0, rows);
	assert(cache->map.slot_capacity == cache->store.capacity);
	return NULL;
}

static size_t
rows_in(const CodeLayout *layout, size_t bytes)
{
	return round_up(bytes / tier_row_bytes(layout, TIER_REQUIRED), layout->tile_rows);
}

/* Adds a segment of `rows`, or a smaller one if that is what fits. */
static bool
add_segment(Cache *cache, Device *device, size_t rows, bool from_others)
{
	Store *store = &cache->store;
	size_t fewest = MIN(rows, rows_in(&store->layout, SMALLEST_SEGMENT));
	Device *lacking;
	size_t leaving = cache->predecessor ? cache_bytes_on(cache->predecessor, device) : 0;

	/* Fine planes double a cache's size, so they are kept only up to half of the limit. */
	if (device->info.used_bytes - leaving + rows * store->layout.record_bytes >
	    device->info.limit_bytes / 2)
		store_drop_tier(store, TIER_FINE);
	do
	{
		for (size_t size = rows;; size = MAX(round_up(size / 2, store->layout.tile_rows), fewest))
		{
			lacking = try_segment(cache, device, size);
			if (!lacking)
				return true;
			if (size == fewest)
				break;
		}
	} while (!devices_failed() && reclaim(cache, lacking, from_others));
	return false;
}

static size_t
next_segment_rows(const Store *store, size_t expected, size_t gpus)
{
	const CodeLayout *layout = &store->layout;
	size_t rows = expected > store->capacity ? expected - store->capacity : 0;

	rows = MIN(rows, MAX(store->capacity, rows_in(layout, TRUSTED_SEGMENT)));
	if (gpus > 1)
		rows = MIN(rows,
		           MAX(MIN(expected, 2 * rows + store->capacity) / (SEGMENTS_PER_GPU * gpus), 1));
	rows = MAX(rows, MAX(store->capacity / GROWTH_DIVISOR, rows_in(layout, SMALLEST_SEGMENT)));
	return round_up(MIN(rows, rows_in(layout, LARGEST_SEGMENT)), layout->tile_rows);
}

/* Tries the GPUs from the one that holds least of the cache, and the CPU last. */
static bool
add_segment_anywhere(Cache *cache, DeviceList devices, size_t rows, bool from_others)
{
	const Store *store = &cache->store;
	size_t emptiest = 0;

	for (size_t g = 1; g < devices.gpus; g++)
		if (store_slots_on(store, &devices.items[g], store->capacity) <
		    store_slots_on(store, &devices.items[emptiest], store->capacity))
			emptiest = g;
	for (size_t d = 0; d < devices.count; d++)
		if (add_segment(cache, &devices.items[d < devices.gpus ? (emptiest + d) % devices.gpus : d],
		                rows, from_others))
			return true;
	return false;
}

bool
make_room_for_slots(Cache *cache, size_t slots)
{
	DeviceList devices = devices_for(cache->key.placement);
	size_t expected = MAX(cache->expected_rows, slots);

	while (cache->store.capacity < slots)
	{
		/* A cache that will not fit anyway takes only what is free, as estimates can be high. */
		bool hopeful = could_fit(cache, expected, cache->store.layout.tag_count);
		size_t rows = next_segment_rows(&cache->store, expected, devices.gpus);

		if (slots > MOST_SLOTS || !add_segment_anywhere(cache, devices, rows, hopeful))
			return false;
	}
	return true;
}
