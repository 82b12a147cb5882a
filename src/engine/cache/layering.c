#include "engine/cache/layering.h"

#include "engine/base/pool.h"
#include "engine/cache/layer_fit.h"
#include "engine/cache/placement.h"
#include "engine/codec/codec.h"
#include "engine/codec/layers.h"

/* Every search follows up every blank row, which costs a few per cent at one row in this many. */
#define ROWS_PER_BLANK 1024

#define RETRY_SECONDS 60.0

#define PANELS_PER_THREAD 2
#define MOST_SLOTS_PER_STEP 65536

size_t fewest_gpu_bytes_for_layers = (size_t) 128 << 20;

/* The caches before this place in the list had nothing due. */
static size_t next_cache;

static Scratch records_scratch;

static bool
may_have_layers(const Cache *cache)
{
	return cache->codebook.centre && !cache_is_temporary(cache) &&
	       (size_t) cache->map.row_count * cache->store.layout.half >=
	           (devices_for(cache->key.placement).gpus > 0 ? fewest_gpu_bytes_for_layers : 0);
}

static CodeLayout
layered_layout(const Cache *cache)
{
	return layout_with_layers(cache->store.layout, cache->layering.axes.layers);
}

static bool
has_room_for_layers(const Cache *cache)
{
	CodeLayout layout = layered_layout(cache);
	DeviceList devices = devices_for(cache->key.placement);

	for (const Device *device = devices.items; device < devices.items + devices.count; device++)
	{
		size_t bytes = store_tier_size(&cache->store, device, &layout, TIER_LAYERS);
		double share =
			(double) (device->info.used_bytes + bytes) / (double) device->info.limit_bytes;

		if (bytes > 0 && (bytes > room_for_loads(device) || share > LAYERS_SHARE))
			return false;
	}
	return true;
}

static bool
is_due(const Cache *cache)
{
	const Layering *layering = &cache->layering;

	if (layering->axes.layers == 0 || cache->store.capacity == 0)
		return false;
	if (cache->store.layout.layer_count == 0)
		return seconds_now() >= layering->next_try && has_room_for_layers(cache);
	return layering->is_sweeping || layering->blank_rows > cache->map.row_count / ROWS_PER_BLANK;
}

static bool
needs_fit(const Cache *cache)
{
	return layer_fit_is_due(cache) && may_have_layers(cache);
}

bool
awaits_layers(const Cache *cache)
{
	return cache_layers(cache) == 0 &&
	       (is_due(cache) || needs_fit(cache) || cache->layering.fitting);
}

void
layering_wake(void)
{
	next_cache = 0;
}

/* Moves the sweep on, and returns how many slots it found. */
static size_t
find_blank_slots(Cache *cache, uint32_t *slots, size_t most)
{
	uint32_t *next = &cache->layering.next_slot;
	uint32_t end = MIN(*next + MOST_SLOTS_PER_STEP, cache->map.slots_used);
	size_t count = 0;

	for (; *next < end && count < most; ++*next)
		if (rowmap_take_new(&cache->map, *next) || !cache->layering.is_complete)
			slots[count++] = *next;
	return count;
}

typedef struct LayerWork
{
	Cache *cache;
	uint8_t *records;
} LayerWork;

static void
encode_panel(void *context, size_t begin, size_t end)
{
	const LayerWork *work = context;
	const CodeLayout *layout = &work->cache->store.layout;

	encode_layers(&work->cache->layering.axes, layout, work->records + begin * layout->record_bytes,
	              end - begin);
}

static bool
encode_next_slots(Cache *cache)
{
	uint32_t slots[PANEL_ROWS * PANELS_PER_THREAD * pool_threads()];
	size_t count = find_blank_slots(cache, slots, sizeof slots / sizeof *slots);
	size_t record_bytes = cache->store.layout.record_bytes;

	if (count == 0)
		return true;

	LayerWork work = {cache, scratch_take(&records_scratch, count * record_bytes)};

	Status status = store_transfer(&cache->store, &(Transfer){TO_HOST, slots, count, work.records});

	if (!status)
		parallel_for(count, PANEL_ROWS, encode_panel, &work);
	status =
		status ?: store_transfer(&cache->store, &(Transfer){TO_DEVICE, slots, count, work.records});
	return status == STATUS_SUCCESS;
}

/* New planes are all zero, which reads as empty slots. So searches wait for the first sweep. */
static bool
advance(Cache *cache)
{
	Layering *layering = &cache->layering;

	if (cache->store.layout.layer_count == 0)
	{
		layering->is_complete = layering->is_sweeping = false;
		if (!store_add_tier(&cache->store, layered_layout(cache), TIER_LAYERS))
			return false;
	}
	if (!layering->is_sweeping)
		layering->next_slot = layering->blank_rows = 0;
	if (!encode_next_slots(cache))
		return false;
	layering->is_sweeping = layering->next_slot < cache->map.slots_used;
	layering->is_complete |= !layering->is_sweeping;
	return true;
}

void
layering_scrub(void)
{
	scratch_scrub(&records_scratch);
}

bool
layering_step(void)
{
	CacheList all = all_caches();

	for (; next_cache < all.count; next_cache++)
	{
		Cache *cache = all.items[next_cache];

		if (needs_fit(cache))
			layer_fit_start(cache, layering_wake);
		if (!is_due(cache))
			continue;
		if (!advance(cache))
		{
			store_drop_tier(&cache->store, TIER_LAYERS);
			cache->layering.next_try = seconds_now() + RETRY_SECONDS;
		}
		return true;
	}
	return false;
}
