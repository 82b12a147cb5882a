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

static Model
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

	Model model = model_fit(sample.values, sample.count, dims, expected);
	free_zeroed(sample.values, sample.bytes);
	return model;
}

void
fit_first_rows(Gallery *gallery, const void *values, const uint16_t *offsets, size_t rows,
               size_t expected)
{
	uint32_t dims = dims_of(gallery->key.shape);

	if (dims != HASH_DIMS && !gallery->model.centre)
	{
		gallery->model = fit_to_values(values, offsets, rows, dims, expected);
		gallery->rows_reviewed = rows;
		gallery->changes = 0;
	}
	store_set_layout(&gallery->store, layout_for(dims, gallery->model.axis_count, true));
}

/* Decodes rows from all over the gallery. */
static Status
sample_gallery(Gallery *gallery, Directions *sample)
{
	const Layout *layout = &gallery->store.layout;
	const RowMap *map = &gallery->map;
	size_t picks = MIN(map->slots_used, MOST_ROWS_TO_FIT);
	uint32_t slots[MOST_ROWS_TO_FIT];
	float centred[2 * layout->half];
	Transfer transfer = {TO_HOST, slots, picks, allocate_zeroed(picks, layout->record_bytes)};

	for (size_t pick = 0; pick < picks; pick++)
		slots[pick] = pick * map->slots_used / picks;
	Status status = store_transfer(&gallery->store, &transfer);

	*sample = directions_for(picks, layout->dims);
	for (size_t pick = 0; pick < picks && status == STATUS_SUCCESS; pick++)
	{
		if (decode_record(layout, transfer.records + pick * layout->record_bytes, centred).spread ==
		    0)
			continue;
		for (size_t i = 0; i < layout->dims; i++)
			sample->values[sample->count * layout->dims + i] =
				centred[i] + gallery->model.centre[i];
		sample->count++;
	}
	free_zeroed(transfer.records, picks * layout->record_bytes);
	return status;
}

static Status
replace_outdated_model(Gallery *gallery, bool reloading_anyway)
{
	Directions sample;
	Status status = sample_gallery(gallery, &sample);

	if (status == STATUS_SUCCESS)
	{
		Model fitted = model_fit(sample.values, sample.count, dims_of(gallery->key.shape),
		                         gallery->map.row_count);
		if (reloading_anyway ||
		    model_is_outdated(&gallery->model, &fitted, sample.values, sample.count))
		{
			model_free(&gallery->model);
			gallery->model = fitted;
			gallery_empty(gallery);
		}
		else
			model_free(&fitted);
	}
	free_zeroed(sample.values, sample.bytes);
	return status;
}

Status
fit_review(Gallery *gallery)
{
	size_t rows = gallery->map.row_count;
	bool sparse = gallery->map.slots_used > 4 * rows + FEWEST_ROWS_TO_FIT;
	Status status = STATUS_SUCCESS;

	if (!sparse && gallery->changes < (int64_t) MAX(gallery->rows_reviewed / 2, FEWEST_ROWS_TO_FIT))
		return status;
	if (gallery->model.centre)
		status = replace_outdated_model(gallery, sparse);
	else if (sparse)
		gallery_empty(gallery);

	/* The reload of an emptied gallery is no change. */
	gallery->rows_reviewed = rows;
	gallery->changes = gallery->stamp == 0 ? -(int64_t) rows : 0;
	return status;
}
