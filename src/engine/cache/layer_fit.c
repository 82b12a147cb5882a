#include "engine/cache/layer_fit.h"

#include "engine/codec/codec.h"

/* Holds copies of all that it needs, as the cache may change or go while it runs. */
static struct
{
	Errand errand;
	Cache *cache; /* NULL if no fit runs; has been freed if the errand is cancelled */
	void (*done)(void);
	CodeLayout layout;
	uint8_t *records;
	size_t count;
	LayerAxes axes; /* the cache's own, and then the result */
	bool is_better;
} fit;

static size_t
sample_rows(const Cache *cache)
{
	return rows_for_layer_axes(cache->key.shape.dims, cache->map.row_count);
}

bool
layer_fit_is_due(const Cache *cache)
{
	const Layering *layering = &cache->layering;

	return cache->stamp > 0 && !layering->fitting && sample_rows(cache) > 0 &&
	       layering->changes >= layering->fitted_rows / 2;
}

static void
run_fit(Errand *errand)
{
	size_t dims = fit.layout.shape.dims;
	CentredRows sample = {allocate_zeroed(fit.count * dims, sizeof(float)), 0, dims};

	(void) errand;
	sample.count = decode_directions(&fit.layout, fit.records, fit.count, sample.rows);
	free_zeroed(fit.records, fit.count * fit.layout.record_bytes);

	LayerAxes fitted = layer_axes_fit(sample);

	fit.is_better = layer_axes_are_outdated(&fit.axes, &fitted, sample);
	layer_axes_free(&fit.axes);
	fit.axes = fitted;
	centred_rows_free(&sample);
}

static void
finish_fit(Errand *errand)
{
	Cache *cache = errand->is_cancelled ? NULL : fit.cache;

	if (cache)
		cache->layering.fitting = NULL;
	if (cache && fit.is_better)
	{
		store_drop_tier(&cache->store, TIER_LAYERS);
		layer_axes_free(&cache->layering.axes);
		cache->layering.axes = layer_axes_copy(&fit.axes);
		cache_recount(cache);
	}
	layer_axes_free(&fit.axes);
	fit.cache = NULL;
	fit.done();
}

void
layer_fit_start(Cache *cache, void (*done)(void))
{
	if (fit.cache || !(fit.records = cache_sample(cache, sample_rows(cache))))
		return;
	fit.errand = (Errand){.run = run_fit, .finish = finish_fit};
	fit.cache = cache;
	fit.done = done;
	fit.layout = cache->store.layout;
	fit.count = sample_rows(cache);
	fit.axes = layer_axes_copy(&cache->layering.axes);
	cache->layering.fitting = &fit.errand;
	cache->layering.fitted_rows = cache->map.row_count;
	cache->layering.changes = 0;
	background_add_long(&fit.errand);
}
