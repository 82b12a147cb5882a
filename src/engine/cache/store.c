#include "engine/cache/store.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/codec/codec.h"

/* Aligns each plane, and leaves room for the kernels' reads past its last row. */
#define PLANE_PADDING 256

static Tier
tier_of(Plane plane)
{
	if (plane == PLANE_SKETCH || plane == PLANE_SKETCH_SCALE)
		return TIER_SKETCH;
	return plane == PLANE_FINE || plane == PLANE_FINE_SCALE ? TIER_FINE : TIER_REQUIRED;
}

void
store_set_layout(Store *store, CodeLayout layout)
{
	static uint64_t codings;

	assert(store->capacity == 0 || layout.record_bytes <= store->layout.record_bytes);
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

bool
store_grow(Store *store, Device *device, uint32_t rows, size_t room)
{
	Segment segment = {.device = device, .span = {.first_slot = store->capacity, .rows = rows}};
	size_t offsets[PLANE_COUNT], total = 0;

	assert(rows > 0 && rows % store->layout.tile_rows == 0);
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
	{
		size_t bytes = (size_t) rows * store->layout.width[plane];
		bytes = bytes ? round_up(bytes + CHUNK_BYTES, PLANE_PADDING) : 0;
		offsets[plane] = segment.bytes[tier_of(plane)];
		segment.bytes[tier_of(plane)] += bytes;
		total += bytes;
	}
	if (total > room)
		return false;
	for (Tier tier = 0; tier < TIER_COUNT; tier++)
	{
		if (segment.bytes[tier] == 0)
			continue;
		segment.memory[tier] = device_allocate(device, segment.bytes[tier]);
		if (!segment.memory[tier])
		{
			release_segment(&segment);
			return false;
		}
	}
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
		if (store->layout.width[plane])
			segment.span.plane[plane] = (uint8_t *) segment.memory[tier_of(plane)] + offsets[plane];

	store->segments = reallocate(store->segments, store->segment_count + 1, sizeof(Segment));
	store->spans = reallocate(store->spans, store->segment_count + 1, sizeof(Span));
	store->segments[store->segment_count++] = segment;
	store->capacity += rows;
	return true;
}

void
store_drop_tier(Store *store, Tier tier)
{
	const uint32_t *width = store->layout.width;

	assert(tier != TIER_REQUIRED);
	if (tier_row_bytes(&store->layout, tier) == 0)
		return;
	for (size_t s = 0; s < store->segment_count; s++)
		release_tier(&store->segments[s], tier);

	CodeLayout rest = layout_for(store->layout.shape, tier == TIER_SKETCH ? 0 : width[PLANE_SKETCH],
	                             tier != TIER_FINE && width[PLANE_FINE]);
	store_set_layout(store, layout_with_tags(rest, store->layout.tag_count));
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
