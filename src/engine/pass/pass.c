#include "engine/pass/pass.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/pool.h"
#include "engine/base/working.h"
#include "engine/codec/layers.h"
#include "engine/pass/answer.h"

/* Multiplications in a pass of about 5 ms on an H100, and of about 80 ms on CPU threads. */
#define GPU_PASS_WORK 4e12
#define THREAD_PASS_WORK 1e10
#define BRIEF_DIVISOR 4
#define BOUND_WORK 64 /* what testing a pair costs, in multiplications */

/* Up to here a pass is bound by reading the codes, so a narrower one would be no shorter. */
#define NARROWEST_PASS 8

/* Limits the memory of the prepared probes, which matters for very wide rows. */
#define PASS_PROBE_BYTES (32 << 20)

/* Some tens of microseconds of work, which is worth waking a thread for. */
#define PREPARE_PIECE_BYTES (32 << 10)
#define FINISH_PIECE_PROBES 64

/* On a GPU, projecting more takes longer than their layers save. */
#define MOST_LAYERED_PROBES 8

/* Layers need a scan for each cache. On a GPU that pays only for a high plane of this size. */
#define OWN_SCAN_BYTES ((size_t) 1 << 30)

/* A candidate in a collector, in a job's list and in the reply, with room for the lists to grow. */
#define WORKING_BYTES_PER_CANDIDATE 64

static Scratch probe_scratch;

/* The spans that one device holds of the caches being scanned. */
typedef struct SpanList
{
	Device *device;
	Span *items;
	size_t count;
	size_t capacity;
	uint32_t tiles;
} SpanList;

/* By device, GPUs first. */
static SpanList device_spans[MAX_DEVICES];

size_t
candidates_with_room(void)
{
	return MIN(MAX_PASS_CANDIDATES, working_room() / WORKING_BYTES_PER_CANDIDATE);
}

void
pass_reset(Pass *pass)
{
	static const Filter every_row;

	for (uint32_t p = 0; p < pass->count; p++)
		collector_trim(&pass->collectors[p]);
	free(pass->chosen.words);
	pass->chosen = (ChosenRows){0};
	pass->cache_count = pass->slots = pass->count = 0;
	pass->filter = &every_row;
	pass->on_gpu = pass->is_cut = false;
}

bool
pass_add_cache(Pass *pass, Cache *cache, const TagId tags[MAX_TAGS])
{
	PassCache added = {.cache = cache, .first_slot = pass->slots};

	for (uint32_t tag = 0; tags && tag < MAX_TAGS; tag++)
		while (tags[tag] && cache->tags[added.tags[tag]] != tags[tag])
			if (++added.tags[tag] == MAX_TAGS)
				return false;
	pass->caches =
		reserve(pass->caches, &pass->cache_capacity, pass->cache_count + 1, sizeof(PassCache));
	pass->caches[pass->cache_count++] = added;
	pass->slots += round_up(cache->map.slots_used, cache->store.layout.tile_rows);
	return true;
}

/* The share of a whole pass that one probe takes in this cache. */
static double
probe_cost(const Cache *cache)
{
	const CodeLayout *layout = &cache->store.layout;
	uint32_t slots = cache->map.slots_used;
	double cpu_slots = (double) store_slots_on(&cache->store, cpu_device(), slots);
	double pair_work = BOUND_WORK + layout->shape.dims;

	return pair_work *
	       ((slots - cpu_slots) / GPU_PASS_WORK + cpu_slots / (THREAD_PASS_WORK * pool_threads()));
}

static uint32_t
width_at_cost(double cost, Shape shape)
{
	double fitting = fmin(1 / cost, PASS_PROBE_BYTES / (double) value_bytes(shape));
	uint32_t width = NARROWEST_PASS;

	while (width < MAX_PASS_PROBES && 2 * width <= fitting)
		width *= 2;
	return width;
}

uint32_t
pass_width(const Pass *pass, bool brief)
{
	double cost = 0;

	for (size_t c = 0; c < pass->cache_count; c++)
		cost += probe_cost(pass->caches[c].cache);
	return width_at_cost(brief ? BRIEF_DIVISOR * cost : cost, pass->caches[0].cache->key.shape);
}

uint32_t
pass_width_for(const Cache *cache)
{
	return width_at_cost(probe_cost(cache), cache->key.shape);
}

typedef struct Preparation
{
	Pass *pass;
	const Cache *cache;
	ProbeSet *set;
	bool is_first; /* else the collectors hold the rows of earlier caches */
} Preparation;

static void
prepare_probes(void *context, size_t begin, size_t end)
{
	const Preparation *preparation = context;
	const Cache *cache = preparation->cache;
	Pass *pass = preparation->pass;

	for (size_t p = begin; p < end; p++)
	{
		ProbeRequest *question = &pass->questions[p];
		size_t quota = pass->quota;

		/* Under a threshold that never falls, too many rows now are too many at the end. */
		if (question->want == WANT_ALL && question->most_candidates > 0)
			quota = MIN(quota, question->most_candidates);
		probe_prepare(preparation->set, p, &cache->store.layout, &cache->codebook, question);
		if (preparation->set->layers > 0)
			prepare_layers(preparation->set, p, &cache->layering.axes);
		if (preparation->is_first)
			collector_reset(&pass->collectors[p], &preparation->set->probes[p], quota);
	}
}

static void
finish_collectors(void *context, size_t begin, size_t end)
{
	Pass *pass = context;
	for (size_t p = begin; p < end; p++)
		collector_finish(&pass->collectors[p]);
}

static uint32_t
layers_to_read(const Pass *pass, const Cache *cache)
{
	uint32_t slots = cache->map.slots_used, layers = cache_layers(cache);

	if (layers == 0 || store_slots_on(&cache->store, cpu_device(), slots) > 0)
		return layers;
	if (pass->count > MOST_LAYERED_PROBES)
		return 0;
	return pass->cache_count == 1 || (size_t) slots * cache->store.layout.half >= OWN_SCAN_BYTES
	           ? layers
	           : 0;
}

/* Whether the same prepared probes and kernels serve both. Their tags may differ. */
static bool
are_coded_alike(const Pass *pass, const Cache *a, const Cache *b)
{
	const uint32_t *a_width = a->store.layout.width, *b_width = b->store.layout.width;

	if (layers_to_read(pass, a) > 0 || layers_to_read(pass, b) > 0)
		return a == b;
	return codebooks_are_equal(&a->codebook, &b->codebook) &&
	       a_width[PLANE_FINE] == b_width[PLANE_FINE];
}

/* Gives the span the pass's slot numbers, and the filter's tag numbers. */
static void
add_span(SpanList *list, const PassCache *member, const Span *own)
{
	list->items = reserve(list->items, &list->capacity, list->count + 1, sizeof(Span));

	Span *span = &list->items[list->count++];

	*span = *own;
	span->first_slot += member->first_slot;
	span->first_tile = list->tiles;
	list->tiles += own->rows / member->cache->store.layout.tile_rows;
	for (uint32_t tag = 0; tag < MAX_TAGS; tag++)
	{
		span->plane[PLANE_TAG + tag] = own->plane[PLANE_TAG + member->tags[tag]];
		span->plane[PLANE_TAG_STATE + tag] = own->plane[PLANE_TAG_STATE + member->tags[tag]];
	}
}

static void
add_spans(const PassCache *member)
{
	Cache *cache = member->cache;
	PlacedShard shards[MAX_DEVICES];
	size_t count =
		store_shards(&cache->store, member->skipped_slots, cache->map.slots_used, shards);

	for (const PlacedShard *placed = shards; placed < shards + count; placed++)
	{
		/* The devices are one array, which ends with the CPU. */
		SpanList *list = &device_spans[MAX_GPUS - (cpu_device() - placed->device)];

		list->device = placed->device;
		for (uint32_t s = 0; s < placed->shard.span_count; s++)
			add_span(list, member, &placed->shard.spans[s]);
	}
}

static bool
all_take_any(const Pass *pass)
{
	for (uint32_t p = 0; p < pass->count; p++)
		if (!pass->questions[p].takes_any)
			return false;
	return true;
}

static Status
search_devices(Pass *pass, const CodeLayout *layout, const ProbeSet *set)
{
	Device *devices[MAX_DEVICES];
	ShardSearch searches[MAX_DEVICES];
	Status status = STATUS_SUCCESS;
	size_t begun = 0;

	for (const SpanList *list = device_spans; list < device_spans + MAX_DEVICES && !status; list++)
	{
		if (list->count == 0)
			continue;

		Device *device = devices[begun] = list->device;
		searches[begun] = (ShardSearch){{*layout, list->items, list->count, list->tiles},
		                                set,
		                                pass->collectors,
		                                pass->quota,
		                                pass->filter,
		                                &pass->chosen,
		                                all_take_any(pass) ? &pass->is_cut : NULL};
		pass->on_gpu |= device->info.is_gpu;
		status = device_outcome(device->backend->begin_search(device->context, &searches[begun]));
		begun += status == STATUS_SUCCESS;
	}
	/* The CPU is last in the list and first here, so that it works while the GPUs do. */
	while (begun-- > 0)
	{
		Device *device = devices[begun];
		Status finished =
			device_outcome(device->backend->finish_search(device->context, &searches[begun]));
		status = status == STATUS_SUCCESS ? finished : status;
	}
	return status;
}

/* Whether the answers will hold rows that no collector has, and so must know which are chosen. */
static bool
needs_chosen_words(const Pass *pass)
{
	for (size_t c = 0; c < pass->cache_count; c++)
		if (rowmap_unbounded(&pass->caches[c].cache->map)->count > 0)
			return true;
	for (uint32_t p = 0; p < pass->count; p++)
		if (pass->questions[p].coverage == COVER_EVERYTHING)
			return true;
	return false;
}

/* Scans a cache, and with it all later ones that are coded alike. */
static Status
scan_group(Pass *pass, PassCache *leader, bool is_first)
{
	const CodeLayout *layout = &leader->cache->store.layout;
	ProbeSet set = probe_set_make(&probe_scratch, layout, pass->metric, pass->count,
	                              layers_to_read(pass, leader->cache));
	size_t piece = PREPARE_PIECE_BYTES / (layout->record_bytes + sizeof(PreparedProbe)) + 1;

	parallel_for(pass->count, piece, prepare_probes,
	             &(Preparation){pass, leader->cache, &set, is_first});
	if (is_first && pass->filter->step_count > 0 && needs_chosen_words(pass))
		pass->chosen.words = allocate_zeroed(pass->slots / WORD_ROWS, sizeof(uint32_t));

	for (size_t d = 0; d < MAX_DEVICES; d++)
		device_spans[d].count = device_spans[d].tiles = 0;
	for (PassCache *member = leader; member < pass->caches + pass->cache_count; member++)
		if (!member->scanned && are_coded_alike(pass, member->cache, leader->cache))
		{
			add_spans(member);
			member->scanned = true;
		}
	return search_devices(pass, layout, &set);
}

Status
pass_run(Pass *pass)
{
	PassCache *end = pass->caches + pass->cache_count;
	Status status = pass->slots > UINT32_MAX ? STATUS_TOO_LARGE : STATUS_SUCCESS;
	size_t groups = 0;

	assert(pass->cache_count > 0 && pass->count <= MAX_PASS_PROBES);
	pass->quota = divide_up(candidates_with_room(), MAX(pass->count, 1));
	for (PassCache *member = pass->caches; member < end; member++)
	{
		member->scanned = member->cache->map.row_count == 0 || pass->count == 0;
		pass->chosen.count += pass->filter->step_count ? 0 : member->cache->map.row_count;
	}
	for (PassCache *member = pass->caches; member < end && !status; member++)
		if (!member->scanned)
			status = scan_group(pass, member, groups++ == 0);

	if (groups == 0)
	{
		for (uint32_t p = 0; p < pass->count; p++)
			pass->questions[p].coverage = COVER_NOTHING;
		pass->on_gpu = devices_for(pass->caches[0].cache->key.placement).gpus > 0;
	}
	else if (status == STATUS_SUCCESS)
	{
		parallel_for(pass->count, FINISH_PIECE_PROBES, finish_collectors, pass);
		list_unbounded_rows(pass);
	}
	return status;
}

void
pass_scrub(Pass *pass)
{
	scratch_scrub(&probe_scratch);
	if (probe_scratch.memory)
		return;

	/* No pass has run since the last scrub, so the rest goes too. */
	pass_reset(pass);
	for (size_t p = 0; p < MAX_PASS_PROBES; p++)
		collector_free(&pass->collectors[p]);
	candidate_list_free(&pass->unbounded);
}
