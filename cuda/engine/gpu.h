/* One logical GPU: its streams, and the buffers that work passes through. */
#ifndef FACEVEC_CUDA_GPU_H
#define FACEVEC_CUDA_GPU_H

#include "engine/plan.h"

typedef struct Buffer
{
	bool on_host; /* pinned, and so also within the kernels' reach */
	char *memory;
	size_t capacity;
	size_t dirty;
} Buffer;

typedef struct Gpu
{
	int number;
	Launcher launcher;
	cudaStream_t side_stream; /* for a copy beside a scan */
	Buffer records;           /* host: rows on their way in or out */
	Buffer inputs;            /* host: a search's probes, spans, states and filter */
	Buffer outputs;           /* host */
	Buffer work;              /* device: a copy of the inputs */
	Buffer lists;             /* device: the probes' lists, and the rows that the filter chose */
	bool backwards;
	Plan plan; /* of the search under way */
} Gpu;

/* Gives the next array of a buffer its offset. Each starts a line of the card's caches. */
static inline size_t
place_array(size_t *end, size_t bytes)
{
	size_t offset = *end;

	*end = round_up(offset + bytes, 2 * CHUNK_BYTES);
	return offset;
}

/* Logs any error but a lack of memory. */
extern Status status_of(cudaError_t error);

/* Waits for the stream. */
extern Status gpu_wait(Gpu *gpu);

/* Makes the buffer hold `bytes`; its contents are lost. Nothing may be using it. */
extern Status buffer_take(Gpu *gpu, Buffer *buffer, size_t bytes);

/* Waits until the last rows have left `records`, and takes it and `work`. */
extern Status take_row_buffers(Gpu *gpu, size_t host_bytes, size_t card_bytes);

/* Copies on all threads. */
extern void copy_in_parallel(void *target, const void *source, size_t bytes);

/* How much of the host's memory from `start` on a card can read in place. */
extern size_t pinned_bytes_from(const void *start);

extern void gpu_pin(void *context, void *memory, size_t bytes);
extern void gpu_unpin(void *context, void *memory);
extern Status gpu_transfer(void *context, const Shard *shard, const Transfer *transfer);
extern Status gpu_encode(void *context, const Shard *shard, const NewRows *rows);
extern Status gpu_begin_search(void *context, const ShardSearch *search);
extern Status gpu_finish_search(void *context, const ShardSearch *search);

#endif
