#include "engine/cache/cache.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "engine/codec/codec.h"
#include "engine/base/pool.h"

/* Sorted by key. */
static Cache **caches;
static size_t cache_count, cache_capacity;

CacheList
all_caches(void)
{
	return (CacheList){caches, cache_count};
}

bool
is_valid_key(const CacheKey *key)
{
	size_t most_dims = key->shape.element == ELEMENT_HASH ? 1 : FACEVEC_MAX_DIMS;

	return key->shape.element <= ELEMENT_HASH && key->shape.dims >= 1 &&
	       key->shape.dims <= most_dims && key->placement <= PLACE_CPU;
}

static int
compare_identity(const CacheKey *a, const CacheKey *b)
{
	return memcmp(a, b, offsetof(CacheKey, version));
}

static size_t
position_of(const CacheKey *key)
{
	size_t low = 0, high = cache_count;
	while (low < high)
	{
		size_t middle = (low + high) / 2;
		if (compare_identity(&caches[middle]->key, key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

Cache *
cache_find(const CacheKey *key)
{
	size_t at = position_of(key);
	return at < cache_count && compare_identity(&caches[at]->key, key) == 0 ? caches[at] : NULL;
}

Cache *
cache_create(const CacheKey *key)
{
	Cache *cache = allocate_zeroed(1, sizeof(Cache));
	size_t at = position_of(key);

	cache->key = *key;
	cache->store.layout = layout_for(key->shape, 0, false);
	caches = reserve(caches, &cache_capacity, cache_count + 1, sizeof(void *));
	memmove(caches + at + 1, caches + at, (cache_count++ - at) * sizeof(void *));
	caches[at] = cache;
	return cache;
}

Cache *
cache_fresh(const CacheKey *key, uint64_t stamp)
{
	Cache *cache = cache_find(key);

	if (!cache || memcmp(&cache->key, key, sizeof *key) != 0 || cache->stamp < MAX(stamp, 1))
		return NULL;
	cache->last_used = seconds_now();
	return cache;
}

void
cache_empty(Cache *cache)
{
	RowMap *map = &cache->map;

	cpu_device()->info.used_bytes -= rowmap_bytes(map->block_capacity, map->slot_capacity);
	rowmap_free(map);
	store_free(&cache->store);
	free(cache->notes);
	cache->notes = NULL;
	cache->notes_length = 0;
	cache->committed_blocks = 0;
	cache->stamp = 0;
}

void
cache_free(Cache *cache)
{
	size_t at = position_of(&cache->key);

	memmove(caches + at, caches + at + 1, (--cache_count - at) * sizeof(void *));
	if (cache->lease)
		*cache->lease = NULL;
	cache_empty(cache);
	codebook_free(&cache->codebook);
	free(cache);
}

CacheInfo
cache_info(const Cache *cache)
{
	const Store *store = &cache->store;
	const RowMap *map = &cache->map;
	CacheInfo info = {
		.key = cache->key,
		.rows = map->row_count,
		.cpu_bytes = rowmap_bytes(map->block_capacity, map->slot_capacity),
		.searches = cache->searches,
		.idle_seconds = seconds_now() - cache->last_used,
		.blocks_loaded = map->blocks_loaded,
		.table_blocks = cache->table_blocks,
		.loading = cache->lease != NULL,
		.sketch_axes = store->layout.width[PLANE_SKETCH],
	};

	/* Free slots are taken to be spread evenly. */
	if (map->slots_used > 0)
		info.gpu_rows = (map->slots_used - store_slots_on(store, cpu_device(), map->slots_used)) *
		                map->row_count / map->slots_used;
	for (Tier tier = 0; tier < TIER_COUNT; tier++)
	{
		size_t total = store_bytes(store, NULL, tier);
		size_t on_cpu = store_bytes(store, cpu_device(), tier);
		info.cpu_bytes += on_cpu;
		info.gpu_bytes += total - on_cpu;
		info.spare_bytes += tier == TIER_REQUIRED ? 0 : total;
	}
	return info;
}

/* A dropped table's file is emptied at once and removed at the next checkpoint. */
static bool
is_gone(const char *path)
{
	struct stat file;
	if (!*path)
		return false;
	return stat(path, &file) == 0 ? file.st_size == 0 : errno == ENOENT;
}

void
caches_reap(void)
{
	for (size_t i = cache_count; i-- > 0;)
		if (is_gone(caches[i]->witnesses[0]) || is_gone(caches[i]->witnesses[1]))
			cache_free(caches[i]);
}
