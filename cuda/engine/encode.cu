/*
 * Encoding on the card. The host only copies the values to pinned memory and takes their norms on
 * the way, so it knows which rows are unbounded without waiting for the card.
 */
#include <assert.h>
#include <stdlib.h>

#include "engine/gpu.h"
#include "engine/kernel.cuh"

extern "C"
{
#include "engine/base/pool.h"
#include "engine/codec/vector.h"
}

#define THREADS 256
#define LANE_AXES (MAX_AXES / WARP)

/* Axes whose loads are in flight together. One at a time, the warp would mostly wait. */
#define AXES_AT_ONCE 8

/* The host encodes so many rows in the time that the two further launches take. */
#define FEWEST_ROWS 8

/* Values that take a thread some tens of microseconds to copy, which is worth waking it for. */
#define STAGE_PIECE_BYTES (256 << 10)

/* The pointers are the device's. */
typedef struct Encoding
{
	CodeLayout layout;
	size_t count;
	float *values;       /* [count][dims]; replaced by the centred directions */
	const double *norms; /* NaN for an unbounded row */
	const float *centre;
	const float *axes;
	const int64_t *tags;
	const uint8_t *nulls;
	uint8_t *records; /* zeroed */
} Encoding;

template <typename Number>
DEVICE Number
warp_sum(Number value)
{
	for (int lanes = 1; lanes < WARP; lanes *= 2)
		value += __shfl_xor_sync(ALL_LANES, value, lanes);
	return value;
}

DEVICE float
warp_max(float value)
{
	for (int lanes = 1; lanes < WARP; lanes *= 2)
		value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, lanes));
	return value;
}

/* Writes the dimension's fine code, adds its errors, and returns its 8-bit code. */
DEVICE int8_t
split_dimension(const CodeLayout *layout, const float *centred, uint32_t i, float factor,
                uint8_t *record, SquareErrors *lost)
{
	if (i >= layout->shape.dims)
		return 0;

	float exact = __fmul_rn(centred[i], factor);
	SquareErrors errors = square_errors(exact);

	if (layout->width[PLANE_FINE])
		record[layout->offset[PLANE_FINE] + i] = (uint8_t) fine_code(exact);
	*lost = {lost->high + errors.high, lost->full + errors.full, lost->fine + errors.fine};
	return (int8_t) full_code(exact);
}

DEVICE void
encode_planes(const CodeLayout *layout, const float *centred, double centred_norm, float scale,
              uint8_t *record)
{
	float factor = inverse_of(scale);
	SquareErrors lost = {};

	for (uint32_t j = lane(); j < layout->half; j += WARP)
	{
		int8_t lower = split_dimension(layout, centred, j, factor, record, &lost);
		int8_t upper = split_dimension(layout, centred, j + layout->half, factor, record, &lost);

		record[layout->offset[PLANE_HIGH] + j] = high_byte(lower, upper);
		record[layout->offset[PLANE_LOW] + j] = low_byte(lower, upper);
	}
	lost = {warp_sum(lost.high), warp_sum(lost.full), warp_sum(lost.fine)};
	if (lane() == 0)
		put_scales(layout, record, centred_norm, scale, lost);
}

/* Projects onto 32 axes, and gives each lane the coordinate on its own. */
DEVICE float
project_for_lanes(const float *axes, const float *centred, uint32_t dims)
{
	float own = 0;

	for (uint32_t first = 0; first < WARP; first += AXES_AT_ONCE)
	{
		float dots[AXES_AT_ONCE] = {};

		for (uint32_t i = lane(); i < dims; i += WARP)
#pragma unroll
			for (uint32_t a = 0; a < AXES_AT_ONCE; a++)
				dots[a] += __ldg(axes + (first + a) * dims + i) * centred[i];
#pragma unroll
		for (uint32_t a = 0; a < AXES_AT_ONCE; a++)
		{
			float dot = warp_sum(dots[a]);
			own = first + a == lane() ? dot : own;
		}
	}
	return own;
}

/* Lane l keeps axes l, l + 32 and so on. */
DEVICE void
encode_sketch(const Encoding *encoding, const float *centred, double centred_norm, uint8_t *record)
{
	const CodeLayout *layout = &encoding->layout;
	uint32_t dims = layout->shape.dims, axes = layout->width[PLANE_SKETCH];
	float head[LANE_AXES] = {}, largest = 0, lost = 0;
	double square = 0;

#pragma unroll
	for (uint32_t h = 0; h < LANE_AXES; h++)
	{
		if (h * WARP < axes)
			head[h] = project_for_lanes(encoding->axes + h * WARP * dims, centred, dims);
		largest = fmaxf(largest, fabsf(head[h]));
		square += (double) head[h] * head[h];
	}

	double head_norm = sqrt(warp_sum(square));
	float scale = scale_for(warp_max(largest), SKETCH_ZERO - 1), factor = inverse_of(scale);

#pragma unroll
	for (uint32_t h = 0; h < LANE_AXES; h++)
	{
		float exact = __fmul_rn(head[h], factor);
		if (h * WARP < axes)
			record[layout->offset[PLANE_SKETCH] + h * WARP + lane()] =
				(uint8_t) (full_code(exact) + SKETCH_ZERO);
		lost += square_errors(exact).full;
	}
	lost = warp_sum(lost);
	if (lane() == 0)
		put_sketch_scale(layout, record, centred_norm, scale,
		                 scale > 0 ? loss_of(scale, lost) : loss_of_zeros(head_norm),
		                 tail_square(centred_norm, head_norm));
}

/*
 * Does what encode_new_row() does on the host.
 *
 * Grid    one warp for each row
 * Block   256 threads
 * Shared  none
 * Shapes  values[count][dims] -> records[count][record_bytes]; lane l takes every 32nd dimension
 */
__global__ static void
__launch_bounds__(THREADS) encode_rows(const __grid_constant__ Encoding encoding)
{
	const CodeLayout *layout = &encoding.layout;
	size_t row = ((size_t) blockIdx.x * THREADS + threadIdx.x) / WARP;

	if (row >= encoding.count)
		return;

	uint8_t *record = encoding.records + row * layout->record_bytes;
	float *centred = encoding.values + row * layout->shape.dims, largest = 0;
	double norm = encoding.norms[row], inverse_norm = 1 / norm, square = 0;

	if (lane() == 0)
		put_tags(layout, record, encoding.tags, encoding.nulls, row);
	if (lane() == 0 && !isnan(norm))
		put_norm(layout, record, norm);
	if (!(norm > 0))
		return;

	for (uint32_t i = lane(); i < layout->shape.dims; i += WARP)
	{
		float value = centred_value(centred[i], inverse_norm, encoding.centre[i]);

		centred[i] = value;
		largest = fmaxf(largest, fabsf(value));
		square += (double) value * value;
	}
	/* From here on a lane reads dimensions that another wrote. */
	__syncwarp();

	double centred_norm = sqrt(warp_sum(square));

	encode_planes(layout, centred, centred_norm, scale_for(warp_max(largest), FULL_ZERO - 1),
	              record);
	if (layout->width[PLANE_SKETCH])
		encode_sketch(&encoding, centred, centred_norm, record);
}

typedef struct RowStaging
{
	const CodeLayout *layout;
	const NewRows *rows;
	char *target; /* of the values, or of the records if the host encodes */
	double *norms;
} RowStaging;

static void
stage_values(void *context, size_t begin, size_t end)
{
	const RowStaging *staging = (const RowStaging *) context;
	const NewRows *rows = staging->rows;
	size_t bytes = value_bytes(staging->layout->shape);

	for (size_t row = begin; row < end; row++)
	{
		void *values = memcpy(staging->target + row * bytes, rows->values + row * bytes, bytes);
		double norm = vector_norm((const float *) values, staging->layout->shape.dims);

		rows->unbounded[row] |= !can_bound(norm);
		staging->norms[row] = rows->unbounded[row] ? NAN : norm;
	}
}

static void
stage_records(void *context, size_t begin, size_t end)
{
	const RowStaging *staging = (const RowStaging *) context;

	for (size_t row = begin; row < end; row++)
		encode_new_row(staging->layout, staging->rows, row,
		               (uint8_t *) staging->target + row * staging->layout->record_bytes);
}

static Status
encode_on_host(Gpu *gpu, const Shard *shard, const NewRows *rows)
{
	size_t record_bytes = shard->layout.record_bytes;
	RowStaging staging = {&shard->layout, rows,
	                      (char *) reallocate(NULL, rows->count, record_bytes)};
	Transfer transfer = {TO_DEVICE, rows->slots, rows->count, (uint8_t *) staging.target};

	parallel_for(rows->count, STAGE_PIECE_BYTES / record_bytes, stage_records, &staging);

	Status status = gpu_transfer(gpu, shard, &transfer);

	free_zeroed(staging.target, rows->count * record_bytes);
	return status;
}

static Status
encode_on_card(Gpu *gpu, const Shard *shard, const NewRows *rows)
{
	const CodeLayout *layout = &shard->layout;
	size_t count = rows->count, row_bytes = value_bytes(layout->shape), end = 0;
	size_t tag_bytes = count * layout->tag_count * sizeof(int64_t);
	const struct
	{
		const void *items;
		size_t bytes;
	} inputs[] = {
		{shard->spans, shard->span_count * sizeof(Span)},
		{rows->slots, count * sizeof(uint32_t)},
		{rows->codebook->centre, row_bytes},
		{rows->codebook->axes, layout->width[PLANE_SKETCH] * row_bytes},
		{rows->tags, tag_bytes},
		{rows->nulls, tag_bytes ? count : 0},
	};
	enum
	{
		SPANS,
		SLOTS,
		CENTRE,
		AXES,
		TAGS,
		NULLS,
		INPUTS
	};
	size_t at[INPUTS];

	assert(layout->width[PLANE_SKETCH] % WARP == 0);
	for (int i = 0; i < INPUTS; i++)
		at[i] = place_array(&end, inputs[i].bytes);

	size_t norms_at = place_array(&end, count * sizeof(double));
	size_t values_at = place_array(&end, count * row_bytes);
	size_t records_at = place_array(&end, count * layout->record_bytes);
	Status status = take_row_buffers(gpu, records_at, end);

	if (status)
		return status;

	char *staged = gpu->records.memory, *work = gpu->work.memory;
	RowStaging staging = {layout, rows, staged + values_at, (double *) (staged + norms_at)};

	for (int i = 0; i < INPUTS; i++)
		if (inputs[i].bytes > 0)
			memcpy(staged + at[i], inputs[i].items, inputs[i].bytes);
	parallel_for(count, STAGE_PIECE_BYTES / row_bytes, stage_values, &staging);

	Encoding encoding = {*layout,
	                     count,
	                     (float *) (work + values_at),
	                     (const double *) (work + norms_at),
	                     (const float *) (work + at[CENTRE]),
	                     (const float *) (work + at[AXES]),
	                     (const int64_t *) (work + at[TAGS]),
	                     (const uint8_t *) (work + at[NULLS]),
	                     (uint8_t *) work + records_at};
	Shard card_shard = {*layout, (const Span *) (work + at[SPANS]), shard->span_count,
	                    shard->tiles};
	Transfer transfer = {TO_DEVICE, (const uint32_t *) (work + at[SLOTS]), count, encoding.records};
	cudaStream_t stream = gpu->launcher.stream;

	cudaMemcpyAsync(work, staged, records_at, cudaMemcpyHostToDevice, stream);
	cudaMemsetAsync(encoding.records, 0, end - records_at, stream);
	encode_rows<<<divide_up(count * WARP, THREADS), THREADS, 0, stream>>>(encoding);
	launch_move_rows(&gpu->launcher, &card_shard, &transfer);
	return status_of(cudaGetLastError());
}

/* The card is not waited for: the stream orders its work before any later search. */
Status
gpu_encode(void *context, const Shard *shard, const NewRows *rows)
{
	const CodeLayout *layout = &shard->layout;

	/* The axes travel with the rows, so they must not outweigh them. A hash is its own code. */
	bool worth_it = layout->shape.element == ELEMENT_FLOAT &&
	                rows->count >= FEWEST_ROWS + layout->width[PLANE_SKETCH];

	return (worth_it ? encode_on_card : encode_on_host)((Gpu *) context, shard, rows);
}
