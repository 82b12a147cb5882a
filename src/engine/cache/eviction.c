#include "engine/cache/eviction.h"

#include "engine/base/events.h"
#include "engine/base/pool.h"
#include "engine/cache/history.h"

/* After this long, one reload costs its users less than the cache's memory costs everyone else. */
#define ABANDONED_SECONDS 3600.0

bool
is_at_disposal(const Cache *cache, Rights rights)
{
	return rights.superuser || cache->table_owner == rights.role || cache->sole_user == rights.role;
}

/* Temporary caches and successors are conveniences, and cost no other cache anything. */
static bool
takes_from_others(const Cache *growing)
{
	return !cache_is_temporary(growing) && !growing->predecessor;
}

static bool
may_displace(const Cache *growing, const Cache *victim, double now)
{
	/* Two loads would otherwise evict each other. */
	if (victim == growing || victim->updater || is_being_swept(victim))
		return false;
	return now - victim->last_used > ABANDONED_SECONDS ||
	       (is_at_disposal(victim, growing->rights) &&
	        victim->last_used < growing->rights.idle_since);
}

size_t
reclaimable_bytes(const Cache *growing, const Device *device)
{
	CacheList all = all_caches();
	double now = seconds_now();
	size_t bytes = 0;

	for (size_t i = 0; i < all.count && takes_from_others(growing); i++)
	{
		const Cache *other = all.items[i];

		if (may_displace(growing, other, now))
			bytes += cache_bytes_on(other, device);
		else if (other != growing)
			bytes += store_bytes(&other->store, device, TIER_FINE) +
			         store_bytes(&other->store, device, TIER_LAYERS);
	}
	return bytes;
}

/* The least recently used cache that may lose the tier on the device. */
static Cache *
idlest_holder(const Cache *growing, const Device *device, Tier tier)
{
	CacheList all = all_caches();
	double now = seconds_now();
	Cache *idlest = NULL;

	for (size_t i = 0; i < all.count; i++)
	{
		Cache *cache = all.items[i];
		bool may_lose = tier == TIER_REQUIRED
		                    ? cache_bytes_on(cache, device) > 0 && may_displace(growing, cache, now)
		                    : store_bytes(&cache->store, device, tier) > 0;

		if (may_lose && (!idlest || cache->last_used < idlest->last_used))
			idlest = cache;
	}
	return idlest;
}

/* Giving up planes that have no segment yet makes the next segment smaller. */
static bool
would_gain_by_dropping(const Store *store, const Device *device, Tier tier)
{
	return tier_row_bytes(&store->layout, tier) > 0 &&
	       (store->capacity == 0 || store_bytes(store, device, tier) > 0);
}

bool
reclaim(Cache *growing, const Device *device, bool from_others)
{
	from_others = from_others && takes_from_others(growing);
	for (Tier tier = TIER_FINE; tier > TIER_REQUIRED; tier--)
	{
		Cache *holder = from_others ? idlest_holder(growing, device, tier) : NULL;

		if (!holder && would_gain_by_dropping(&growing->store, device, tier))
			holder = growing;
		if (holder)
		{
			store_drop_tier(&holder->store, tier);
			return true;
		}
	}

	Cache *victim = from_others ? idlest_holder(growing, device, TIER_REQUIRED) : NULL;
	if (victim)
		evict(victim, false);
	return victim != NULL;
}

void
evict(Cache *cache, bool unforeseen)
{
	if (!cache_is_temporary(cache) && !cache->predecessor)
	{
		history_add(cache, unforeseen);
		if (cache->stamp > 0)
			report_event(EVENT_EVICTED, &cache->key);
	}
	cache_free(cache);
}
