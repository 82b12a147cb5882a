#include "engine/cache/cache.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "engine/codec/codec.h"
#include "engine/base/pool.h"

/* Backends feed a sweep many times a second. */
#define FEEDING_SECONDS 1.0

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

bool
filter_matches(const CacheFilter *filter, const CacheKey *key)
{
	return key->database == filter->database && (!filter->table || key->table == filter->table) &&
	       (!filter->column || key->column == filter->column);
}

/* With no GPU, "auto" means the CPU, and a second cache would be the first over again. */
static Placement
effective_placement(const CacheKey *key)
{
	bool no_gpu = key->placement == PLACE_AUTO && devices_for(PLACE_AUTO).gpus == 0;
	return no_gpu ? PLACE_CPU : key->placement;
}

static int
compare_identity(const CacheKey *a, const CacheKey *b)
{
	int order = memcmp(a, b, offsetof(CacheKey, placement));

	if (order != 0 || a->placement == b->placement)
		return order;
	return (int) effective_placement(a) - (int) effective_placement(b);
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
cache_of_version(const CacheKey *key)
{
	Cache *cache = cache_find(key);
	return cache && !memcmp(cache->key.version, key->version, sizeof key->version) ? cache : NULL;
}

Cache *
cache_fresh(const CacheKey *key, uint64_t stamp)
{
	Cache *cache = cache_of_version(key);

	if (!cache || cache->stamp < MAX(stamp, 1))
		return NULL;
	cache->last_used = seconds_now();
	return cache;
}

uint32_t
count_tags(const TagId tags[MAX_TAGS])
{
	uint32_t count = 0;
	while (count < MAX_TAGS && tags[count])
		count++;
	return count;
}

static Cache *
new_cache(const CacheKey *key, const TagId tags[MAX_TAGS])
{
	Cache *cache = allocate_zeroed(1, sizeof(Cache));

	assert(is_valid_key(key));
	cache->key = *key;
	memcpy(cache->tags, tags, sizeof cache->tags);
	cache->store.layout = layout_with_tags(layout_for(key->shape, false), count_tags(tags));
	cache_recount(cache);
	return cache;
}

Cache *
cache_create(const CacheKey *key, const TagId tags[MAX_TAGS])
{
	size_t at = position_of(key);

	assert(!cache_find(key));
	caches = reserve(caches, &cache_capacity, cache_count + 1, sizeof(void *));
	memmove(caches + at + 1, caches + at, (cache_count++ - at) * sizeof(void *));
	return caches[at] = new_cache(key, tags);
}

Cache *
cache_add_successor(Cache *cache, const TagId tags[MAX_TAGS])
{
	const Codebook *best = cache->review.better.centre ? &cache->review.better : &cache->codebook;
	Cache *successor = new_cache(&cache->key, tags);

	assert(!cache->successor && !cache->predecessor);
	if (best->centre)
		successor->codebook = codebook_copy(best);
	successor->layering.axes = layer_axes_copy(&cache->layering.axes);
	if (best == &cache->codebook && !cache->layering.fitting)
		successor->layering.fitted_rows = cache->layering.fitted_rows;
	successor->family = cache->family;
	successor->predecessor = cache;
	cache_recount(successor);
	return cache->successor = successor;
}

static void
destroy(Cache *cache)
{
	background_cancel(cache->review.running);
	background_cancel(cache->layering.fitting);
	device_charge(cpu_device(), cache->host_bytes, 0);
	rowmap_free(&cache->map);
	store_free(&cache->store);
	progress_free(&cache->sweep.progress);
	codebook_free(&cache->codebook);
	codebook_free(&cache->review.better);
	layer_axes_free(&cache->layering.axes);
	free(cache);
}

void
cache_succeed(Cache *successor)
{
	Cache *old = successor->predecessor;
	size_t at = position_of(&old->key);

	assert(caches[at] == old && old->successor == successor);
	successor->predecessor = NULL;
	successor->next_rebuild = old->next_rebuild;
	successor->rebuilds = old->rebuilds;
	successor->layering.changes = old->layering.changes;
	successor->table_owner = old->table_owner;
	successor->sole_user = old->sole_user;
	successor->last_used = old->last_used;
	successor->searches = old->searches;
	memcpy(successor->witnesses, old->witnesses, sizeof old->witnesses);
	caches[at] = successor;
	store_free_later(&old->store);
	destroy(old);
}

void
cache_free(Cache *cache)
{
	if (cache->predecessor)
		cache->predecessor->successor = NULL;
	else
	{
		size_t at = position_of(&cache->key);

		assert(caches[at] == cache);
		memmove(caches + at, caches + at + 1, (--cache_count - at) * sizeof(void *));
		if (cache->successor)
			destroy(cache->successor);
	}
	destroy(cache);
}

void
cache_recount(Cache *cache)
{
	size_t bytes = sizeof *cache +
	               rowmap_bytes(cache->map.block_capacity, cache->map.slot_capacity) +
	               codebook_bytes(&cache->codebook) + codebook_bytes(&cache->review.better) +
	               layer_axes_bytes(&cache->layering.axes);

	device_charge(cpu_device(), cache->host_bytes, bytes);
	cache->host_bytes = bytes;
}

size_t
cache_bytes_on(const Cache *cache, const Device *device)
{
	size_t bytes = device == cpu_device() ? cache->host_bytes : 0;

	for (Tier tier = 0; tier < TIER_COUNT; tier++)
		bytes += store_bytes(&cache->store, device, tier);
	return bytes;
}

uint8_t *
cache_sample(Cache *cache, size_t count)
{
	size_t record_bytes = cache->store.layout.record_bytes;
	uint8_t *records = allocate_zeroed(count, record_bytes);
	uint32_t slots[count];

	assert(count > 0 && count <= cache->map.slots_used);
	for (size_t pick = 0; pick < count; pick++)
		slots[pick] = pick * cache->map.slots_used / count;
	if (store_transfer(&cache->store, &(Transfer){TO_HOST, slots, count, records}) ==
	    STATUS_SUCCESS)
		return records;
	free_zeroed(records, count * record_bytes);
	return NULL;
}

uint32_t
cache_layers(const Cache *cache)
{
	return cache->layering.is_complete ? cache->store.layout.layer_count : 0;
}

uint32_t
cache_oddities(const Cache *cache)
{
	uint32_t oddities = 0;

	for (int kind = 0; kind < ODDITY_COUNT; kind++)
		oddities |= (cache->map.odd_blocks[kind] > 0) << kind;
	return oddities;
}

bool
is_being_swept(const Cache *cache)
{
	return cache->sweep.number &&
	       (cache->updater || seconds_now() - cache->sweep.last_fed < FEEDING_SECONDS);
}

bool
cache_is_temporary(const Cache *cache)
{
	return cache->key.database == 0;
}

CacheState
cache_state(const Cache *cache)
{
	CacheState state = {0};

	if (cache)
	{
		state.stamp = cache->stamp;
		state.sweep = cache->sweep.number;
		memcpy(state.tags, cache->tags, sizeof state.tags);
	}
	return state;
}

CacheInfo
cache_info(const Cache *cache)
{
	const Store *store = &cache->store;
	const RowMap *map = &cache->map;
	const Sweep *sweep = cache->successor ? &cache->successor->sweep : &cache->sweep;
	CacheInfo info = {
		.key = cache->key,
		.rows = map->row_count,
		.cpu_bytes = cache->host_bytes,
		.searches = cache->searches,
		.idle_seconds = seconds_now() - cache->last_used,
		.blocks_loaded = cache->stamp ? cache->table_blocks : map->blocks_loaded,
		.table_blocks = cache->table_blocks,
		.loading = sweep->number != 0,
		.layer_axes = cache_layers(cache) * AXES_PER_LAYER,
		.state = cache_state(cache),
		.loader_pid = sweep->last_pid,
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
