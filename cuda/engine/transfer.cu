/* Rows between the host's records and the planes on the card. */
#include "engine/gpu.h"
#include "engine/kernel.cuh"

#define THREADS 256

/*
 * Grid    one warp for each slot of the transfer
 * Block   256 threads
 * Shared  none
 * Shapes  records[count][record_bytes] to or from the planes, 4 bytes a lane at a time
 */
__global__ static void
move_rows(const __grid_constant__ Shard shard, Transfer transfer)
{
	const CodeLayout *layout = &shard.layout;
	size_t i = ((size_t) blockIdx.x * THREADS + threadIdx.x) / WARP;
	const Span *span = i < transfer.count ? span_of_slot(&shard, transfer.slots[i]) : NULL;

	for (int plane = 0; span && plane < PLANE_COUNT; plane++)
	{
		uint32_t width = layout->width[plane];
		uint8_t *record = transfer.records + i * layout->record_bytes + layout->offset[plane];

		for (uint32_t at = lane() * 4; at < width; at += WARP * 4)
		{
			uint8_t *stored =
				stored_byte(layout, span, (Plane) plane, transfer.slots[i] - span->first_slot, at);
			const uint8_t *source = transfer.direction == TO_HOST ? stored : record + at;
			uint8_t *target = transfer.direction == TO_HOST ? record + at : stored;

			if (width == 1)
				*target = transfer.records ? *source : 0;
			else
				*(uint32_t *) target = transfer.records ? *(const uint32_t *) source : 0;
		}
	}
}

void
launch_move_rows(const Launcher *launcher, const Shard *shard, const Transfer *transfer)
{
	move_rows<<<divide_up(transfer->count * WARP, THREADS), THREADS, 0, launcher->stream>>>(
		*shard, *transfer);
}

/* Copies each run of records that the shard holds. */
static void
copy_own_records(const Shard *shard, const Transfer *transfer, const char *staged)
{
	size_t size = shard->layout.record_bytes;

	for (size_t begin = 0, end; begin < transfer->count; begin = end + 1)
	{
		for (end = begin; end < transfer->count && span_of_slot(shard, transfer->slots[end]); end++)
			continue;
		copy_in_parallel(transfer->records + begin * size, staged + begin * size,
		                 (end - begin) * size);
	}
}

Status
take_row_buffers(Gpu *gpu, size_t host_bytes, size_t card_bytes)
{
	Status status = status_of(cudaSetDevice(gpu->number));

	status = status ? status : gpu_wait(gpu);
	status = status ? status : buffer_take(gpu, &gpu->records, host_bytes);
	return status ? status : buffer_take(gpu, &gpu->work, card_bytes);
}

/* A write is not waited for: the stream orders it before any later search. */
Status
gpu_transfer(void *context, const Shard *shard, const Transfer *transfer)
{
	Gpu *gpu = (Gpu *) context;
	cudaStream_t stream = gpu->launcher.stream;
	size_t span_bytes = shard->span_count * sizeof(Span);
	size_t records_at = round_up(span_bytes + transfer->count * sizeof(uint32_t), CHUNK_BYTES);
	size_t record_bytes = transfer->records ? transfer->count * shard->layout.record_bytes : 0;
	bool reading = transfer->direction == TO_HOST;

	Status status = take_row_buffers(gpu, records_at + record_bytes, records_at + record_bytes);
	if (status)
		return status;

	char *staged = gpu->records.memory, *work = gpu->work.memory;
	memcpy(staged, shard->spans, span_bytes);
	memcpy(staged + span_bytes, transfer->slots, transfer->count * sizeof(uint32_t));
	if (!reading && record_bytes > 0)
		copy_in_parallel(staged + records_at, transfer->records, record_bytes);
	cudaMemcpyAsync(work, staged, records_at + (reading ? 0 : record_bytes), cudaMemcpyHostToDevice,
	                stream);

	Shard card_shard = {shard->layout, (const Span *) work, shard->span_count, shard->tiles};
	Transfer card_transfer = {transfer->direction, (const uint32_t *) (work + span_bytes),
	                          transfer->count, record_bytes ? (uint8_t *) work + records_at : NULL};
	/* Padding, and the records of other devices, must not bring back what the buffer held. */
	if (reading)
		cudaMemsetAsync(work + records_at, 0, record_bytes, stream);
	launch_move_rows(&gpu->launcher, &card_shard, &card_transfer);
	if (!reading)
		return status_of(cudaGetLastError());

	cudaMemcpyAsync(staged + records_at, work + records_at, record_bytes, cudaMemcpyDeviceToHost,
	                stream);
	status = gpu_wait(gpu);
	if (!status)
		copy_own_records(shard, transfer, staged + records_at);
	return status;
}
