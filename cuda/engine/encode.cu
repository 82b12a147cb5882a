/* Encoding on the card, which leaves the host's cores to the backends that read the table. */
#include <stdlib.h>

#include "engine/gpu.h"
#include "engine/kernel.cuh"

extern "C"
{
#include "engine/base/pool.h"
}

#define THREADS 256

/* The host encodes so many rows in the time that the further launches and the wait take. */
#define FEWEST_ROWS 32

/* Records that take a thread some tens of microseconds, which is worth waking it for. */
#define ENCODE_PIECE_BYTES (64 << 10)

/* The pointers are the device's. */
typedef struct Encoding
{
	CodeLayout layout;
	size_t count;
	float *values; /* [count][dims]; replaced by the centred directions */
	const bool *unbounded;
	bool *refused; /* in the host's memory; the rows that prove to be unbounded are set */
	const float *centre;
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

/* The same in every lane. */
DEVICE double
norm_of(const float *values, uint32_t dims)
{
	double square = 0;

	for (uint32_t i = lane(); i < dims; i += WARP)
		square += (double) values[i] * values[i];
	return sqrt(warp_sum(square));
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

	if (lane() == 0)
		put_tags(layout, record, encoding.tags, encoding.nulls, row);
	if (encoding.unbounded[row])
		return;

	double norm = norm_of(centred, layout->shape.dims), inverse_norm = 1 / norm, square = 0;

	if (lane() == 0 && can_bound(norm))
		put_norm(layout, record, norm);
	else if (lane() == 0)
		encoding.refused[row] = true;
	if (norm == 0 || !can_bound(norm))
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
}

typedef struct HostEncoding
{
	const CodeLayout *layout;
	const NewRows *rows;
	uint8_t *records;
} HostEncoding;

static void
encode_piece(void *context, size_t begin, size_t end)
{
	const HostEncoding *encoding = (const HostEncoding *) context;

	for (size_t row = begin; row < end; row++)
		encode_new_row(encoding->layout, encoding->rows, row,
		               encoding->records + row * encoding->layout->record_bytes);
}

static Status
encode_on_host(Gpu *gpu, const Shard *shard, const NewRows *rows)
{
	size_t record_bytes = shard->layout.record_bytes;
	uint8_t *records = (uint8_t *) reallocate(NULL, rows->count, record_bytes);
	HostEncoding encoding = {&shard->layout, rows, records};
	Transfer transfer = {TO_DEVICE, rows->slots, rows->count, records};

	parallel_for(rows->count, ENCODE_PIECE_BYTES / record_bytes, encode_piece, &encoding);

	Status status = gpu_transfer(gpu, shard, &transfer);

	free_zeroed(records, rows->count * record_bytes);
	return status;
}

typedef enum Input
{
	INPUT_SPANS,
	INPUT_SLOTS,
	INPUT_UNBOUNDED,
	INPUT_CENTRE,
	INPUT_TAGS,
	INPUT_NULLS,
	INPUT_COUNT,
} Input;

/* Where each array lies in the card's buffer. All but the last lie alike in the host's. */
typedef struct RowPlaces
{
	size_t input[INPUT_COUNT];
	size_t values;
	size_t records;
	size_t end;
} RowPlaces;

/* Takes the buffers, and queues the copies to the card. */
static Status
send_rows(Gpu *gpu, const Shard *shard, const NewRows *rows, RowPlaces *at)
{
	const CodeLayout *layout = &shard->layout;
	size_t count = rows->count, row_bytes = value_bytes(layout->shape);
	size_t tag_bytes = count * layout->tag_count * sizeof(int64_t);
	const struct
	{
		const void *items;
		size_t bytes;
	} inputs[INPUT_COUNT] = {
		{shard->spans, shard->span_count * sizeof(Span)},
		{rows->slots, count * sizeof(uint32_t)},
		{rows->unbounded, count * sizeof(bool)},
		{rows->codebook->centre, row_bytes},
		{rows->tags, tag_bytes},
		{rows->nulls, tag_bytes ? count : 0},
	};

	for (int i = 0; i < INPUT_COUNT; i++)
		at->input[i] = place_array(&at->end, inputs[i].bytes);
	at->values = place_array(&at->end, count * row_bytes);
	at->records = place_array(&at->end, count * layout->record_bytes);

	/* The card reads what is pinned of the values in place, and the rest is staged. */
	size_t in_place = MIN(pinned_bytes_from(rows->values), count * row_bytes);
	size_t rest = count * row_bytes - in_place;
	Status status = take_row_buffers(gpu, at->values + rest, at->end);

	if (status)
		return status;

	char *staged = gpu->records.memory, *work = gpu->work.memory;
	cudaStream_t stream = gpu->launcher.stream;

	cudaMemcpyAsync(work + at->values, rows->values, in_place, cudaMemcpyHostToDevice, stream);
	for (int i = 0; i < INPUT_COUNT; i++)
		if (inputs[i].bytes > 0)
			memcpy(staged + at->input[i], inputs[i].items, inputs[i].bytes);
	copy_in_parallel(staged + at->values, rows->values + in_place, rest);
	cudaMemcpyAsync(work, staged, at->values, cudaMemcpyHostToDevice, stream);
	cudaMemcpyAsync(work + at->values + in_place, staged + at->values, rest, cudaMemcpyHostToDevice,
	                stream);
	return STATUS_SUCCESS;
}

/* It waits for the card, which reads the caller's memory and finds the unbounded rows. */
static Status
encode_on_card(Gpu *gpu, const Shard *shard, const NewRows *rows)
{
	RowPlaces at = {};
	Status status = send_rows(gpu, shard, rows, &at);

	if (status)
		return status;

	char *work = gpu->work.memory;
	Encoding encoding = {shard->layout,
	                     rows->count,
	                     (float *) (work + at.values),
	                     (const bool *) (work + at.input[INPUT_UNBOUNDED]),
	                     (bool *) (gpu->records.memory + at.input[INPUT_UNBOUNDED]),
	                     (const float *) (work + at.input[INPUT_CENTRE]),
	                     (const int64_t *) (work + at.input[INPUT_TAGS]),
	                     (const uint8_t *) (work + at.input[INPUT_NULLS]),
	                     (uint8_t *) work + at.records};
	Shard card_shard = {shard->layout, (const Span *) (work + at.input[INPUT_SPANS]),
	                    shard->span_count, shard->tiles};
	Transfer transfer = {TO_DEVICE, (const uint32_t *) (work + at.input[INPUT_SLOTS]), rows->count,
	                     encoding.records};
	cudaStream_t stream = gpu->launcher.stream;

	cudaMemsetAsync(encoding.records, 0, at.end - at.records, stream);
	encode_rows<<<divide_up(rows->count * WARP, THREADS), THREADS, 0, stream>>>(encoding);
	launch_move_rows(&gpu->launcher, &card_shard, &transfer);
	status = gpu_wait(gpu);
	memcpy(rows->unbounded, encoding.refused, rows->count * sizeof(bool));
	return status;
}

Status
gpu_encode(void *context, const Shard *shard, const NewRows *rows)
{
	/* A hash is its own code. */
	bool worth_it = shard->layout.shape.element == ELEMENT_FLOAT && rows->count >= FEWEST_ROWS;

	return (worth_it ? encode_on_card : encode_on_host)((Gpu *) context, shard, rows);
}
