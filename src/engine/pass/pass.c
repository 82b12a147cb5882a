#include "engine/pass/pass.h"

#include "engine/base/pool.h"

/* Multiplications in a pass of about 5 ms on a GPU, and of about 80 ms on CPU threads. */
#define GPU_PASS_WORK 2e12
#define THREAD_PASS_WORK 1e10
#define BRIEF_DIVISOR 4
#define BOUND_WORK 64 /* what testing a pair costs, in multiplications */
#define NARROWEST_PASS 8

#define PREPARE_PIECE_BYTES (32 << 10)
#define PASS_PROBE_BYTES (32 << 20)

static Scratch probe_scratch;

uint32_t
pass_width(const Cache *cache, bool brief)
{
	const CodeLayout *layout = &cache->store.layout;
	uint32_t slots = cache->map.slots_used;
	double cpu_slots = (double) store_slots_on(&cache->store, cpu_device(), slots);
	double pair_work = BOUND_WORK + (layout->width[PLANE_SKETCH] ?: layout->shape.dims);
	double share = pair_work * ((slots - cpu_slots) / GPU_PASS_WORK +
	                            cpu_slots / (THREAD_PASS_WORK * pool_threads()));
	double fitting = fmin(1 / share / (brief ? BRIEF_DIVISOR : 1),
	                      PASS_PROBE_BYTES / (double) (sizeof(float) * layout->shape.dims + 1));
	uint32_t width = NARROWEST_PASS;

	while (width < MAX_PASS_PROBES && 2 * width <= fitting)
		width *= 2;
	return width;
}

typedef struct Preparation
{
	Pass *pass;
	ProbeSet *set;
} Preparation;

static void
prepare_probes(void *context, size_t begin, size_t end)
{
	const Preparation *preparation = context;
	Pass *pass = preparation->pass;

	for (size_t p = begin; p < end; p++)
	{
		probe_prepare(preparation->set, p, &pass->cache->store.layout, &pass->cache->codebook,
		              &pass->questions[p]);
		collector_reset(&pass->collectors[p], &preparation->set->probes[p],
		                MAX_PASS_CANDIDATES / pass->count);
	}
}

static void
finish_collectors(void *context, size_t begin, size_t end)
{
	Pass *pass = context;
	for (size_t p = begin; p < end; p++)
		collector_finish(&pass->collectors[p]);
}

static Status
search_shards(Pass *pass, const ProbeSet *set)
{
	PlacedShard shards[MAX_DEVICES];
	ShardSearch searches[MAX_DEVICES];
	size_t count =
		store_shards(&pass->cache->store, pass->first_slot, pass->cache->map.slots_used, shards);
	Status status = STATUS_SUCCESS;
	size_t begun = 0;

	pass->on_gpu = count > 0 && shards[0].device->info.is_gpu;
	while (begun < count && status == STATUS_SUCCESS)
	{
		Device *device = shards[begun].device;
		searches[begun] = (ShardSearch){shards[begun].shard, set, pass->collectors};
		status = device_outcome(device->backend->begin_search(device->context, &searches[begun]));
		begun += status == STATUS_SUCCESS;
	}
	/* The CPU is last in the list and first here, so that it works while the GPUs do. */
	while (begun-- > 0)
	{
		Device *device = shards[begun].device;
		Status finished =
			device_outcome(device->backend->finish_search(device->context, &searches[begun]));
		status = status == STATUS_SUCCESS ? finished : status;
	}
	return status;
}

Status
pass_run(Pass *pass)
{
	const Cache *cache = pass->cache;
	const CodeLayout *layout = &cache->store.layout;

	if (cache->map.row_count == 0 || pass->count == 0)
	{
		for (uint32_t p = 0; p < pass->count; p++)
			pass->questions[p].coverage = COVER_NOTHING;
		pass->on_gpu = devices_for(cache->key.placement).gpus > 0;
		return STATUS_SUCCESS;
	}

	ProbeSet set = probe_set_make(&probe_scratch, layout, pass->metric, pass->count);
	parallel_for(pass->count,
	             PREPARE_PIECE_BYTES / (layout->record_bytes + sizeof(PreparedProbe)) + 1,
	             prepare_probes, &(Preparation){pass, &set});

	Status status = search_shards(pass, &set);
	parallel_for(pass->count, 64, finish_collectors, pass);
	return status;
}

static void
append(CandidateList *list, const RowMap *map, uint32_t slot, double bound)
{
	list->items[list->count++] = (Candidate){rowmap_row(map, slot), bound, 0, 0};
}

/* A loop of its own, so that the cache misses overlap. */
static void
add_buffers(const RowMap *map, Candidate *candidates, size_t count)
{
	for (size_t i = 0; i < count; i++)
		candidates[i].buffer = map->states[candidates[i].row >> 16].buffer;
}

bool
pass_answer(const Pass *pass, uint32_t probe, CandidateList *list, double *rest_bound)
{
	const ProbeRequest *question = &pass->questions[probe];
	const Collector *collector = &pass->collectors[probe];
	RowMap *map = &pass->cache->map;

	*rest_bound = INFINITY;
	if (question->coverage == COVER_NOTHING)
		return true;

	const SlotList *unbounded = rowmap_unbounded(map);
	size_t count = question->coverage == COVER_EVERYTHING ? map->row_count
	                                                      : unbounded->count + collector->count;
	if (collector->overflowed || count > collector->quota)
		return false;
	list->items = reserve(list->items, &list->capacity, list->count + count, sizeof(Candidate));

	if (question->coverage == COVER_EVERYTHING)
	{
		for (uint32_t slot = 0; slot < map->slots_used; slot++)
			if (rowmap_holds(map, slot))
				append(list, map, slot, -INFINITY);
		return true;
	}
	for (size_t i = 0; i < unbounded->count; i++)
		append(list, map, unbounded->items[i], -INFINITY);
	for (const Refined *row = collector->rows; row < collector->rows + collector->count; row++)
		append(list, map, row->slot, distance_below(pass->metric, question, row->lower));
	add_buffers(map, list->items + list->count - count, count);
	if (collector->upper_count == collector->want && count < map->row_count)
		*rest_bound = distance_below(pass->metric, question, collector->threshold);
	return true;
}

void
pass_scrub(Pass *pass)
{
	scratch_scrub(&probe_scratch);
	if (!probe_scratch.memory)
		for (size_t p = 0; p < MAX_PASS_PROBES; p++)
			collector_free(&pass->collectors[p]);
}
