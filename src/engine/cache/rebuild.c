#include "engine/cache/rebuild.h"

#include "engine/base/events.h"
#include "engine/base/pool.h"
#include "engine/cache/placement.h"
#include "engine/codec/codec.h"

/* Patches do not reach a successor, so a deleted face would stay in one that was left alone. */
#define UNFED_SECONDS 8.0

#define REMINDER_SECONDS 10.0

/* A rebuild may gain nothing, as when another program holds the GPU. So the pause doubles. */
#define FIRST_PAUSE_SECONDS 5.0
#define LONGEST_PAUSE_SECONDS 3600.0

/* Searches scan free slots too. With three of every four free, a rebuild soon pays. */
#define SPARSE_FACTOR 4

/* The GPUs that a cache may use, or with none the CPU, taken as one. */
typedef struct Home
{
	double limit;
	double others; /* bytes of other caches */
	double room;
} Home;

static Home
home_of(const Cache *cache)
{
	DeviceList devices = devices_for(cache->key.placement);
	Home home = {0};

	for (const Device *device = devices.items; device < devices.items + MAX(devices.gpus, 1);
	     device++)
	{
		home.limit += (double) device->info.limit_bytes;
		home.others += (double) (device->info.used_bytes - cache_bytes_on(cache, device));
		home.room += (double) room_for_loads(device);
	}
	return home;
}

static double
rebuilt_bytes(const Cache *cache, bool fine)
{
	const CodeLayout *present = &cache->store.layout;
	CodeLayout layout = layout_with_tags(
		layout_with_layers(layout_for(cache->key.shape, fine), fine ? present->layer_count : 0),
		present->tag_count);
	size_t rows = cache->map.row_count;
	bool on_cpu = devices_for(cache->key.placement).gpus == 0;

	return (double) (rows * layout.record_bytes +
	                 (on_cpu ? rowmap_bytes(cache->table_blocks, rows) : 0));
}

static bool
fits(Home home, double bytes, double share)
{
	return bytes <= home.room && home.others + bytes <= share * home.limit;
}

static bool
would_gain(const Cache *cache)
{
	const Store *store = &cache->store;
	const Codebook *better = &cache->review.better;
	Home home = home_of(cache);
	bool sparse =
		cache->map.slots_used > SPARSE_FACTOR * (size_t) cache->map.row_count + FEWEST_ROWS_TO_FIT;
	bool spilled = devices_for(cache->key.placement).gpus > 0 &&
	               store_bytes(store, cpu_device(), TIER_REQUIRED) > 0;
	bool lacks_fine = cache->codebook.centre && !store->layout.width[PLANE_FINE];

	return ((sparse || better->centre || spilled) && fits(home, rebuilt_bytes(cache, false), 1)) ||
	       (lacks_fine && fits(home, rebuilt_bytes(cache, true), FINE_SHARE));
}

bool
wants_rebuild(const Cache *cache)
{
	return cache->stamp > 0 && cache->store.capacity > 0 && !cache->successor &&
	       !cache_is_temporary(cache) && seconds_now() >= cache->next_rebuild && would_gain(cache);
}

void
note_rebuild(Cache *cache)
{
	double pause = FIRST_PAUSE_SECONDS * exp2(cache->rebuilds++);
	cache->next_rebuild = seconds_now() + fmin(pause, LONGEST_PAUSE_SECONDS);
}

void
rebuilds_tend(void)
{
	CacheList all = all_caches();
	double now = seconds_now();

	for (size_t i = 0; i < all.count; i++)
	{
		Cache *cache = all.items[i], *successor = cache->successor;

		if (successor && !successor->updater && now - successor->sweep.last_fed > UNFED_SECONDS)
			cache_free(successor);
		if (now >= cache->next_reminder && wants_rebuild(cache))
		{
			report_event(EVENT_WANTS_REBUILD, &cache->key);
			cache->next_reminder = now + REMINDER_SECONDS;
		}
	}
}
