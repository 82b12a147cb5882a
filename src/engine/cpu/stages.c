/*
 * Each block of rows goes through stages, and each stage sees only what the one before could not
 * rule out: the first planes (some layers, or else the high nibbles), each further
 * layer, all 8 bits, and the best that the row has. Data that prunes badly thus costs about one
 * scan of 8 bits.
 */
#include "engine/cpu/stages.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/codec/codec.h"
#include "engine/codec/vector.h"
#include "engine/cpu/choose.h"
#include "engine/cpu/deferred.h"

/* Probes whose codes and dots stay in the cache together. */
#define PROBE_GROUP 64

/* Rows that are decoded together: their reads overlap, and they take the collector's lock once. */
#define REFINE_BATCH 16

/* For each probe of the search under way: see DotTask. */
static bool chunks_fit[MAX_PASS_PROBES];

static void
prefetch_row(const ScanBlock *block, Plane plane, uint32_t row)
{
	for (size_t at = 0; at < block->layout->width[plane]; at += CHUNK_BYTES)
		__builtin_prefetch(block_plane(block, plane, row) + at);
}

/*
 * Many probes between them need the second stage of most rows. Its planes are then prefetched
 * whole, during the first.
 */
static bool
reads_most_rows(const ScanBlock *block)
{
	return block->search->probes->count >= PROBE_GROUP / 4;
}

/* As many layers are prefetched as are scanned, so they may have to overlap those. */
static Plane
second_plane(const ScanBlock *block)
{
	uint32_t depth = block->depth;
	return depth > 0 ? PLANE_LAYER + MIN(depth, block->search->probes->layers - depth) : PLANE_LOW;
}

static Refined
refine(const ScanBlock *block, uint32_t probe, uint32_t row)
{
	const CodeLayout *layout = block->layout;
	const ProbeSet *set = block->search->probes;
	size_t padded = 2 * (size_t) layout->half;
	float scale =
		from_bfloat16(((const RowScale *) block_plane(block, finest_scales(layout), row))->scale);
	float values[padded];

	decode_planes(
		layout->half, block_plane(block, PLANE_HIGH, row), block_plane(block, PLANE_LOW, row),
		layout->width[PLANE_FINE] ? (const int8_t *) block_plane(block, PLANE_FINE, row) : NULL,
		values);
	return refined_row(layout, set->metric, &set->probes[probe], block->span, block->first + row,
	                   vector_square_distance(set->values + probe * padded, scale, values, padded));
}

static void
collect(const ScanBlock *block, uint32_t probe, const uint16_t *rows, size_t count)
{
	Refined refined[REFINE_BATCH];

	for (size_t i = 0; i < count; i++)
		refined[i] = refine(block, probe, rows[i]);
	collector_add(&block->search->collectors[probe], refined, count);
}

/* For the high or the low plane, and one probe. */
static DotTask
dot_task(const ScanBlock *block, Plane plane, uint32_t probe, int32_t *dots)
{
	const ProbeSet *set = block->search->probes;
	size_t code_bytes = 2 * (size_t) set->code_half;

	return (DotTask){
		.plane = block_plane(block, plane, 0),
		.width = block->layout->half,
		.count = block->rows,
		.codes = set->codes + probe * code_bytes,
		.code_bytes = code_bytes,
		.probes = 1,
		.dots = dots,
	};
}

/* For the layers from `first` up to `end`. */
static DotTask
layer_task(const ScanBlock *block, uint32_t first, uint32_t end, uint32_t probe, int32_t *dots)
{
	const ProbeSet *set = block->search->probes;
	uint8_t *const *planes = block->span->plane + PLANE_LAYER;
	size_t code_bytes = (size_t) set->layers * AXES_PER_LAYER;

	return (DotTask){
		.plane = block_plane(block, PLANE_LAYER + first, 0),
		.width = (size_t) (end - first) * CHUNK_BYTES,
		.layer_step = set->layers > 1 ? planes[1] - planes[0] : CHUNK_BYTES,
		.count = block->rows,
		.codes = set->layer_codes + probe * code_bytes + (size_t) first * CHUNK_BYTES,
		.code_bytes = code_bytes,
		.probes = 1,
		.dots = dots,
	};
}

static void
survivor_dots(DotTask task, Survivors *survivors)
{
	assert(survivors->count > 0);
	for (size_t i = 0; i < GROUP_ROWS; i++)
		survivors->rows[survivors->count + i] = survivors->rows[0];
	task.rows = survivors->rows;
	task.count = survivors->count;
	cpu_kernels->dots(&task);
}

static const ProbeTerms *
layer_terms(const ScanBlock *block, uint32_t probe, uint32_t layer)
{
	const ProbeSet *set = block->search->probes;
	return &set->layer_terms[probe * set->layers + layer];
}

void
thin_by_layers(const ScanBlock *block, uint32_t probe, Survivors *survivors, const int32_t *known,
               size_t left[MAX_LAYERS])
{
	const ProbeSet *set = block->search->probes;
	uint32_t summed = known ? block->depth : 0;
	uint16_t *rows = survivors->rows;
	size_t count = survivors->count;
	BlockDots sums, dots;

	for (size_t i = 0; i < count; i++)
		sums[i] = known ? known[rows[i]] : 0;
	for (uint32_t layer = block->depth; layer < set->layers && count > 0; summed = ++layer)
	{
		ProbeTerms terms = *layer_terms(block, probe, layer);
		float threshold = collector_threshold(&block->search->collectors[probe]);
		size_t kept = 0;

		for (size_t i = 0; i < count; i++)
			__builtin_prefetch(block_plane(block, PLANE_LAYER_SCALE + layer, rows[i]));
		survivor_dots(layer_task(block, summed, layer + 1, probe, dots), survivors);
		for (size_t i = 0; i < count; i++)
		{
			RowTerms row = stored_row_terms(set->metric, block->span, PLANE_LAYER_SCALE + layer,
			                                block->first + rows[i]);
			int32_t sum = sums[i] + dots[i];
			float key =
				pruning_key(set->metric == METRIC_COSINE, &terms, &row, (float) (sum + terms.bias));

			rows[kept] = rows[i];
			sums[kept] = sum;
			kept += key <= threshold ? 1 : 0;
		}
		left[layer] = survivors->count = count = kept;
	}
}

/* `high_dots` has an entry for each row of the block, or is NULL if they are not known. */
static void
finish_rows(const ScanBlock *block, uint32_t probe, Survivors *survivors, const int32_t *high_dots)
{
	const ProbeSet *set = block->search->probes;
	const ProbeTerms *terms = &set->probes[probe].level[LEVEL_FULL];
	Collector *collector = &block->search->collectors[probe];
	BlockDots high, low;
	uint16_t rows[REFINE_BATCH];
	size_t waiting = 0;

	for (size_t i = 0; i < survivors->count; i++)
		__builtin_prefetch(block_plane(block, PLANE_FULL_SCALE, survivors->rows[i]));
	if (!high_dots)
		survivor_dots(dot_task(block, PLANE_HIGH, probe, high), survivors);
	survivor_dots(dot_task(block, PLANE_LOW, probe, low), survivors);

	for (size_t i = 0; i < survivors->count; i++)
	{
		uint32_t row = survivors->rows[i];
		int32_t dot = 16 * (high_dots ? high_dots[row] : high[i]) + low[i] + terms->bias;
		RowTerms full =
			stored_row_terms(set->metric, block->span, PLANE_FULL_SCALE, block->first + row);

		float key = pruning_key(set->metric == METRIC_COSINE, terms, &full, (float) dot);

		if (!(key <= collector_threshold(collector)))
			continue;
		prefetch_row(block, PLANE_FINE, row);
		prefetch_row(block, PLANE_FINE_SCALE, row);
		rows[waiting++] = row;
		if (waiting == REFINE_BATCH)
		{
			collect(block, probe, rows, waiting);
			waiting = 0;
		}
	}
	if (waiting > 0)
		collect(block, probe, rows, waiting);
}

/* `first_dots` has the first stage's for each row of the block, or is NULL. */
static void
follow_up(const ScanBlock *block, uint32_t probe, Survivors *survivors, const int32_t *first_dots)
{
	size_t left[MAX_LAYERS];

	if (block->depth > 0)
		thin_by_layers(block, probe, survivors, first_dots, left);
	if (survivors->count > 0)
		finish_rows(block, probe, survivors, block->depth == 0 ? first_dots : NULL);
}

static const RowScale *
first_scales(const ScanBlock *block)
{
	Plane plane = block->depth > 0 ? PLANE_LAYER_SCALE + block->depth - 1 : PLANE_HIGH_SCALE;

	return (const RowScale *) block_plane(block, plane, 0);
}

static DotTask
first_task(const ScanBlock *block, uint32_t probe, int32_t *dots)
{
	if (block->depth > 0)
		return layer_task(block, 0, block->depth, probe, dots);
	return dot_task(block, PLANE_HIGH, probe, dots);
}

static const ProbeTerms *
first_terms(const ScanBlock *block, uint32_t probe)
{
	if (block->depth > 0)
		return layer_terms(block, probe, block->depth - 1);
	return &block->search->probes->probes[probe].level[LEVEL_HIGH];
}

/* Sets `survivors` to the positions in `terms` that the first stage leaves for the probe. */
static void
prune(const ScanBlock *block, uint32_t probe, const BlockTerms *terms, const int32_t *dots,
      size_t count, Survivors *survivors)
{
	const ShardSearch *search = block->search;

	survivors->count =
		cpu_kernels->select_rows(terms, dots, count, first_terms(block, probe),
	                             collector_threshold(&search->collectors[probe]), survivors->rows);
}

/* Leaves the survivors whose estimates are within the threshold. The others are deferred. */
static void
defer_unpromising(const ScanBlock *block, const BlockTerms *terms, const int32_t *dots,
                  const uint16_t *row_of_position, Survivors *survivors)
{
	const ShardSearch *search = block->search;
	DeferredBlock *list =
		survivors->count > 0 && is_deferring(search) ? deferred_add(block, survivors->count) : NULL;

	if (!list)
		return;

	ProbeTerms probe = *first_terms(block, 0);
	float threshold = collector_threshold(search->collectors);
	bool cosine = terms->metric == METRIC_COSINE;
	size_t kept = 0, deferred = 0;

	for (size_t i = 0; i < survivors->count; i++)
	{
		uint16_t at = survivors->rows[i];
		RowTerms row = block_row_terms(terms, at);
		float dot = (float) (dots[at] + probe.bias);

		if ((cosine ? estimated_chord(&probe, &row, dot) : estimated_key(&probe, &row, dot)) <=
		    threshold)
			survivors->rows[kept++] = at;
		else
			list->rows[deferred++] = (DeferredRow){pruning_key(cosine, &probe, &row, dot), dots[at],
			                                       row_of_position ? row_of_position[at] : at};
	}
	survivors->count = kept;
	list->count = deferred;
}

static void
finish_deferred(const DeferredBlock *list)
{
	float threshold = collector_threshold(list->block.search->collectors);
	uint16_t rows[LIST_ROOM(BLOCK_ROWS)];
	Survivors survivors = {0, rows};
	BlockDots dots;

	for (const DeferredRow *row = list->rows; row < list->rows + list->count; row++)
	{
		rows[survivors.count] = row->row;
		dots[row->row] = row->dot;
		survivors.count += row->key <= threshold ? 1 : 0;
	}
	if (survivors.count > 0)
		follow_up(&list->block, 0, &survivors, dots);
}

/* Gives the rows that are not chosen the terms of an empty slot, which pass no test. */
VECTORIZED_TO_512 static void
hide_rows(BlockTerms *restrict terms, const uint8_t *restrict chosen, size_t count)
{
	for (size_t i = 0; i < count; i++)
	{
		terms->base[i] = chosen[i] ? terms->base[i] : NAN;
		terms->weight[i] = chosen[i] ? terms->weight[i] : NAN;
	}
}

/* Starts to fetch what follow_up() begins with. It fetches the rest of a long list as it goes. */
static void
prefetch_survivors(const ScanBlock *block, const Survivors *survivors)
{
	for (size_t i = 0; i < MIN(survivors->count, GROUP_ROWS); i++)
	{
		uint32_t row = survivors->rows[i];

		if (block->depth > 0 && block->depth < block->search->probes->layers)
		{
			prefetch_row(block, PLANE_LAYER + block->depth, row);
			prefetch_row(block, PLANE_LAYER_SCALE + block->depth, row);
			continue;
		}
		if (block->depth > 0)
			prefetch_row(block, PLANE_HIGH, row);
		if (!reads_most_rows(block) || block->depth > 0)
			prefetch_row(block, PLANE_LOW, row);
		prefetch_row(block, PLANE_FULL_SCALE, row);
	}
}

/*
 * Takes the first of `count` probes on from their dots, and returns how many. All are pruned before
 * any is followed up, so that their rows are fetched together.
 */
static uint32_t
finish_probes(const ScanBlock *block, const BlockTerms *terms, uint32_t first, uint32_t count,
              const int32_t *dots, size_t *survived)
{
	size_t stride = DOTS_STRIDE(block->rows);
	uint16_t rows[2 * LIST_ROOM(BLOCK_ROWS)];
	Survivors lists[PROBE_GROUP];
	uint32_t taken = 0;

	for (size_t used = 0; taken < count && used <= LIST_ROOM(BLOCK_ROWS); taken++)
	{
		lists[taken].rows = rows + used;
		prune(block, first + taken, terms, dots + taken * stride, block->rows, &lists[taken]);
		*survived += lists[taken].count;
		defer_unpromising(block, terms, dots, NULL, &lists[taken]);
		prefetch_survivors(block, &lists[taken]);
		used += LIST_ROOM(lists[taken].count);
	}
	for (uint32_t p = 0; p < taken; p++)
		if (lists[p].count > 0)
			follow_up(block, first + p, &lists[p], dots + p * stride);
	return taken;
}

size_t
scan_vectors(const ScanBlock *block)
{
	const ProbeSet *set = block->search->probes;
	size_t survived = 0;
	size_t stride = DOTS_STRIDE(block->rows);
	_Alignas(CHUNK_BYTES) int32_t dots[round_up(MIN(set->count, PROBE_GROUP), 4) * stride];
	BlockTerms terms;

	cpu_kernels->read_terms(set->metric, first_scales(block),
	                        (const float *) block_plane(block, PLANE_NORM, 0), block->rows, &terms);
	if (block->chosen)
		hide_rows(&terms, block->chosen, block->rows);
	for (uint32_t first = 0; first < set->count; first += PROBE_GROUP)
	{
		DotTask task = first_task(block, first, dots);

		task.chunks_fit = chunks_fit + first;
		task.probes = MIN(PROBE_GROUP, set->count - first);
		task.next_plane = first == 0 && reads_most_rows(block)
		                      ? block_plane(block, second_plane(block), 0)
		                      : task.plane;
		cpu_kernels->dots(&task);
		for (uint32_t p = 0; p < task.probes;)
			p += finish_probes(block, &terms, first + p, task.probes - p, dots + p * stride,
			                   &survived);
	}
	return survived;
}

/* The chosen rows are packed together, and filled up to whole words with empty slots. */
size_t
scan_picked_vectors(const ScanBlock *block)
{
	const ProbeSet *set = block->search->probes;
	size_t survived = 0;
	RowScale scales[BLOCK_ROWS];
	float norms[BLOCK_ROWS];
	BlockDots dots;
	BlockTerms terms;
	uint16_t picked_rows[LIST_ROOM(BLOCK_ROWS)], left_rows[LIST_ROOM(BLOCK_ROWS)];
	Survivors picked = {0, picked_rows}, survivors = {0, left_rows};

	for (uint32_t first = 0; first < block->rows; first += WORD_ROWS)
		for (uint32_t word = chosen_word(block->chosen + first); word; word &= word - 1)
		{
			uint32_t row = first + __builtin_ctz(word);

			scales[picked.count] = first_scales(block)[row];
			if (set->metric != METRIC_COSINE)
				norms[picked.count] = ((const float *) block_plane(block, PLANE_NORM, 0))[row];
			picked.rows[picked.count++] = row;
		}

	size_t padded = round_up(picked.count, WORD_ROWS);

	for (size_t i = picked.count; i < padded; i++)
	{
		scales[i] = (RowScale){0};
		norms[i] = 0;
		dots[i] = 0;
	}
	cpu_kernels->read_terms(set->metric, scales, norms, padded, &terms);
	for (uint32_t probe = 0; probe < set->count; probe++)
	{
		survivor_dots(first_task(block, probe, dots), &picked);
		prune(block, probe, &terms, dots, padded, &survivors);
		survived += survivors.count;
		defer_unpromising(block, &terms, dots, picked.rows, &survivors);
		for (size_t i = 0; i < survivors.count; i++)
			survivors.rows[i] = picked.rows[survivors.rows[i]];
		if (survivors.count > 0)
			follow_up(block, probe, &survivors, NULL);
	}
	return survived;
}

/*
 * Whether AVX2 may sum a whole chunk of nibbles in 16 bits with this probe; nearly every real one
 * passes. Each such sum takes two bytes of every word of the chunk, from both halves of the code.
 */
static bool
chunk_sums_fit(const int8_t *codes, size_t code_half)
{
	for (size_t chunk = 0; chunk < code_half; chunk += CHUNK_BYTES)
	{
		int sums[2][2] = {0}; /* [which two bytes][sign] */
		for (size_t at = chunk; at < 2 * code_half; at += code_half)
			for (size_t i = 0; i < CHUNK_BYTES; i++)
				sums[i / 2 % 2][codes[at + i] < 0] += abs(codes[at + i]);
		if (15 * MAX(MAX(sums[0][0], sums[0][1]), MAX(sums[1][0], sums[1][1])) > INT16_MAX)
			return false;
	}
	return true;
}

void
stages_begin(const ShardSearch *search)
{
	const ProbeSet *set = search->probes;
	size_t layer_half = (size_t) set->layers * CHUNK_BYTES;

	for (size_t p = 0; set->count > 1 && p < set->count; p++)
		chunks_fit[p] = chunk_sums_fit(set->codes + p * 2 * set->code_half, set->code_half) &&
		                chunk_sums_fit(set->layer_codes + p * 2 * layer_half, layer_half);
	deferred_begin(search);
}

void
stages_end(void)
{
	deferred_end(finish_deferred);
}
