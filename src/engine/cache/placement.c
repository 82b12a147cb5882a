#include "engine/cache/placement.h"

#include "engine/base/pool.h"

#define SMALLEST_SEGMENT ((size_t) 128 << 10)
#define LARGEST_SEGMENT ((size_t) 2 << 30)

/* An estimate is trusted up to this much, and beyond it up to the cache's present size. */
#define TRUSTED_SEGMENT ((size_t) 64 << 20)

/* Growth by this part keeps unused slots within 12 bytes a row at 256 dimensions. */
#define GROWTH_DIVISOR 32

#define MOST_SLOTS ((size_t) 1 << 31)
#define REFUSAL_SECONDS 60

/* The least recently used cache that holds the tier on the device and may lose it. */
static Cache *
idlest_holder(const Device *device, Tier tier, const Cache *growing)
{
	CacheList all = all_caches();
	Cache *idlest = NULL;

	for (size_t i = 0; i < all.count; i++)
	{
		Cache *cache = all.items[i];
		bool whole = tier == TIER_REQUIRED;
		bool holds = store_bytes(&cache->store, device, tier) > 0 ||
		             (whole && device == cpu_device() && cache->map.block_capacity > 0);

		if (holds && !(whole && (cache == growing || cache->lease)) &&
		    (!idlest || cache->last_used < idlest->last_used))
			idlest = cache;
	}
	return idlest;
}

/* Frees something on the device: spare planes first, then with `evict` whole caches. */
static bool
relieve(const Device *device, Cache *growing, bool evict)
{
	for (Tier tier = TIER_FINE; tier > TIER_REQUIRED; tier--)
	{
		Cache *holder = idlest_holder(device, tier, growing);
		if (!holder && tier_row_bytes(&growing->store.layout, tier) > 0 &&
		    store_bytes(&growing->store, NULL, tier) == 0)
			holder = growing;
		if (holder)
		{
			store_drop_tier(&holder->store, tier);
			return true;
		}
	}

	Cache *victim = evict ? idlest_holder(device, TIER_REQUIRED, growing) : NULL;
	if (victim)
		cache_free(victim);
	return victim != NULL;
}

/* Maps are on the host, so they count against the CPU's limit wherever the codes are. */
static void
grow_map(Cache *cache, size_t blocks, size_t slots)
{
	RowMap *map = &cache->map;

	cpu_device()->info.used_bytes += rowmap_bytes(blocks, slots);
	rowmap_resize(map, map->block_capacity + blocks, map->slot_capacity + slots);
}

bool
make_room_for_blocks(Cache *cache, size_t blocks)
{
	size_t capacity = cache->map.block_capacity;
	if (blocks <= capacity)
		return true;

	size_t more = MAX(blocks - capacity, capacity / GROWTH_DIVISOR);
	bool possible = rowmap_bytes(blocks, 0) <= cpu_device()->info.limit_bytes;
	while (!device_has_room(cpu_device(), rowmap_bytes(more, 0)))
		if (!possible || !relieve(cpu_device(), cache, true))
			return false;
	grow_map(cache, more, 0);
	return true;
}

/* Returns the device that lacks the room, or NULL. */
static Device *
try_segment(Cache *cache, Device *device, size_t rows)
{
	Device *cpu = cpu_device();
	size_t map_bytes = rowmap_bytes(0, rows);

	if (!device_has_room(cpu, map_bytes))
		return cpu;
	cpu->info.used_bytes += map_bytes;
	bool grown = store_grow(&cache->store, device, rows);
	cpu->info.used_bytes -= map_bytes;
	if (grown)
		grow_map(cache, 0, rows);
	return grown ? NULL : device;
}

static size_t
rows_in(const CodeLayout *layout, size_t bytes)
{
	return round_up(bytes / tier_row_bytes(layout, TIER_REQUIRED), layout->tile_rows);
}

/* Adds a segment of `rows`, or a smaller one if that is what fits. */
static bool
add_segment(Cache *cache, Device *device, size_t rows, bool evict)
{
	Store *store = &cache->store;
	size_t fewest = MIN(rows, rows_in(&store->layout, SMALLEST_SEGMENT));
	Device *lacking;

	/* Memory is spare while the device is under half of its limit. */
	if (device->info.used_bytes + rows * store->layout.record_bytes > device->info.limit_bytes / 2)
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
	} while (relieve(lacking, cache, evict));
	return false;
}

static size_t
next_segment_rows(const Store *store, size_t expected, size_t gpus)
{
	const CodeLayout *layout = &store->layout;
	size_t rows = expected > store->capacity ? expected - store->capacity : 0;

	rows = MIN(rows, MAX(store->capacity, rows_in(layout, TRUSTED_SEGMENT)));
	if (gpus > 1)
		rows = MIN(rows, MAX(MIN(expected, 2 * rows + store->capacity) / (8 * gpus), 1));
	rows = MAX(rows, MAX(store->capacity / GROWTH_DIVISOR, rows_in(layout, SMALLEST_SEGMENT)));
	return round_up(MIN(rows, rows_in(layout, LARGEST_SEGMENT)), layout->tile_rows);
}

/* Tries the GPUs from the one that holds least of the cache, and the CPU last. */
static bool
add_segment_anywhere(Cache *cache, DeviceList devices, size_t rows, bool evict)
{
	const Store *store = &cache->store;
	size_t emptiest = 0;

	for (size_t g = 1; g < devices.gpus; g++)
		if (store_slots_on(store, &devices.items[g], store->capacity) <
		    store_slots_on(store, &devices.items[emptiest], store->capacity))
			emptiest = g;
	for (size_t d = 0; d < devices.count; d++)
		if (add_segment(cache, &devices.items[d < devices.gpus ? (emptiest + d) % devices.gpus : d],
		                rows, evict))
			return true;
	return false;
}

static bool
could_fit(const Cache *cache, DeviceList devices, size_t rows)
{
	size_t host_bytes = rowmap_bytes(cache->table_blocks, rows);
	size_t limit = 0;

	for (size_t d = 0; d < devices.count; d++)
		limit += devices.items[d].info.limit_bytes;
	limit += devices.count == devices.gpus ? host_bytes : 0;
	return host_bytes <= cpu_device()->info.limit_bytes &&
	       host_bytes + rows * tier_row_bytes(&cache->store.layout, TIER_REQUIRED) <= limit;
}

bool
make_room_for_slots(Cache *cache, size_t slots, size_t expected)
{
	DeviceList devices = devices_for(cache->key.placement);

	while (cache->store.capacity < slots)
	{
		/* A cache that will not fit anyway does not get to push the others out. */
		bool hopeful = could_fit(cache, devices, expected);
		size_t rows = next_segment_rows(&cache->store, expected, devices.gpus);

		if (slots > MOST_SLOTS || !add_segment_anywhere(cache, devices, rows, hopeful))
		{
			cache->refused_until = hopeful ? 0 : seconds_now() + REFUSAL_SECONDS;
			return false;
		}
	}
	return true;
}
