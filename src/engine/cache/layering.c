#include "engine/cache/layering.h"

#include <assert.h>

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

/* The caches before this place in the list had nothing due. */
static size_t next_cache;

static bool
may_have_layers(const Cache *cache)
{
	return cache->codebook.centre && cache->codebook.axis_count == 0 &&
	       !cache_is_temporary(cache) && devices_for(cache->key.placement).gpus == 0;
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
	const Device *cpu = cpu_device();
	size_t bytes = store_tier_size(&cache->store, &layout, TIER_SKETCH);

	return bytes <= room_for_loads(cpu) &&
	       (double) (cpu->info.used_bytes + bytes) <= SKETCH_SHARE * (double) cpu->info.limit_bytes;
}

static bool
is_due(const Cache *cache)
{
	const Layering *layering = &cache->layering;

	if (layering->axes.layers == 0 || cache->store.capacity == 0 || !may_have_layers(cache))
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

static bool
lacks_layers(const CodeLayout *layout, const Span *span, uint32_t row)
{
	return ((const RowScale *) plane_row(layout, span, PLANE_LAYER_SCALE, row))->scale == 0 &&
	       ((const RowScale *) plane_row(layout, span, PLANE_FULL_SCALE, row))->centred_norm > 0;
}

/* Moves the sweep on, and returns how many slots it found. */
static size_t
find_blank_slots(Cache *cache, uint32_t *slots, size_t most)
{
	uint32_t *next = &cache->layering.next_slot;
	uint32_t end = MIN(*next + MOST_SLOTS_PER_STEP, cache->map.slots_used);
	PlacedShard shards[MAX_DEVICES];
	size_t count = 0;

	if (*next >= end || store_shards(&cache->store, *next, end, shards) == 0)
		return 0;
	assert(shards[0].device == cpu_device());

	const Span *span = span_of_slot(&shards[0].shard, *next);

	for (end = MIN(end, span->first_slot + span->rows); *next < end && count < most; ++*next)
		if (lacks_layers(&cache->store.layout, span, *next - span->first_slot))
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

static void
encode_next_slots(Cache *cache)
{
	uint32_t slots[PANEL_ROWS * PANELS_PER_THREAD * pool_threads()];
	size_t count = find_blank_slots(cache, slots, sizeof slots / sizeof *slots);
	size_t record_bytes = cache->store.layout.record_bytes;

	if (count == 0)
		return;

	LayerWork work = {cache, reallocate(NULL, count, record_bytes)};

	/* The CPU's transfers cannot fail. */
	(void) store_transfer(&cache->store, &(Transfer){TO_HOST, slots, count, work.records});
	parallel_for(count, PANEL_ROWS, encode_panel, &work);
	(void) store_transfer(&cache->store, &(Transfer){TO_DEVICE, slots, count, work.records});
	free_zeroed(work.records, count * record_bytes);
}

/* New planes are all zero, which reads as empty slots. So searches wait for the first sweep. */
static void
advance(Cache *cache)
{
	Layering *layering = &cache->layering;

	if (cache->store.layout.layer_count == 0)
	{
		layering->is_complete = layering->is_sweeping = false;
		if (!store_add_tier(&cache->store, layered_layout(cache), TIER_SKETCH))
		{
			layering->next_try = seconds_now() + RETRY_SECONDS;
			return;
		}
	}
	if (!layering->is_sweeping)
		layering->next_slot = layering->blank_rows = 0;
	encode_next_slots(cache);
	layering->is_sweeping = layering->next_slot < cache->map.slots_used;
	layering->is_complete |= !layering->is_sweeping;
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
		if (is_due(cache))
		{
			advance(cache);
			return true;
		}
	}
	return false;
}
