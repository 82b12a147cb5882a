/* A CUDA card as a device: opening it, and its memory. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/gpu.h"

extern "C"
{
#include "engine/base/events.h"
#include "engine/base/pool.h"
#include "engine/base/working.h"
}

/* Turing, the first with 8-bit matrix instructions. */
#define OLDEST_ARCHITECTURE 75

/* Left free on the card for searches' buffers, which do not count against the limit. */
#define HEADROOM ((size_t) 256 << 20)

/* Allocating takes milliseconds, so buffers grow in large steps, and small ones are kept. */
#define SMALLEST_BUFFER ((size_t) 1 << 20)
#define KEPT_HOST_BUFFER ((size_t) 8 << 20)
#define KEPT_CARD_BUFFER ((size_t) 64 << 20)

/* Copying less takes less time than handing it to a thread. */
#define COPY_PIECE ((size_t) 256 << 10)

Status
status_of(cudaError_t error)
{
	if (error == cudaSuccess)
		return STATUS_SUCCESS;
	cudaGetLastError();
	if (error == cudaErrorMemoryAllocation)
		return STATUS_NO_MEMORY;
	log_line("CUDA error: %s", cudaGetErrorString(error));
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
	{
		cudaFreeHost(buffer->memory);
		working_charge(buffer->capacity, 0);
	}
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
		working_charge(0, buffer->on_host ? capacity : 0);
	}
	buffer->dirty = MAX(buffer->dirty, bytes);
	return STATUS_SUCCESS;
}

static Status
gpu_allocate(void *context, size_t bytes, void **memory)
{
	Gpu *gpu = (Gpu *) context;
	size_t free_bytes = 0, total_bytes;
	cudaError_t error = cudaSetDevice(gpu->number);

	error = error ? error : cudaMemGetInfo(&free_bytes, &total_bytes);
	if (!error && free_bytes < bytes + HEADROOM)
		return STATUS_NO_MEMORY;
	error = error ? error : cudaMalloc(memory, bytes);
	return status_of(error ? error : cudaMemsetAsync(*memory, 0, bytes, gpu->launcher.stream));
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

/* Frees a large buffer that was not used since the last scrub, and zeroes one that held faces. */
static void
buffer_scrub(Gpu *gpu, Buffer *buffer, bool held_faces)
{
	bool unneeded = buffer->dirty == 0 &&
	                buffer->capacity > (buffer->on_host ? KEPT_HOST_BUFFER : KEPT_CARD_BUFFER);

	if (unneeded || (held_faces && buffer->dirty > 0))
	{
		cudaSetDevice(gpu->number);
		cudaStreamSynchronize(gpu->launcher.stream);
		(unneeded ? buffer_free : buffer_zero)(gpu, buffer);
	}
	buffer->dirty = 0;
}

static void
gpu_scrub(void *context)
{
	Gpu *gpu = (Gpu *) context;

	buffer_scrub(gpu, &gpu->records, true);
	buffer_scrub(gpu, &gpu->inputs, true);
	buffer_scrub(gpu, &gpu->work, true);
	buffer_scrub(gpu, &gpu->lists, false);
	buffer_scrub(gpu, &gpu->outputs, false);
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
	cudaStreamDestroy(gpu->side_stream);
	free(gpu);
}

static const Backend cuda_backend = {gpu_allocate,      gpu_release, gpu_transfer, gpu_begin_search,
                                     gpu_finish_search, gpu_scrub,   gpu_close,    gpu_encode,
                                     gpu_pin,           gpu_unpin};

int
cuda_device_count(void)
{
	int count = 0, driver = 0;
	cudaError_t error = cudaGetDeviceCount(&count);

	if (!error)
		return count;
	cudaDriverGetVersion(&driver);
	if (driver == 0)
		log_line("no GPU is used: no NVIDIA driver is installed");
	else if (error == cudaErrorInsufficientDriver)
		log_line(
			"no GPU is used: the NVIDIA driver serves CUDA %d.%d, and this build needs CUDA %d",
			driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
	else
		log_line("no GPU is used: %s", cudaGetErrorString(error));
	return 0;
}

/* Never launched. It is built for the same cards as every kernel, and so shows if they can run. */
__global__ static void
specimen(void)
{
}

bool
cuda_open(int number, Device *device)
{
	cudaDeviceProp card;
	cudaFuncAttributes code;
	cudaStream_t stream, side_stream;
	cudaError_t error = cudaGetDeviceProperties(&card, number);

	if (!error && 10 * card.major + card.minor < OLDEST_ARCHITECTURE)
		error = cudaErrorNoKernelImageForDevice;
	error = error ? error : cudaSetDevice(number);
	error = error ? error : cudaFuncGetAttributes(&code, specimen);
	error = error ? error : cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
	error = error ? error : cudaStreamCreateWithFlags(&side_stream, cudaStreamNonBlocking);
	if (error)
	{
		log_line("GPU %d is not used: %s", number, cudaGetErrorString(error));
		cudaGetLastError();
		return false;
	}

	Gpu *gpu = (Gpu *) allocate_zeroed(1, sizeof(Gpu));
	gpu->number = number;
	gpu->launcher = Launcher{stream, (uint32_t) card.multiProcessorCount, kernels_can_overlap()};
	gpu->side_stream = side_stream;
	gpu->records.on_host = gpu->inputs.on_host = gpu->outputs.on_host = true;
	*device = Device{&cuda_backend, gpu, {"", 0, card.totalGlobalMem, true, 0, 0}};
	device->info.units = card.multiProcessorCount;
	snprintf(device->info.name, sizeof device->info.name, "%.63s", card.name);
	return true;
}
