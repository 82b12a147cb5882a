/* Plans a search, feeds it to the card and collects its lists. README has the outline. */
#include <assert.h>
#include <limits.h>
#include <stdlib.h>

#include "engine/gpu.h"

extern "C"
{
#include "engine/base/pool.h"
}

/* Up to this many rows are all bounded from their finest codes, with no sample. */
#define UNSAMPLED_ROWS 4096

/* A sample of this many tiles costs about one wave of warps. */
#define SAMPLE_TILES 2048

/* Many probes each refine their own sample, so theirs is smaller. */
#define FEWEST_SAMPLE_TILES 256

/*
 * A scan covers at most this many times the rows that its threshold came from. Each step costs two
 * launches, and saves listing rows: cheap for a few probes and dear for many.
 */
#define GROWTH_FOR_FEW 100
#define GROWTH_FOR_MANY 24

/* The more rows the probes want in all, the nearer the best growth comes to the least. */
#define LEAST_GROWTH 5
#define GROWTH_ROWS 8000

/* Past this the growth is raised instead. */
#define MOST_SCANS 8

/* Rows listed for each that proves to be within the threshold, with room to spare. */
#define LIST_FACTOR 16

/* No list is shorter than this, nor all together: an overflow costs a whole second run. */
#define ROOMY_LIST 65536
#define ROOMY_LISTS (4 << 20)

/* Rows that the last kernel writes straight to the host, 3 MB. Longer lists are copied later. */
#define FINAL_LISTS (1 << 18)

/* Probes that take a thread some tens of microseconds, which is worth waking it for. */
#define STAGE_PIECE_PROBES 64
#define COLLECT_PIECE_PROBES 256

#define FETCH_THREADS 256

typedef struct Schedule
{
	uint32_t sample_tiles; /* 0: no sample */
	uint32_t growth;
	uint32_t scans;
	uint32_t capacity;
} Schedule;

static uint32_t
rows_of(const Shard *shard)
{
	return shard->tiles * shard->layout.tile_rows;
}

/* No list need be longer: this is the whole shard, or more than a collector would accept. */
static uint32_t
longest_list(const ShardSearch *search)
{
	return MIN(rows_of(&search->shard), search->quota + UNSAMPLED_ROWS);
}

static double
growth_for_many(const CodeLayout *layout, double wanted_rows)
{
	/* Beside the short scan of a sketch or of hashes, a further step costs more than it saves. */
	if (layout->width[PLANE_SKETCH] || layout->shape.element == ELEMENT_HASH)
		return GROWTH_FOR_MANY;
	return fmin(GROWTH_FOR_MANY, LEAST_GROWTH + GROWTH_ROWS / wanted_rows);
}

static Schedule
schedule_for(const ShardSearch *search)
{
	const ProbeSet *set = search->probes;
	uint32_t tiles = search->shard.tiles, rows = rows_of(&search->shard);
	uint32_t roomy = MIN(ROOMY_LIST, ROOMY_LISTS / set->count);
	Schedule schedule = {0, 1, 1, roomy};
	double want = 0;

	for (uint32_t p = 0; p < set->count; p++)
		if (set->probes[p].want < rows)
			want = MAX(want, set->probes[p].want);

	/* A sample has one row a tile, so it cannot prove a threshold for a very large `want`. */
	if (want > 0 && (rows <= UNSAMPLED_ROWS / set->count || 2 * want > tiles))
		schedule.capacity = rows;
	else if (want > 0)
	{
		bool few = set->count <= PROBE_GROUP;
		double sample = MAX(few ? SAMPLE_TILES : FEWEST_SAMPLE_TILES, 4 * want);
		double growth =
			few ? GROWTH_FOR_FEW : growth_for_many(&search->shard.layout, want * set->count);
		double ratio = tiles / (sample = MIN(sample, tiles));

		schedule.sample_tiles = (uint32_t) sample;
		schedule.scans = (uint32_t) ceil(log(ratio) / log(growth));
		schedule.scans = MIN(MAX(schedule.scans, 1), MOST_SCANS);
		schedule.growth = (uint32_t) ceil(pow(ratio, 1.0 / schedule.scans));
		schedule.capacity =
			(uint32_t) MIN(MAX(MAX(roomy, sample), LIST_FACTOR * want * schedule.growth), rows);
	}
	schedule.capacity = MIN(schedule.capacity, longest_list(search));
	schedule.sample_tiles = MIN(schedule.sample_tiles, schedule.capacity);
	return schedule;
}

/* Where each input lies, in the host's buffer and in the card's. */
typedef struct Inputs
{
	size_t probes, states, spans, values, codes, counts, steps, places, bytes;
} Inputs;

typedef struct Staging
{
	const ShardSearch *search;
	const Plan *plan;
	Inputs at;
	char *memory;
} Staging;

static Inputs
arrange_inputs(const Plan *plan)
{
	size_t count = plan->probe_count;
	size_t padded = round_up(count, PROBE_GROUP * (count <= PROBE_GROUP ? 1 : WIDEST_PRODUCT));
	Inputs at = {};

	at.probes = place_array(&at.bytes, count * sizeof(PreparedProbe));
	at.states = place_array(&at.bytes, count * sizeof(ProbeState));
	at.spans = place_array(&at.bytes, plan->shard.span_count * sizeof(Span));
	at.values = place_array(&at.bytes, count * 2 * plan->shard.layout.half * sizeof(float));
	at.codes = place_array(&at.bytes, padded * plan->code_bytes);
	at.counts = place_array(&at.bytes, sizeof(ChosenCounts));
	at.steps = place_array(&at.bytes, plan->filter.step_count * sizeof(FilterStep));
	at.places = place_array(&at.bytes, plan->filter.place_count * sizeof(int64_t));
	return at;
}

/* The codes that pad the last group are whatever is there; no row passes their thresholds. */
static void
stage_probes(void *context, size_t begin, size_t end)
{
	const Staging *staging = (const Staging *) context;
	const ProbeSet *set = staging->search->probes;
	const int8_t *codes = staging->plan->sketched ? set->sketches : set->codes;
	size_t code_bytes = staging->plan->code_bytes;
	size_t floats = 2 * (size_t) staging->plan->shard.layout.half;

	memcpy((PreparedProbe *) (staging->memory + staging->at.probes) + begin, set->probes + begin,
	       (end - begin) * sizeof(PreparedProbe));
	memcpy((float *) (staging->memory + staging->at.values) + begin * floats,
	       set->values + begin * floats, (end - begin) * floats * sizeof(float));
	for (size_t p = begin; p < end; p++)
	{
		char *first_chunk = staging->memory + staging->at.codes +
		                    p / PROBE_GROUP * PROBE_GROUP * code_bytes +
		                    p % PROBE_GROUP * CHUNK_BYTES;
		for (size_t at = 0; at < code_bytes; at += CHUNK_BYTES)
			memcpy(first_chunk + at * PROBE_GROUP, codes + p * code_bytes + at, CHUNK_BYTES);
	}
}

static void
stage_filter(const Staging *staging)
{
	const Filter *filter = staging->search->filter;

	*(ChosenCounts *) (staging->memory + staging->at.counts) = ChosenCounts{};
	if (filter->step_count > 0)
		memcpy(staging->memory + staging->at.steps, filter->steps,
		       filter->step_count * sizeof(FilterStep));
	if (filter->place_count > 0)
		memcpy(staging->memory + staging->at.places, filter->places,
		       filter->place_count * sizeof(int64_t));
}

/* Takes the buffers and points the plan at them. */
static Status
make_plan(Gpu *gpu, const ShardSearch *search, bool sketched, uint32_t capacity, Inputs *at)
{
	const ProbeSet *set = search->probes;
	Plan *plan = &gpu->plan;

	*plan = Plan{search->shard, set->metric, set->count};
	plan->sketched = sketched;
	plan->code_bytes = sketched ? search->shard.layout.width[PLANE_SKETCH] : 2 * set->code_half;
	plan->capacity = capacity;
	plan->final_capacity = MIN(capacity, FINAL_LISTS / set->count);
	plan->filter = *search->filter;
	*at = arrange_inputs(plan);

	size_t filtered_tiles = plan->filter.step_count > 0 ? plan->shard.tiles : 0;
	size_t list_bytes = 0, output_bytes = 0;
	size_t lists_at = place_array(&list_bytes, (size_t) set->count * capacity * sizeof(Refined));
	size_t words_at =
		place_array(&list_bytes, filtered_tiles * plan->shard.layout.tile_rows / CHAR_BIT);
	size_t live_at = place_array(&list_bytes, filtered_tiles * sizeof(LiveTile));

	/* The outputs keep their places: a second run starts from the states that the first left. */
	size_t states_at = place_array(&output_bytes, MAX_PASS_PROBES * sizeof(ProbeState));
	size_t counts_at = place_array(&output_bytes, sizeof(ChosenCounts));
	size_t final_at = place_array(&output_bytes, FINAL_LISTS * sizeof(Refined));

	Status status = buffer_take(gpu, &gpu->inputs, at->bytes);
	status = status ? status : buffer_take(gpu, &gpu->work, at->bytes);
	status = status ? status : buffer_take(gpu, &gpu->lists, list_bytes);
	status = status ? status : buffer_take(gpu, &gpu->outputs, output_bytes);

	char *work = gpu->work.memory, *lists = gpu->lists.memory, *outputs = gpu->outputs.memory;
	plan->shard.spans = (const Span *) (work + at->spans);
	plan->probes = (const PreparedProbe *) (work + at->probes);
	plan->states = (ProbeState *) (work + at->states);
	plan->values = (const float *) (work + at->values);
	plan->codes = (const int8_t *) (work + at->codes);
	plan->filter.steps = (FilterStep *) (work + at->steps);
	plan->filter.places = (int64_t *) (work + at->places);
	plan->chosen_counts = (ChosenCounts *) (work + at->counts);
	plan->lists = (Refined *) (lists + lists_at);
	plan->chosen_words = (uint32_t *) (lists + words_at);
	plan->live_tiles = (LiveTile *) (lists + live_at);
	plan->final_states = (ProbeState *) (outputs + states_at);
	plan->final_counts = (ChosenCounts *) (outputs + counts_at);
	plan->final_lists = (Refined *) (outputs + final_at);
	return status;
}

/*
 * Copies the inputs from pinned memory. The copy engine would do too, but the next kernel starts
 * microseconds later after it than after a kernel.
 *
 * Grid    a thread for each 16 bytes
 * Block   256 threads
 * Shared  none
 */
__global__ static void
fetch(uint4 *target, const uint4 *source, size_t words)
{
	size_t word = (size_t) blockIdx.x * FETCH_THREADS + threadIdx.x;
	if (word < words)
		target[word] = source[word];
}

static void
launch_all(Gpu *gpu, Schedule schedule)
{
	/* The first kernel may not overlap the fetch, as the others take the inputs to be constant. */
	Launcher launcher = {gpu->launcher.stream, gpu->launcher.multiprocessors, false};
	const Plan *plan = &gpu->plan;
	bool hashes = plan->shard.layout.shape.element == ELEMENT_HASH;
	bool few = plan->probe_count <= PROBE_GROUP && !plan->sketched;
	bool filtered = plan->filter.step_count > 0;
	uint32_t tiles = plan->shard.tiles;

	gpu->backwards = !gpu->backwards;
	if (filtered)
	{
		launch_choose_rows(&launcher, plan);
		launcher = gpu->launcher;
	}
	if (schedule.sample_tiles > 0)
	{
		Tiles sample = {tiles / schedule.sample_tiles, schedule.sample_tiles, 0, false, filtered};
		(hashes ? launch_hash_sample : launch_vector_sample)(&launcher, plan, sample);
		launcher = gpu->launcher;
		launch_refine_and_select(&launcher, plan, SELECT_THRESHOLD);
	}
	for (uint32_t scan = 1; scan <= schedule.scans; scan++)
	{
		uint32_t stride = (uint32_t) round(pow(schedule.growth, schedule.scans - scan));
		Tiles share = {stride, (tiles + stride - 1) / stride, scan > 1 ? schedule.growth : 0,
		               gpu->backwards, filtered};
		(hashes ? launch_hash_scan
		 : few  ? launch_scan_for_few
		        : launch_scan_for_many)(&launcher, plan, share);
		launcher = gpu->launcher;
		launch_refine_and_select(&launcher, plan,
		                         scan == schedule.scans ? SELECT_FINAL_ROWS : SELECT_ROWS);
	}
}

/* With `again`, starts from the thresholds that the last run reached, and leaves out the sketch. */
static Status
start(Gpu *gpu, const ShardSearch *search, Schedule schedule, bool again)
{
	bool sketched = !again && search->shard.layout.width[PLANE_SKETCH] > 0;
	Staging staging = {search, &gpu->plan};
	Status status = make_plan(gpu, search, sketched, schedule.capacity, &staging.at);

	assert(schedule.capacity > 0 && schedule.scans > 0);
	assert(schedule.sample_tiles <= MIN(schedule.capacity, search->shard.tiles));
	if (status)
		return status;
	staging.memory = gpu->inputs.memory;
	parallel_for(search->probes->count, STAGE_PIECE_PROBES, stage_probes, &staging);
	stage_filter(&staging);
	memcpy(staging.memory + staging.at.spans, search->shard.spans,
	       search->shard.span_count * sizeof(Span));
	for (uint32_t p = 0; p < search->probes->count; p++)
	{
		float threshold = collector_threshold(&search->collectors[p]);
		threshold = again ? fminf(threshold, gpu->plan.final_states[p].threshold) : threshold;
		((ProbeState *) (staging.memory + staging.at.states))[p] =
			ProbeState{threshold, schedule.sample_tiles};
	}
	size_t words = staging.at.bytes / sizeof(uint4);
	fetch<<<(words + FETCH_THREADS - 1) / FETCH_THREADS, FETCH_THREADS, 0, gpu->launcher.stream>>>(
		(uint4 *) gpu->work.memory, (const uint4 *) staging.memory, words);
	launch_all(gpu, schedule);
	return status_of(cudaGetLastError());
}

Status
gpu_begin_search(void *context, const ShardSearch *search)
{
	Gpu *gpu = (Gpu *) context;
	Status status = status_of(cudaSetDevice(gpu->number));

	return status ? status : start(gpu, search, schedule_for(search), false);
}

/* Runs again, with longer lists, until none overflows or their length cannot be the cure. */
static Status
run_to_fit(Gpu *gpu, const ShardSearch *search)
{
	const Plan *plan = &gpu->plan;

	for (bool first = true;; first = false)
	{
		Status status = gpu_wait(gpu);
		uint32_t longest = 0;

		for (uint32_t p = 0; p < plan->probe_count && !status; p++)
			longest = MAX(longest, plan->final_states[p].longest);
		if (status || longest <= plan->capacity ||
		    (!first && plan->capacity == longest_list(search)))
			return status;
		status = start(gpu, search, Schedule{0, 1, 1, MIN(longest, longest_list(search))}, true);
		if (status)
			return status;
	}
}

static Status
collect_long_list(Gpu *gpu, uint32_t probe, Collector *collector)
{
	const Plan *plan = &gpu->plan;
	uint32_t count = plan->final_states[probe].count;
	Refined *rows = (Refined *) reallocate(NULL, count, sizeof(Refined));
	Status status = status_of(cudaMemcpy(rows, plan->lists + (size_t) probe * plan->capacity,
	                                     count * sizeof(Refined), cudaMemcpyDeviceToHost));

	if (!status)
		collector_add(collector, rows, count);
	free(rows);
	return status;
}

static void
collect_lists(void *context, size_t begin, size_t end)
{
	const Staging *staging = (const Staging *) context;
	const Plan *plan = staging->plan;

	for (size_t p = begin; p < end; p++)
	{
		const ProbeState *state = &plan->final_states[p];
		Collector *collector = &staging->search->collectors[p];

		if (state->longest > plan->capacity)
			collector_give_up(collector);
		else if (state->count <= plan->final_capacity)
			collector_add(collector, plan->final_lists + p * plan->final_capacity, state->count);
	}
}

static Status
collect_chosen_rows(const Plan *plan, const ShardSearch *search)
{
	const Shard *shard = &search->shard;
	size_t tile_words = shard->layout.tile_rows / WORD_ROWS;

	search->chosen->count += plan->final_counts->rows;
	if (!search->chosen->words)
		return STATUS_SUCCESS;

	uint32_t *words = (uint32_t *) reallocate(NULL, shard->tiles * tile_words, sizeof *words);

	cudaError_t error =
		cudaMemcpy(words, plan->chosen_words, shard->tiles * tile_words * sizeof *words,
	               cudaMemcpyDeviceToHost);
	for (const Span *span = shard->spans; span < shard->spans + shard->span_count; span++)
		memcpy(search->chosen->words + span->first_slot / WORD_ROWS,
		       words + span->first_tile * tile_words, span->rows / CHAR_BIT);
	free(words);
	return status_of(error);
}

Status
gpu_finish_search(void *context, const ShardSearch *search)
{
	Gpu *gpu = (Gpu *) context;
	const Plan *plan = &gpu->plan;
	Staging staging = {search, plan};
	Status status = status_of(cudaSetDevice(gpu->number));

	status = status ? status : run_to_fit(gpu, search);
	if (!status)
		parallel_for(plan->probe_count, COLLECT_PIECE_PROBES, collect_lists, &staging);
	for (uint32_t p = 0; p < plan->probe_count && !status; p++)
		if (plan->final_states[p].count > plan->final_capacity)
			status = collect_long_list(gpu, p, &search->collectors[p]);
	return status || plan->filter.step_count == 0 ? status : collect_chosen_rows(plan, search);
}
