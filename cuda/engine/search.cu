/* Feeds a search to the card and collects its lists. README has the outline. */
#include <assert.h>
#include <limits.h>
#include <stdlib.h>

#include "engine/gpu.h"
#include "engine/schedule.h"

extern "C"
{
#include "engine/base/pool.h"
}

/* Rows that the last kernel writes straight to the host, 3 MB. Longer lists are copied later. */
#define FINAL_LISTS (1 << 18)

/* Probes that take a thread some tens of microseconds, which is worth waking it for. */
#define STAGE_PIECE_PROBES 64
#define COLLECT_PIECE_PROBES 256

#define FETCH_THREADS 256

/* Fewer are fetched in the time that a copy of their own would take to start. */
#define LEAST_LATE_BYTES (1 << 20)

/* Where each input lies, in the host's buffer and in the card's. */
typedef struct Inputs
{
	size_t probes, states, spans, codes, layer_codes, layer_terms, trial, counts, steps, places,
		values, bytes;
} Inputs;

typedef struct Staging
{
	const ShardSearch *search;
	const Plan *plan;
	Inputs at;
	char *memory;
	bool values_follow; /* they are sent during the scan, which does not need them */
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
	at.codes = place_array(&at.bytes, padded * code_bytes_of(plan->codes));
	at.layer_codes = place_array(&at.bytes, padded * code_bytes_of(plan->layer_codes));
	at.layer_terms = place_array(&at.bytes, count * plan->layer_codes.chunks * sizeof(ProbeTerms));
	at.trial = place_array(&at.bytes, sizeof(Trial));
	at.counts = place_array(&at.bytes, sizeof(ChosenCounts));
	at.steps = place_array(&at.bytes, plan->filter.step_count * sizeof(FilterStep));
	at.places = place_array(&at.bytes, plan->filter.place_count * sizeof(int64_t));
	at.values = place_array(&at.bytes, count * 2 * plan->shard.layout.half * sizeof(float));
	return at;
}

/* The codes that pad the last group are whatever is there; no row passes their thresholds. */
static void
stage_code(char *target, const int8_t *codes, size_t code_bytes, size_t probe)
{
	char *first_chunk =
		target + probe / PROBE_GROUP * PROBE_GROUP * code_bytes + probe % PROBE_GROUP * CHUNK_BYTES;

	for (size_t at = 0; at < code_bytes; at += CHUNK_BYTES)
		memcpy(first_chunk + at * PROBE_GROUP, codes + probe * code_bytes + at, CHUNK_BYTES);
}

static void
stage_values(void *context, size_t begin, size_t end)
{
	const Staging *staging = (const Staging *) context;
	size_t floats = 2 * (size_t) staging->plan->shard.layout.half;

	memcpy((float *) (staging->memory + staging->at.values) + begin * floats,
	       staging->search->probes->values + begin * floats,
	       (end - begin) * floats * sizeof(float));
}

static void
stage_probes(void *context, size_t begin, size_t end)
{
	const Staging *staging = (const Staging *) context;
	const ProbeSet *set = staging->search->probes;
	const Plan *plan = staging->plan;
	size_t layers = plan->layer_codes.chunks;

	memcpy((PreparedProbe *) (staging->memory + staging->at.probes) + begin, set->probes + begin,
	       (end - begin) * sizeof(PreparedProbe));
	if (!staging->values_follow)
		stage_values(context, begin, end);
	memcpy((ProbeTerms *) (staging->memory + staging->at.layer_terms) + begin * layers,
	       set->layer_terms + begin * layers, (end - begin) * layers * sizeof(ProbeTerms));
	for (size_t p = begin; p < end; p++)
	{
		stage_code(staging->memory + staging->at.codes, set->codes, code_bytes_of(plan->codes), p);
		stage_code(staging->memory + staging->at.layer_codes, set->layer_codes,
		           code_bytes_of(plan->layer_codes), p);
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
make_plan(Gpu *gpu, const ShardSearch *search, Schedule schedule, Inputs *at)
{
	const ProbeSet *set = search->probes;
	Plan *plan = &gpu->plan;
	uint32_t capacity = schedule.capacity;

	*plan = Plan{search->shard, set->metric, set->count};
	plan->codes.chunks = set->code_half / CHUNK_BYTES;
	plan->layer_codes.chunks = schedule.has_trial ? set->layers : 0;
	plan->takes_any = search->is_cut && set->count == 1;
	plan->capacity = capacity;
	plan->final_capacity = MIN(capacity, FINAL_LISTS / set->count);
	plan->filter = *search->filter;
	*at = arrange_inputs(plan);

	size_t warps = schedule.is_staged ? staged_scan_warps(&gpu->launcher, plan) : 0;

	plan->trial_progress = trial_progress(plan, schedule);
	plan->pair_capacity = warps ? pair_capacity(plan, schedule, warps) : 0;

	size_t filtered_tiles = plan->filter.step_count > 0 ? plan->shard.tiles : 0;
	size_t list_bytes = 0, output_bytes = 0;
	size_t lists_at = place_array(&list_bytes, (size_t) set->count * capacity * sizeof(Refined));
	size_t words_at =
		place_array(&list_bytes, filtered_tiles * plan->shard.layout.tile_rows / CHAR_BIT);
	size_t live_at = place_array(&list_bytes, filtered_tiles * sizeof(LiveTile));
	size_t pairs_at = place_array(&list_bytes, warps * plan->pair_capacity * sizeof(PendingPair));
	size_t pair_counts_at = place_array(&list_bytes, warps * sizeof(uint32_t));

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
	plan->codes.bytes = (const int8_t *) (work + at->codes);
	plan->layer_codes.bytes = (const int8_t *) (work + at->layer_codes);
	plan->layer_terms = (const ProbeTerms *) (work + at->layer_terms);
	plan->trial = schedule.has_trial ? (Trial *) (work + at->trial) : NULL;
	plan->pairs = (PendingPair *) (lists + pairs_at);
	plan->pair_counts = (uint32_t *) (lists + pair_counts_at);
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

static Status
send_values(Gpu *gpu, Staging *staging)
{
	size_t at = staging->at.values;

	parallel_for(staging->plan->probe_count, STAGE_PIECE_PROBES, stage_values, staging);

	cudaError_t error =
		cudaMemcpyAsync(gpu->work.memory + at, staging->memory + at, staging->at.bytes - at,
	                    cudaMemcpyHostToDevice, gpu->side_stream);

	return status_of(error ? error : cudaStreamSynchronize(gpu->side_stream));
}

/* With `again`, starts from the thresholds that the last run reached. */
static Status
start(Gpu *gpu, const ShardSearch *search, Schedule schedule, bool again)
{
	Staging staging = {search, &gpu->plan};
	Status status = make_plan(gpu, search, schedule, &staging.at);

	assert(schedule.capacity > 0 && schedule.scans > 0);
	assert(schedule.sample_tiles <= MIN(schedule.capacity, search->shard.tiles));
	staging.values_follow =
		schedule.sample_tiles == 0 && staging.at.bytes - staging.at.values >= LEAST_LATE_BYTES;
	/* The side stream would not wait for earlier work in the card's buffer. */
	if (!status && staging.values_follow)
		status = gpu_wait(gpu);
	if (status)
		return status;
	staging.memory = gpu->inputs.memory;
	parallel_for(search->probes->count, STAGE_PIECE_PROBES, stage_probes, &staging);
	stage_filter(&staging);
	*(Trial *) (staging.memory + staging.at.trial) = Trial{};
	memcpy(staging.memory + staging.at.spans, search->shard.spans,
	       search->shard.span_count * sizeof(Span));
	for (uint32_t p = 0; p < search->probes->count; p++)
	{
		float threshold = collector_threshold(&search->collectors[p]);
		threshold = again ? fminf(threshold, gpu->plan.final_states[p].threshold) : threshold;
		((ProbeState *) (staging.memory + staging.at.states))[p] =
			ProbeState{threshold, schedule.sample_tiles};
	}
	size_t words = (staging.values_follow ? staging.at.values : staging.at.bytes) / sizeof(uint4);
	fetch<<<(words + FETCH_THREADS - 1) / FETCH_THREADS, FETCH_THREADS, 0, gpu->launcher.stream>>>(
		(uint4 *) gpu->work.memory, (const uint4 *) staging.memory, words);
	gpu->backwards = !gpu->backwards;
	launch_schedule(&gpu->launcher, &gpu->plan, schedule, gpu->backwards);
	if (staging.values_follow && (status = send_values(gpu, &staging)))
		return status;
	launch_refine_and_select(&gpu->launcher, &gpu->plan, SELECT_FINAL_ROWS);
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
		status = start(gpu, search, schedule_again(search, longest), true);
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
	if (!status && plan->final_states->is_cut)
		*search->is_cut = true;
	if (!status)
		parallel_for(plan->probe_count, COLLECT_PIECE_PROBES, collect_lists, &staging);
	for (uint32_t p = 0; p < plan->probe_count && !status; p++)
		if (plan->final_states[p].count > plan->final_capacity)
			status = collect_long_list(gpu, p, &search->collectors[p]);
	return status || plan->filter.step_count == 0 ? status : collect_chosen_rows(plan, search);
}
