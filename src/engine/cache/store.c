#include "engine/cache/store.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/codec/codec.h"

/* Aligns each plane, and leaves room for the kernels' reads past its last row. */
#define PLANE_PADDING 256

static Tier
tier_of(Plane plane)
{
	if (plane >= PLANE_LAYER && plane < PLANE_TAG)
		return TIER_LAYERS;
	return plane == PLANE_FINE || plane == PLANE_FINE_SCALE ? TIER_FINE : TIER_REQUIRED;
}

void
store_set_layout(Store *store, CodeLayout layout)
{
	static uint64_t codings;

	for (Tier tier = 0; tier < TIER_COUNT; tier++)
		assert(store_bytes(store, NULL, tier) == store_tier_size(store, NULL, &layout, tier));
	store->layout = layout;
	store->coding = ++codings;
}

size_t
tier_row_bytes(const CodeLayout *layout, Tier tier)
{
	size_t bytes = 0;
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
		bytes += tier_of(plane) == tier ? layout->width[plane] : 0;
	return bytes;
}

static void
release_tier(Segment *segment, Tier tier)
{
	if (segment->memory[tier])
		device_release(segment->device, segment->memory[tier], segment->bytes[tier]);
	segment->memory[tier] = NULL;
	segment->bytes[tier] = 0;
}

static void
release_segment(Segment *segment)
{
	for (Tier tier = 0; tier < TIER_COUNT; tier++)
		release_tier(segment, tier);
}

static size_t
plane_size(const CodeLayout *layout, Plane plane, uint32_t rows)
{
	size_t bytes = (size_t) rows * layout->width[plane];
	return bytes ? round_up(bytes + CHUNK_BYTES, PLANE_PADDING) : 0;
}

static size_t
tier_size(const CodeLayout *layout, Tier tier, uint32_t rows)
{
	size_t bytes = 0;
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
		bytes += tier_of(plane) == tier ? plane_size(layout, plane, rows) : 0;
	return bytes;
}

/* The planes lie in order, so the layers are evenly spaced. */
static bool
allocate_tier(Segment *segment, const CodeLayout *layout, Tier tier)
{
	size_t bytes = tier_size(layout, tier, segment->span.rows);
	uint8_t *next = bytes ? device_allocate(segment->device, bytes) : NULL;

	if (!next)
		return bytes == 0;
	segment->memory[tier] = next;
	segment->bytes[tier] = bytes;
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
		if (tier_of(plane) == tier && layout->width[plane])
		{
			segment->span.plane[plane] = next;
			next += plane_size(layout, plane, segment->span.rows);
		}
	return true;
}

bool
store_grow(Store *store, Device *device, uint32_t rows, size_t room)
{
	Segment segment = {.device = device, .span = {.first_slot = store->capacity, .rows = rows}};
	size_t total = 0;

	assert(rows > 0 && rows % store->layout.tile_rows == 0);
	for (Tier tier = 0; tier < TIER_COUNT; tier++)
		total += tier_size(&store->layout, tier, rows);
	if (total > room)
		return false;
	for (Tier tier = 0; tier < TIER_COUNT; tier++)
		if (!allocate_tier(&segment, &store->layout, tier))
		{
			release_segment(&segment);
			return false;
		}

	store->segments = reallocate(store->segments, store->segment_count + 1, sizeof(Segment));
	store->spans = reallocate(store->spans, store->segment_count + 1, sizeof(Span));
	store->segments[store->segment_count++] = segment;
	store->capacity += rows;
	return true;
}

size_t
store_tier_size(const Store *store, const Device *device, const CodeLayout *layout, Tier tier)
{
	size_t bytes = 0;
	for (size_t s = 0; s < store->segment_count; s++)
		if (!device || store->segments[s].device == device)
			bytes += tier_size(layout, tier, store->segments[s].span.rows);
	return bytes;
}

static void
release_everywhere(Store *store, Tier tier)
{
	for (size_t s = 0; s < store->segment_count; s++)
		release_tier(&store->segments[s], tier);
}

bool
store_add_tier(Store *store, CodeLayout layout, Tier tier)
{
	assert(tier_row_bytes(&store->layout, tier) == 0);
	for (size_t s = 0; s < store->segment_count; s++)
		if (!allocate_tier(&store->segments[s], &layout, tier))
		{
			release_everywhere(store, tier);
			return false;
		}
	store_set_layout(store, layout);
	return true;
}

void
store_drop_tier(Store *store, Tier tier)
{
	CodeLayout rest = store->layout;

	assert(tier != TIER_REQUIRED);
	if (tier_row_bytes(&rest, tier) == 0)
		return;
	release_everywhere(store, tier);
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
		rest.width[plane] = tier_of(plane) == tier ? 0 : rest.width[plane];
	store_set_layout(store, layout_with_layers(rest, tier == TIER_LAYERS ? 0 : rest.layer_count));
}

void
store_free(Store *store)
{
	for (size_t s = 0; s < store->segment_count; s++)
		release_segment(&store->segments[s]);
	free(store->segments);
	free(store->spans);
	*store = (Store){.layout = store->layout};
}

void
store_free_later(Store *store)
{
	for (Segment *segment = store->segments; store->segment_count > 0;
	     store->segment_count--, segment++)
		for (Tier tier = 0; tier < TIER_COUNT; tier++)
			if (segment->memory[tier])
				device_release_later(segment->device, segment->memory[tier], segment->bytes[tier]);
	store_free(store);
}

size_t
store_bytes(const Store *store, const Device *device, Tier tier)
{
	size_t bytes = 0;
	for (size_t s = 0; s < store->segment_count; s++)
		if (!device || store->segments[s].device == device)
			bytes += store->segments[s].bytes[tier];
	return bytes;
}

size_t
store_slots_on(const Store *store, const Device *device, uint32_t end)
{
	size_t slots = 0;
	for (size_t s = 0; s < store->segment_count; s++)
	{
		const Span *span = &store->segments[s].span;
		if (store->segments[s].device == device && span->first_slot < end)
			slots += MIN(span->rows, end - span->first_slot);
	}
	return slots;
}

static Shard
shard_on(const Store *store, const Device *device, uint32_t begin, uint32_t end, Span *spans)
{
	const CodeLayout *layout = &store->layout;
	Shard shard = {*layout, spans, 0, 0};

	for (size_t s = 0; s < store->segment_count; s++)
	{
		const Span *whole = &store->segments[s].span;
		uint32_t first = MAX(begin, whole->first_slot);
		uint32_t last = MIN(end, whole->first_slot + whole->rows);
		if (store->segments[s].device != device || first >= last)
			continue;

		Span *span = &spans[shard.span_count++];
		*span = (Span){.first_slot = first, .rows = last - first, .first_tile = shard.tiles};
		for (Plane plane = 0; plane < PLANE_COUNT; plane++)
			if (layout->width[plane])
				span->plane[plane] = plane_row(layout, whole, plane, first - whole->first_slot);
		shard.tiles += span->rows / layout->tile_rows;
	}
	return shard;
}

size_t
store_shards(Store *store, uint32_t begin, uint32_t end, PlacedShard shards[MAX_DEVICES])
{
	uint32_t tile = store->layout.tile_rows;
	bool used[MAX_DEVICES] = {false};
	Device *first_device = cpu_device() - MAX_GPUS;
	Span *spans = store->spans;
	size_t count = 0;

	for (size_t s = 0; s < store->segment_count; s++)
		used[store->segments[s].device - first_device] = true;
	for (size_t d = 0; d < MAX_DEVICES; d++)
	{
		if (!used[d])
			continue;
		Shard shard =
			shard_on(store, first_device + d, begin / tile * tile, round_up(end, tile), spans);
		spans += shard.span_count;
		if (shard.span_count > 0)
			shards[count++] = (PlacedShard){first_device + d, shard};
	}
	return count;
}

static size_t
shards_of_slots(Store *store, const uint32_t *slots, size_t count, PlacedShard shards[MAX_DEVICES])
{
	uint32_t lowest = UINT32_MAX, highest = 0;

	for (size_t i = 0; i < count; i++)
	{
		lowest = MIN(lowest, slots[i]);
		highest = MAX(highest, slots[i]);
	}
	return count ? store_shards(store, lowest, highest + 1, shards) : 0;
}

Status
store_encode(Store *store, const NewRows *rows)
{
	PlacedShard shards[MAX_DEVICES];
	size_t count = shards_of_slots(store, rows->slots, rows->count, shards);
	Status status = STATUS_SUCCESS;

	for (size_t s = 0; s < count && status == STATUS_SUCCESS; s++)
	{
		Device *device = shards[s].device;
		status = device_outcome(device->backend->encode(device->context, &shards[s].shard, rows));
	}
	return status;
}

Status
store_transfer(Store *store, const Transfer *transfer)
{
	PlacedShard shards[MAX_DEVICES];
	size_t count = shards_of_slots(store, transfer->slots, transfer->count, shards);
	Status status = STATUS_SUCCESS;

	for (size_t s = 0; s < count && status == STATUS_SUCCESS; s++)
	{
		Device *device = shards[s].device;
		status =
			device_outcome(device->backend->transfer(device->context, &shards[s].shard, transfer));
	}
	return status;
}
