#include "engine/cache/fit.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/background.h"
#include "engine/codec/codec.h"
#include "engine/codec/vector.h"

/* Holds copies of all that it needs, as the cache may change or go while it runs. */
typedef struct Fit
{
	Errand errand;
	Cache *cache; /* has been freed if the errand is cancelled */
	uint32_t dims;
	float *directions; /* [capacity][dims] */
	size_t capacity;
	size_t count;
	uint8_t *records; /* for a review: [capacity], to be decoded into the directions */
	CodeLayout layout;
	Codebook incumbent; /* the cache's own or a relative's; has no centre if there is none */
	Codebook fitted;    /* the result; has no centre if the incumbent is good enough */
} Fit;

static void
decode_records(Fit *fit)
{
	fit->count = decode_directions(&fit->layout, fit->records, fit->capacity, fit->directions);
	for (size_t r = 0; r < fit->count; r++)
		vector_add_scaled(fit->directions + r * fit->dims, 1, fit->incumbent.centre, fit->dims);
}

static void
run_fit(Errand *errand)
{
	Fit *fit = (Fit *) errand;

	if (fit->records)
		decode_records(fit);
	fit->fitted = codebook_fit(fit->directions, fit->count, fit->dims);
	if (fit->incumbent.centre &&
	    !codebook_is_outdated(&fit->incumbent, &fit->fitted, fit->directions, fit->count))
		codebook_free(&fit->fitted);
}

static void
free_fit(Fit *fit)
{
	free_zeroed(fit->directions, fit->capacity * fit->dims * sizeof(float));
	free_zeroed(fit->records, fit->capacity * fit->layout.record_bytes);
	codebook_free(&fit->incumbent);
	codebook_free(&fit->fitted);
	free(fit);
}

static void
set_layout(Cache *cache)
{
	CodeLayout layout = layout_for(cache->key.shape, true);

	store_set_layout(&cache->store, layout_with_tags(layout, count_tags(cache->tags)));
	cache_recount(cache);
}

static void
finish_fit(Errand *errand)
{
	Fit *fit = (Fit *) errand;
	Cache *cache = errand->is_cancelled ? NULL : fit->cache;

	if (cache && fit->records)
	{
		codebook_free(&cache->review.better);
		if (fit->fitted.centre)
			cache->review.better = codebook_copy(&fit->fitted);
		cache_recount(cache);
	}
	else if (cache)
	{
		cache->codebook = codebook_copy(fit->fitted.centre ? &fit->fitted : &fit->incumbent);
		set_layout(cache);
	}
	if (cache)
		cache->review.running = NULL;
	free_fit(fit);
}

static Fit *
new_fit(Cache *cache, size_t rows)
{
	Fit *fit = allocate_zeroed(1, sizeof(Fit));

	fit->errand = (Errand){.run = run_fit, .finish = finish_fit};
	fit->cache = cache;
	fit->dims = cache->key.shape.dims;
	fit->capacity = MIN(rows, MOST_ROWS_TO_FIT);
	fit->directions = allocate_zeroed(fit->capacity * fit->dims, sizeof(float));
	return fit;
}

static void
start_fit(Fit *fit, size_t rows)
{
	Review *review = &fit->cache->review;

	assert(!review->running);
	review->running = &fit->errand;
	review->rows = rows;
	review->changes = 0;
	background_add(&fit->errand);
}

/* The codebook of the family's largest cache. Equal codebooks let one scan cover all of them. */
static const Codebook *
family_codebook(const Cache *cache)
{
	CacheList all = all_caches();
	const Cache *largest = NULL;

	for (size_t i = 0; cache->family && i < all.count; i++)
	{
		const Cache *other = all.items[i];

		if (other->family == cache->family && other->key.database == cache->key.database &&
		    other->codebook.centre && other->codebook.dims == cache->key.shape.dims &&
		    (!largest || other->map.row_count > largest->map.row_count))
			largest = other;
	}
	return largest ? &largest->codebook : NULL;
}

static void
pick_directions(Fit *fit, const float *values, const uint16_t *offsets, size_t rows)
{
	for (size_t pick = 0; pick < fit->capacity; pick++)
	{
		size_t row = pick * rows / fit->capacity;
		const float *value = values + row * fit->dims;
		double norm = offsets[row] & ROW_UNBOUNDED ? 0 : vector_norm(value, fit->dims);

		if (!(norm > 0 && isfinite(norm)))
			continue;
		for (size_t i = 0; i < fit->dims; i++)
			fit->directions[fit->count * fit->dims + i] = (float) (value[i] / norm);
		fit->count++;
	}
}

void
fit_first_rows(Cache *cache, const void *values, const uint16_t *offsets, size_t rows)
{
	bool needed = cache->key.shape.element == ELEMENT_FLOAT && !cache->codebook.centre;
	const Codebook *shared = needed ? family_codebook(cache) : NULL;

	assert(cache->store.capacity == 0 && rows > 0);
	if (shared && rows < FEWEST_ROWS_TO_FIT)
		cache->codebook = codebook_copy(shared);
	else if (needed)
	{
		Fit *fit = new_fit(cache, rows);

		if (shared)
			fit->incumbent = codebook_copy(shared);
		pick_directions(fit, values, offsets, rows);
		start_fit(fit, rows);
		return;
	}
	set_layout(cache);
}

bool
awaits_codebook(const Cache *cache)
{
	return cache->review.running && !cache->codebook.centre;
}

void
fit_review(Cache *cache)
{
	size_t slots_used = cache->map.slots_used;

	if (!cache->codebook.centre || cache->review.running || slots_used == 0 ||
	    cache->review.changes < MAX(cache->review.rows / 2, FEWEST_ROWS_TO_FIT))
		return;

	Fit *fit = new_fit(cache, slots_used);

	fit->layout = cache->store.layout;
	fit->records = cache_sample(cache, fit->capacity);
	fit->incumbent = codebook_copy(&cache->codebook);
	if (fit->records)
		start_fit(fit, cache->map.row_count);
	else
		free_fit(fit);
}
