/* Layers bound every row at every depth, and searches through them miss nothing. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "common/distance.h"
#include "common/service/memory.h"
#include "engine/base/pool.h"
#include "engine/codec/codec.h"
#include "engine/codec/layers.h"
#include "engine/codec/vector.h"
#include "engine/contract.h"
#include "engine/cpu/kernels.h"
#include "engine/samples.h"

#define FIRST_PROBE 1000000000
#define SAMPLE_ROWS 2400
#define MEGABYTE (1 << 20)

typedef struct Coded
{
	Codebook codebook;
	LayerAxes axes;
	CodeLayout layout;
} Coded;

static Channel channel;
static int gpus;

static Coded
fit_to(Kind kind, uint32_t dims)
{
	float *rows = make_rows(kind, FLOAT_SHAPE(dims), 0, SAMPLE_ROWS);

	for (float *row = rows; row < rows + SAMPLE_ROWS * dims; row += dims)
	{
		double norm = vector_norm(row, dims);

		for (uint32_t i = 0; i < dims; i++)
			row[i] = (float) (row[i] / norm);
	}

	Coded coded = {.codebook = codebook_fit(rows, SAMPLE_ROWS, dims)};

	for (float *row = rows; row < rows + SAMPLE_ROWS * dims; row += dims)
		vector_add_scaled(row, -1, coded.codebook.centre, dims);
	coded.axes = layer_axes_fit((CentredRows){rows, SAMPLE_ROWS, dims});
	free(rows);
	return coded;
}

static int
nibble_at(const Coded *coded, const uint8_t *record, size_t axis)
{
	uint8_t both =
		record[coded->layout.offset[PLANE_LAYER + axis / AXES_PER_LAYER] + axis % CHUNK_BYTES];

	return axis % AXES_PER_LAYER < CHUNK_BYTES ? both & 15 : both >> 4;
}

static RowScale
scale_at(const Coded *coded, const uint8_t *record, uint32_t layer)
{
	RowScale scale;

	memcpy(&scale, record + coded->layout.offset[PLANE_LAYER_SCALE + layer], sizeof scale);
	return scale;
}

/* Checks every depth, and returns how far the bound of `layer` is below the squared chord. */
static double
check_bounds(const Coded *coded, const uint8_t *record, const float *row, const float *probe,
             const uint8_t *probe_record, uint32_t layer)
{
	static Scratch scratch;
	uint32_t layers = coded->axes.layers;
	ProbeSet set = probe_set_make(&scratch, &coded->layout, METRIC_COSINE, 1, layers);
	ProbeRequest request = {
		.value = probe_record ? NULL : probe, .record = probe_record, .want = 1};
	double chord = 2 * face_distance(METRIC_COSINE, probe, row, coded->axes.dims), gap = NAN;
	int32_t dot = 0;

	probe_prepare(&set, 0, &coded->layout, &coded->codebook, &request);
	prepare_layers(&set, 0, &coded->axes);
	for (uint32_t l = 0; l < layers && request.coverage == COVER_BOUNDED && !isnan(chord); l++)
	{
		RowTerms terms = row_terms(METRIC_COSINE, scale_at(coded, record, l), 0);

		for (size_t a = 0; a < AXES_PER_LAYER; a++)
			dot += nibble_at(coded, record, l * AXES_PER_LAYER + a) *
			       set.layer_codes[(a / CHUNK_BYTES * layers + l) * CHUNK_BYTES + a % CHUNK_BYTES];

		float bound =
			lower_chord(&set.layer_terms[l], &terms, (float) (dot + set.layer_terms[l].bias));

		CHECK(bound <= chord);
		gap = l == layer ? chord - bound : gap;
	}
	return gap;
}

/* Points along what the layers lost of the row, where Cauchy-Schwarz has no slack. */
static void
make_worst_probe(const Coded *coded, const uint8_t *record, const float *row, uint32_t layer,
                 float *probe)
{
	uint32_t dims = coded->axes.dims;
	float centred[dims], scale = from_bfloat16(scale_at(coded, record, layer).scale);

	centre_direction(&coded->codebook, row, vector_norm(row, dims), centred);
	memcpy(probe, centred, sizeof centred);
	for (size_t a = 0; a < (size_t) (layer + 1) * AXES_PER_LAYER; a++)
	{
		const float *axis = coded->axes.axes + a * dims;
		float exact = vector_dot(axis, centred, dims);
		float lost =
			exact - scale * coded->axes.steps[a] * (float) (nibble_at(coded, record, a) - 8);

		vector_add_scaled(probe, lost / 0.11f - exact, axis, dims);
	}
}

static void
check_kind(const Coded *coded, Kind kind, bool must_be_tight)
{
	uint32_t dims = coded->axes.dims;
	size_t bytes = coded->layout.record_bytes;
	float *rows = make_rows(kind, FLOAT_SHAPE(dims), FIRST_PROBE, PANEL_ROWS), worst[dims];
	uint8_t *records = allocate_zeroed(PANEL_ROWS, bytes);
	bool is_bounded[PANEL_ROWS];

	for (size_t r = 0; r < PANEL_ROWS; r++)
		is_bounded[r] =
			encode_row(&coded->layout, &coded->codebook, rows + r * dims, records + r * bytes);
	for (int is_encoded = 0; is_encoded < 2; is_encoded++)
	{
		if (is_encoded)
			encode_layers(&coded->axes, &coded->layout, records, PANEL_ROWS);
		for (size_t r = 0; r < PANEL_ROWS; r++)
		{
			const uint8_t *record = records + r * bytes;
			const float *row = rows + r * dims;
			uint32_t layer = r % coded->axes.layers;

			if (!is_bounded[r] || vector_norm(row, dims) == 0)
				continue;
			for (size_t p = 0; p < PANEL_ROWS; p += 3)
				for (int by_record = 0; by_record < 2; by_record++)
					check_bounds(coded, record, row, rows + p * dims,
					             by_record ? records + p * bytes : NULL, 0);
			make_worst_probe(coded, record, row, layer, worst);

			double gap = check_bounds(coded, record, row, worst, NULL, layer);

			CHECK(!must_be_tight || !is_encoded || gap < 0.1);
		}
	}
	free(records);
	free(rows);
}

/* Rows of the other kinds stand for drift, heavy tails and hard numbers. */
static void
bounds_hold_for_any_rows(Kind fitted_kind, uint32_t dims, uint32_t layers)
{
	Coded coded = fit_to(fitted_kind, dims);

	snprintf(rig_case, sizeof rig_case, "axes of kind %d in %u dimensions", fitted_kind, dims);
	CHECK(coded.axes.layers == layers);
	for (int fine = 0; fine < 2 && layers > 0; fine++)
		for (Kind kind = 0; kind < KIND_COUNT; kind++)
		{
			snprintf(rig_case, sizeof rig_case, "kind %d under axes of kind %d in %u dimensions",
			         kind, fitted_kind, dims);
			coded.layout = layout_with_layers(layout_for(FLOAT_SHAPE(dims), fine), layers);
			check_kind(&coded, kind, fine && kind == fitted_kind && kind >= KIND_SLOPING);
		}
	codebook_free(&coded.codebook);
	layer_axes_free(&coded.axes);
}

static Table
load_table(const char *name, uint32_t number, Kind kind, uint32_t dims, size_t rows)
{
	Table table = {{1, number, 1, FLOAT_SHAPE(dims), gpus ? PLACE_GPU : PLACE_CPU, {0}},
	               1,
	               make_rows(kind, FLOAT_SHAPE(dims), 0, rows),
	               rows};

	snprintf(rig_case, sizeof rig_case, "%s", name);
	CHECK(rig_load(&channel, table.key, 1, table.values, rows) == STATUS_SUCCESS);
	return table;
}

static uint32_t
settled_axes(const Table *table)
{
	return rig_settled_cache(&channel, table->key.table).layer_axes;
}

static float *
row_of(const Table *table, size_t row)
{
	return (float *) table->values + row * table->key.shape.dims;
}

static size_t
check_rows(const Table *table, Metric metric, size_t first, uint32_t count, uint64_t want,
           double limit)
{
	return check_search(&channel, table, request_for(table, metric, count, want, limit),
	                    row_of(table, first));
}

static void
replace_rows(Table *table, Kind kind, size_t first, size_t count)
{
	PatchRequest patch = {.key = table->key, .from = table->stamp, .to = table->stamp + 1};

	fill_rows(row_of(table, first), kind, table->key.shape, FIRST_PROBE + first, count);
	CHECK(rig_patch(&channel, patch,
	                (RigRows){.first = first, .count = count, .values = row_of(table, first)}) ==
	      STATUS_SUCCESS);
	table->stamp++;
}

/* The thresholds take a scan to each depth, and to none. */
static void
every_depth_on_every_kernel(void)
{
	static const double limits[] = {0.3, 0.6, 0.72, INFINITY};
	Table table = load_table("every depth", 1, KIND_SLOPING, 512, 66000);
	const CpuKernels *fastest = cpu_kernels;
	size_t turn = 0;

	CHECK(settled_axes(&table) == 384);
	for (size_t i = 0; all_cpu_kernels[i]; i++)
		for (size_t l = 0; l < 4 && all_cpu_kernels[i]->supported(); l++)
			for (uint32_t count = 1; count <= 5; count += 4, turn++)
			{
				cpu_kernels = all_cpu_kernels[i];
				snprintf(rig_case, sizeof rig_case, "%u probes within %g on %s", count, limits[l],
				         cpu_kernels->name);
				CHECK(check_rows(&table, METRIC_COSINE, 2003 * turn, count, 10, limits[l]) <=
				      14 * (size_t) count);
			}
	cpu_kernels = fastest;
	check_rows(&table, METRIC_L2, 7, 20, 3, INFINITY);
	check_rows(&table, METRIC_IP, 7, 1, 3000, INFINITY);
	free(table.values);
}

/* Each number of probes has a kernel, and the thresholds take it to each depth. */
static void
every_depth_on_a_gpu(void)
{
	static const double limits[] = {0.3, 0.6, 0.72, INFINITY};
	static const uint32_t counts[] = {1, 3, 8, 16};
	Table table = load_table("every depth", 1, KIND_SLOPING, 400, 80000);

	CHECK(settled_axes(&table) == 384);
	for (size_t turn = 0; turn < 32; turn++)
	{
		uint32_t count = counts[turn / 4 % 4];
		double limit = limits[turn % 4];
		uint64_t want = turn % 7 == 1 && limit < 1 ? WANT_ALL : 10;

		rig_scale_down(turn >= 16);
		snprintf(rig_case, sizeof rig_case, "turn %zu: %u probes within %g", turn, count, limit);
		CHECK(check_rows(&table, METRIC_COSINE, 2003 * turn, count, want, limit) <=
		      14 * (size_t) count);
	}
	check_rows(&table, METRIC_L2, 7, 20, 3, INFINITY);
	check_rows(&table, METRIC_IP, 7, 1, 1000, INFINITY);
	free(table.values);
}

static void
new_rows_are_found_before_and_after_their_layers(void)
{
	Table table = load_table("new rows", 2, KIND_SLOPING, 352, 46000);

	/* The first of these come while the axes are fitted and the layers encoded. */
	for (size_t first = 0; first == 0 || rig_cache(&channel, 2).awaits_layers; first += 800)
	{
		replace_rows(&table, KIND_SLOPING, first % 40000, 16);
		check_rows(&table, METRIC_COSINE, first % 40000, 1, 2, 0.5);
		usleep(50000);
	}
	CHECK(settled_axes(&table) == 256);
	for (Kind kind = 0; kind < KIND_COUNT; kind++)
	{
		replace_rows(&table, kind, (size_t) 4000 * kind, 200);
		check_rows(&table, METRIC_COSINE + kind % 4, (size_t) 4000 * kind, 2, 5, INFINITY);
	}
	/* The engine looks for blank rows once a second. */
	usleep(1300000);
	for (Kind kind = 0; kind < KIND_COUNT; kind++)
		check_rows(&table, METRIC_COSINE + (kind + 1) % 4, (size_t) 4000 * kind + 1, 1, 5,
		           INFINITY);
	free(table.values);
}

static void
axes_follow_the_rows(void)
{
	Table table = load_table("drift", 3, KIND_ISOTROPIC, 192, 25000);

	CHECK(settled_axes(&table) == 0);
	replace_rows(&table, KIND_SLOPING, 0, table.rows);
	CHECK(settled_axes(&table) == 128);
	check_rows(&table, METRIC_COSINE, 0, 70, 10, INFINITY);

	replace_rows(&table, KIND_ISOTROPIC, 0, table.rows);
	check_rows(&table, METRIC_COSINE, 0, 3, 10, INFINITY);
	for (double end = seconds_now() + 60; settled_axes(&table) > 0; usleep(10000))
		CHECK(seconds_now() < end);

	/* The engine then stops in the middle of a fit. */
	replace_rows(&table, KIND_SLOPING, 0, table.rows);
	free(load_table("drift", 4, KIND_SLOPING, 192, 25000).values);
	CHECK(rig_cache(&channel, 4).awaits_layers);
	usleep(20000);
	free(table.values);
}

/* Only a cache too large for a plain join has layers: so it shrinks. */
static void
pairs(void)
{
	Table table = load_table("pairs", 4, KIND_SLOPING, 192, 25000);

	CHECK(settled_axes(&table) == 128);
	table.rows = 2400;
	CHECK(rig_begin_sweep(&channel, table.key, ++table.stamp, table.rows) == STATUS_SUCCESS);
	CHECK(rig_end_sweep(&channel, table.stamp, table.rows) == STATUS_SUCCESS);
	CHECK(settled_axes(&table) == 128);

	size_t candidates = check_pairs(&channel, &table, METRIC_COSINE, 0.7);

	CHECK(candidates > 0 && candidates < 2000);
	free(table.values);
}

static void
layers_give_way_to_other_caches_and_return(void)
{
	Table table = load_table("room", 1, KIND_SLOPING, 192, 25000);

	CHECK(settled_axes(&table) == 128);

	Table other = load_table("room", 2, KIND_ISOTROPIC, 96, 86000);

	CHECK(settled_axes(&table) == 0 && rig_cache(&channel, 1).spare_bytes == 0);
	check_rows(&table, METRIC_COSINE, 0, 2, 10, 0.6);
	CHECK(rig_call(&channel, OP_EVICT, &(CacheFilter){.database = 1, .table = 2},
	               sizeof(CacheFilter)) == STATUS_SUCCESS);
	CHECK(settled_axes(&table) == 128);
	check_rows(&table, METRIC_COSINE, 0, 2, 10, 0.6);
	free(other.values);
	free(table.values);
}

static void
with_engine(int64_t memory, void (*test)(void))
{
	ServiceSettings settings = rig_settings(gpus);

	settings.cpu_memory_limit = memory * MEGABYTE;
	rig_start(settings);
	channel = rig_connect();
	test();
	channel_close(&channel);
	rig_stop();
}

int
main(int argc, char **argv)
{
	gpus = argc > 1 && strcmp(argv[1], "gpu") == 0;
	rig_scale_down(true);
	with_engine(1024, gpus ? every_depth_on_a_gpu : every_depth_on_every_kernel);
	gpus *= 2;
	with_engine(1024, new_rows_are_found_before_and_after_their_layers);
	with_engine(1024, axes_follow_the_rows);
	with_engine(1024, pairs);
	if (gpus)
		return 0;
	with_engine(20, layers_give_way_to_other_caches_and_return);

	bounds_hold_for_any_rows(KIND_SLOPING, 700, 4);
	bounds_hold_for_any_rows(KIND_STEEP, 500, 2);
	bounds_hold_for_any_rows(KIND_STEEP, 171, 1);
	bounds_hold_for_any_rows(KIND_DUPLICATES, 256, 1);
	bounds_hold_for_any_rows(KIND_SPIKES, 256, 1);
	bounds_hold_for_any_rows(KIND_ISOTROPIC, 512, 0);
	return 0;
}
