/* Host memory that every card may read in place. */
#include "engine/gpu.h"

typedef struct PinnedRange
{
	const char *memory;
	size_t bytes;
} PinnedRange;

/* One for each connection that has loaded, which is few enough to search in turn. */
static PinnedRange *ranges;
static size_t range_count, range_capacity;

/* The system may refuse, and then the memory is copied like any other. */
void
gpu_pin(void *context, void *memory, size_t bytes)
{
	cudaSetDevice(((Gpu *) context)->number);
	if (cudaHostRegister(memory, bytes, cudaHostRegisterPortable) != cudaSuccess)
	{
		cudaGetLastError();
		return;
	}
	ranges = (PinnedRange *) reserve(ranges, &range_capacity, range_count + 1, sizeof *ranges);
	ranges[range_count++] = PinnedRange{(const char *) memory, bytes};
}

void
gpu_unpin(void *context, void *memory)
{
	for (size_t r = 0; r < range_count; r++)
		if (ranges[r].memory == memory)
		{
			cudaSetDevice(((Gpu *) context)->number);
			status_of(cudaHostUnregister(memory));
			ranges[r] = ranges[--range_count];
			return;
		}
}

size_t
pinned_bytes_from(const void *start)
{
	for (const PinnedRange *range = ranges; range < ranges + range_count; range++)
	{
		size_t offset = (uintptr_t) start - (uintptr_t) range->memory;

		if (offset < range->bytes)
			return range->bytes - offset;
	}
	return 0;
}
