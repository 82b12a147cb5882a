#include "engine/cache/fit.h"

#include <stdlib.h>

#include "engine/codec/codec.h"
#include "engine/codec/vector.h"

typedef struct Directions
{
	float *values; /* [count][dims] */
	size_t count;
	size_t bytes;
} Directions;

static Directions
directions_for(size_t rows, uint32_t dims)
{
	size_t bytes = MIN(rows, MOST_ROWS_TO_FIT) * dims * sizeof(float);
	return (Directions){allocate_zeroed(bytes, 1), 0, bytes};
}

static Codebook
fit_to_values(const float *values, const uint16_t *offsets, size_t rows, uint32_t dims,
              size_t expected)
{
	Directions sample = directions_for(rows, dims);
	size_t picks = MIN(rows, MOST_ROWS_TO_FIT);

	for (size_t pick = 0; pick < picks; pick++)
	{
		size_t row = pick * rows / picks;
		double norm = offsets[row] & ROW_UNBOUNDED ? 0 : vector_norm(values + row * dims, dims);
		if (!(norm > 0 && isfinite(norm)))
			continue;
		for (size_t i = 0; i < dims; i++)
			sample.values[sample.count * dims + i] = (float) (values[row * dims + i] / norm);
		sample.count++;
	}

	Codebook codebook = codebook_fit(sample.values, sample.count, dims, expected);
	free_zeroed(sample.values, sample.bytes);
	return codebook;
}

void
fit_first_rows(Cache *cache, const void *values, const uint16_t *offsets, size_t rows,
               size_t expected)
{
	Shape shape = cache->key.shape;

	if (shape.element == ELEMENT_FLOAT && !cache->codebook.centre)
	{
		cache->codebook = fit_to_values(values, offsets, rows, shape.dims, expected);
		cache->rows_reviewed = rows;
		cache->changes = 0;
	}
	store_set_layout(&cache->store, layout_for(shape, cache->codebook.axis_count, true));
}

/* Decodes rows from all over the cache. */
static Status
sample_cache(Cache *cache, Directions *sample)
{
	const CodeLayout *layout = &cache->store.layout;
	const RowMap *map = &cache->map;
	size_t picks = MIN(map->slots_used, MOST_ROWS_TO_FIT);
	uint32_t slots[MOST_ROWS_TO_FIT];
	float centred[2 * layout->half];
	Transfer transfer = {TO_HOST, slots, picks, allocate_zeroed(picks, layout->record_bytes)};

	for (size_t pick = 0; pick < picks; pick++)
		slots[pick] = pick * map->slots_used / picks;
	Status status = store_transfer(&cache->store, &transfer);

	*sample = directions_for(picks, layout->shape.dims);
	for (size_t pick = 0; pick < picks && status == STATUS_SUCCESS; pick++)
	{
		if (decode_record(layout, transfer.records + pick * layout->record_bytes, centred)
		        .centred_norm == 0)
			continue;
		for (size_t i = 0; i < layout->shape.dims; i++)
			sample->values[sample->count * layout->shape.dims + i] =
				centred[i] + cache->codebook.centre[i];
		sample->count++;
	}
	free_zeroed(transfer.records, picks * layout->record_bytes);
	return status;
}

static Status
replace_outdated_codebook(Cache *cache, bool reloading_anyway)
{
	Directions sample;
	Status status = sample_cache(cache, &sample);

	if (status == STATUS_SUCCESS)
	{
		Codebook fitted =
			codebook_fit(sample.values, sample.count, cache->key.shape.dims, cache->map.row_count);
		if (reloading_anyway ||
		    codebook_is_outdated(&cache->codebook, &fitted, sample.values, sample.count))
		{
			codebook_free(&cache->codebook);
			cache->codebook = fitted;
			cache_empty(cache);
		}
		else
			codebook_free(&fitted);
	}
	free_zeroed(sample.values, sample.bytes);
	return status;
}

Status
fit_review(Cache *cache)
{
	size_t rows = cache->map.row_count;
	bool sparse = cache->map.slots_used > 4 * rows + FEWEST_ROWS_TO_FIT;
	Status status = STATUS_SUCCESS;

	if (!sparse && cache->changes < (int64_t) MAX(cache->rows_reviewed / 2, FEWEST_ROWS_TO_FIT))
		return status;
	if (cache->codebook.centre)
		status = replace_outdated_codebook(cache, sparse);
	else if (sparse)
		cache_empty(cache);

	/* The reload of an emptied cache is no change. */
	cache->rows_reviewed = rows;
	cache->changes = cache->stamp == 0 ? -(int64_t) rows : 0;
	return status;
}
