#include "engine/cache/sweep.h"

#include <assert.h>

#include "engine/base/pool.h"
#include "engine/cache/eviction.h"
#include "engine/cache/fit.h"
#include "engine/cache/layering.h"
#include "engine/cache/history.h"
#include "engine/cache/placement.h"
#include "engine/cache/rebuild.h"

typedef struct TagSet
{
	TagId ids[MAX_TAGS];
	uint32_t count;
} TagSet;

static bool
has_tag(const TagId tags[MAX_TAGS], TagId tag)
{
	for (size_t t = 0; t < MAX_TAGS; t++)
		if (tags[t] == tag)
			return true;
	return tag == 0;
}

static bool
has_tags(const Cache *cache, const TagId needed[MAX_TAGS])
{
	for (size_t t = 0; t < MAX_TAGS; t++)
		if (!has_tag(cache->tags, needed[t]))
			return false;
	return true;
}

/* As many as fit. */
static void
add_tags(TagSet *set, const TagId tags[MAX_TAGS])
{
	for (size_t t = 0; t < MAX_TAGS && set->count < MAX_TAGS; t++)
		if (!has_tag(set->ids, tags[t]))
			set->ids[set->count++] = tags[t];
}

Cache *
sweep_find(const SweepRequest *request)
{
	Cache *cache = cache_of_version(&request->key);
	Cache *successor = cache ? cache->successor : NULL;

	if (request->sweep != 0)
		cache = successor && successor->sweep.number == request->sweep ? successor : cache;
	else if (successor && (request->flags & SWEEP_REBUILD || !has_tags(cache, request->tags)))
		cache = successor;
	if (!cache || cache->sweep.number == 0)
		return NULL;
	return request->sweep == 0 || request->sweep == cache->sweep.number ? cache : NULL;
}

void
note_user(Cache *cache, uint32_t role)
{
	if (role != 0 && role != cache->sole_user)
		cache->sole_user = 0;
}

static void
end_sweep(Cache *cache)
{
	if (cache->stamp == 0)
	{
		cache->loaded_rows = cache->map.row_count;
		history_forget(&cache->key);
	}
	assert(cache->sweep.stamp > cache->stamp);
	cache->stamp = cache->sweep.stamp;
	progress_free(&cache->sweep.progress);
	cache->sweep = (Sweep){0};
	if (cache->predecessor)
	{
		cache->review.rows = cache->map.row_count;
		cache->review.changes = 0;
		cache_succeed(cache);
	}
	/* Whoever loaded it, it grows with its table, and so at the cost of that table's owner. */
	cache->rights = (Rights){.role = cache->table_owner, .idle_since = INFINITY};
	fit_review(cache);
	layering_wake();
}

void
sweep_advance(Cache *cache, BlockRun visited)
{
	assert(cache->sweep.number != 0);
	cache->sweep.last_fed = seconds_now();
	if (cache->stamp == 0)
		cache->last_used = cache->sweep.last_fed;
	progress_mark(&cache->sweep.progress, visited);
	if (cache->sweep.progress.left == 0)
		end_sweep(cache);
}

static void
begin_sweep(Cache *cache, const SweepRequest *request)
{
	static uint64_t sweeps;
	uint32_t blocks = MAX(request->table_blocks, cache->map.blocks_used);

	/* Counted on from the clock, so that a backend cannot continue an earlier engine's sweep. */
	sweeps = MAX(sweeps + 1, (uint64_t) (seconds_now() * 1e9));
	cache->sweep = (Sweep){sweeps, request->stamp, progress_begin(blocks), 0, 0};
	sweep_advance(cache, (BlockRun){0});
}

static Status
begin_or_free(Cache *cache, const SweepRequest *request, bool fits)
{
	if (fits)
		begin_sweep(cache, request);
	else
		cache_free(cache);
	return fits ? STATUS_SUCCESS : STATUS_NO_MEMORY;
}

static Rights
rights_of(const SweepRequest *request, double idle_since)
{
	return (Rights){request->role, request->flags & SWEEP_SUPERUSER,
	                request->flags & SWEEP_INSISTS ? INFINITY : idle_since};
}

static Status
start_load(const SweepRequest *request, const TagSet *tags)
{
	Forecast forecast = history_ask(&request->key, request->table_blocks);
	Cache *cache = cache_create(&request->key, tags->ids);

	cache->family = request->family;
	cache->table_owner = request->table_owner;
	cache->sole_user = request->role;
	cache->rights = rights_of(request, forecast.idle_since);
	cache->table_blocks = request->table_blocks;
	cache->last_used = seconds_now();
	for (size_t w = 0; w < 2; w++)
		memcpy(cache->witnesses[w], request->witnesses[w], WITNESS_PATH_BYTES - 1);
	return begin_or_free(cache, request,
	                     !forecast.refused && could_fit(cache, forecast.rows, tags->count));
}

static Status
start_successor(Cache *cache, const SweepRequest *request, const TagId tags[MAX_TAGS])
{
	Cache *successor = cache_add_successor(cache, tags);

	successor->table_blocks = request->table_blocks;
	return begin_or_free(successor, request,
	                     could_fit(successor, cache->map.row_count, count_tags(tags)));
}

/* Beside the cache if there is room, and else in its place if nobody else would miss it. */
static Status
start_with_more_tags(Cache *cache, const SweepRequest *request, TagSet *tags)
{
	add_tags(tags, cache->tags);
	if (start_successor(cache, request, tags->ids) == STATUS_SUCCESS)
		return STATUS_SUCCESS;

	Rights kept = cache->rights;

	cache->rights = rights_of(request, INFINITY);
	bool possible =
		is_at_disposal(cache, cache->rights) && could_fit(cache, cache->map.row_count, tags->count);
	cache->rights = kept;
	if (!possible)
		return STATUS_NO_MEMORY;
	cache_free(cache);
	return start_load(request, tags);
}

Status
sweep_start(const SweepRequest *request)
{
	Cache *cache = cache_of_version(&request->key);
	bool upkeep = request->flags & SWEEP_UPKEEP;
	TagSet tags = {0};

	assert(request->stamp > 0);
	if (devices_for(request->key.placement).count == 0)
		return STATUS_NO_DEVICE;
	add_tags(&tags, request->tags);
	if (!cache)
	{
		Cache *outdated = cache_find(&request->key);

		if (outdated)
			cache_free(outdated);
		return upkeep ? STATUS_SUCCESS : start_load(request, &tags);
	}

	if (!upkeep)
	{
		note_user(cache, request->role);
		cache->table_owner = request->table_owner;
		cache->last_used = seconds_now();
	}
	/* A load that lacks the tags is finished first: others may be waiting for just that. */
	if (sweep_find(request) && (cache->stamp == 0 || cache->successor || has_tags(cache, tags.ids)))
		return STATUS_SUCCESS;
	if (!has_tags(cache, tags.ids))
		return start_with_more_tags(cache, request, &tags);
	if (request->flags & SWEEP_REBUILD)
	{
		if (!wants_rebuild(cache))
			return STATUS_SUCCESS;
		note_rebuild(cache);
		return start_successor(cache, request, cache->tags);
	}
	if (cache->stamp >= request->stamp)
		return STATUS_SUCCESS;
	cache->table_blocks = request->table_blocks;
	return begin_or_free(cache, request,
	                     request->table_blocks <= cache->map.block_capacity ||
	                         could_fit(cache, 0, count_tags(cache->tags)));
}
