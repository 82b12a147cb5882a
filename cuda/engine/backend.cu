/* A CUDA card as a device: opening it, and its memory. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/gpu.h"

extern "C"
{
#include "engine/base/pool.h"
}

#define OLDEST_ARCHITECTURE 75

/* Left free on the card for searches' buffers, which do not count against the limit. */
#define HEADROOM ((size_t) 256 << 20)

#define SMALLEST_BUFFER ((size_t) 1 << 20)
#define COPY_PIECE ((size_t) 256 << 10)

Status
status_of(cudaError_t error)
{
	if (error == cudaSuccess)
		return STATUS_SUCCESS;
	cudaGetLastError();
	if (error == cudaErrorMemoryAllocation)
		return STATUS_NO_MEMORY;
	fprintf(stderr, "facevec-engine: CUDA error: %s\n", cudaGetErrorString(error));
	return STATUS_FAILED;
}

Status
gpu_wait(Gpu *gpu)
{
	cudaError_t error = cudaGetLastError();
	return status_of(error ? error : cudaStreamSynchronize(gpu->launcher.stream));
}

typedef struct ByteCopy
{
	char *target;
	const char *source;
} ByteCopy;

static void
copy_piece(void *context, size_t begin, size_t end)
{
	const ByteCopy *copy = (const ByteCopy *) context;
	memcpy(copy->target + begin, copy->source + begin, end - begin);
}

void
copy_in_parallel(void *target, const void *source, size_t bytes)
{
	ByteCopy copy = {(char *) target, (const char *) source};
	parallel_for(bytes, COPY_PIECE, copy_piece, &copy);
}

static void
buffer_zero(Gpu *gpu, Buffer *buffer)
{
	if (buffer->dirty > 0 && buffer->on_host)
		explicit_bzero(buffer->memory, buffer->dirty);
	else if (buffer->dirty > 0)
		cudaMemsetAsync(buffer->memory, 0, buffer->dirty, gpu->launcher.stream);
	buffer->dirty = 0;
}

static void
buffer_free(Gpu *gpu, Buffer *buffer)
{
	buffer_zero(gpu, buffer);
	cudaStreamSynchronize(gpu->launcher.stream);
	if (buffer->on_host)
		cudaFreeHost(buffer->memory);
	else
		cudaFree(buffer->memory);
	buffer->memory = NULL;
	buffer->capacity = 0;
}

Status
buffer_take(Gpu *gpu, Buffer *buffer, size_t bytes)
{
	if (bytes > buffer->capacity)
	{
		size_t capacity = round_up(bytes + bytes / 4, SMALLEST_BUFFER);
		void *memory;

		buffer_free(gpu, buffer);
		cudaError_t error =
			buffer->on_host ? cudaMallocHost(&memory, capacity) : cudaMalloc(&memory, capacity);
		if (error != cudaSuccess)
			return status_of(error);
		buffer->memory = (char *) memory;
		buffer->capacity = capacity;
	}
	buffer->dirty = MAX(buffer->dirty, bytes);
	return STATUS_SUCCESS;
}

static void *
gpu_allocate(void *context, size_t bytes)
{
	Gpu *gpu = (Gpu *) context;
	size_t free_bytes, total_bytes;
	void *memory;

	if (status_of(cudaSetDevice(gpu->number)) ||
	    status_of(cudaMemGetInfo(&free_bytes, &total_bytes)) || free_bytes < bytes + HEADROOM ||
	    status_of(cudaMalloc(&memory, bytes)))
		return NULL;
	cudaMemsetAsync(memory, 0, bytes, gpu->launcher.stream);
	return memory;
}

static void
gpu_release(void *context, void *memory, size_t bytes)
{
	Gpu *gpu = (Gpu *) context;

	cudaSetDevice(gpu->number);
	cudaMemsetAsync(memory, 0, bytes, gpu->launcher.stream);
	cudaStreamSynchronize(gpu->launcher.stream);
	cudaFree(memory);
}

/* The lists and outputs hold slots and bounds, but no values. */
static void
gpu_scrub(void *context)
{
	Gpu *gpu = (Gpu *) context;

	if (!gpu->records.dirty && !gpu->inputs.dirty)
		return;
	cudaSetDevice(gpu->number);
	cudaStreamSynchronize(gpu->launcher.stream);
	buffer_zero(gpu, &gpu->records);
	buffer_zero(gpu, &gpu->inputs);
	buffer_zero(gpu, &gpu->work);
}

static void
gpu_close(void *context)
{
	Gpu *gpu = (Gpu *) context;
	Buffer *buffers[] = {&gpu->records, &gpu->inputs, &gpu->outputs, &gpu->work, &gpu->lists};

	cudaSetDevice(gpu->number);
	for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
		buffer_free(gpu, buffers[i]);
	cudaStreamDestroy(gpu->launcher.stream);
	free(gpu);
}

static const Backend cuda_backend = {gpu_allocate,      gpu_release, gpu_transfer, gpu_begin_search,
                                     gpu_finish_search, gpu_scrub,   gpu_close,    gpu_encode};

int
cuda_device_count(void)
{
	int count;
	return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

bool
cuda_open(int number, Device *device)
{
	cudaDeviceProp card;
	cudaStream_t stream;
	cudaError_t error = cudaGetDeviceProperties(&card, number);

	if (!error && 10 * card.major + card.minor < OLDEST_ARCHITECTURE)
		error = cudaErrorNoKernelImageForDevice;
	error = error ? error : cudaSetDevice(number);
	error = error ? error : cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
	if (error)
	{
		fprintf(stderr, "facevec-engine: GPU %d is not used: %s\n", number,
		        cudaGetErrorString(error));
		cudaGetLastError();
		return false;
	}

	Gpu *gpu = (Gpu *) allocate_zeroed(1, sizeof(Gpu));
	gpu->number = number;
	gpu->launcher = Launcher{stream, (uint32_t) card.multiProcessorCount, kernels_can_overlap()};
	gpu->records.on_host = gpu->inputs.on_host = gpu->outputs.on_host = true;
	*device = Device{&cuda_backend, gpu, {"", 0, card.totalGlobalMem, true, 0}};
	device->info.units = card.multiProcessorCount;
	snprintf(device->info.name, sizeof device->info.name, "%.63s", card.name);
	return true;
}
