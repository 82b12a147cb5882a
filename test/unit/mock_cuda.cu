/*
 * An engine whose CUDA runtime has one fault, named by the argument. It loads and searches a table
 * twice, and prints what happened. The linker's --wrap puts these functions in the runtime's place.
 */
#include <cuda_runtime.h>
#include <math.h>
#include <string.h>

extern "C"
{
#include "engine/contract.h"
#include "engine/samples.h"
}

/* Some of the runtime's names are macros for versioned ones. */
#define WRAPPED(name) __wrap_##name
#define MOCK(name) extern "C" cudaError_t WRAPPED(name)

static const char *fault;

static bool
is(const char *name)
{
	return strcmp(fault, name) == 0;
}

MOCK(cudaDriverGetVersion)(int *version)
{
	*version = is("no_driver") ? 0 : is("old_driver") ? 11040 : CUDART_VERSION;
	return cudaSuccess;
}

MOCK(cudaGetDeviceCount)(int *count)
{
	*count = 1;
	if (is("no_driver") || is("old_driver"))
		return cudaErrorInsufficientDriver;
	return is("no_card") ? cudaErrorNoDevice : cudaSuccess;
}

MOCK(cudaGetDeviceProperties)(cudaDeviceProp *card, int)
{
	memset(card, 0, sizeof *card);
	strcpy(card->name, "Mock");
	card->major = is("old_card") ? 6 : 9;
	card->totalGlobalMem = (size_t) 8 << 30;
	return cudaSuccess;
}

MOCK(cudaSetDevice)(int)
{
	return cudaSuccess;
}

MOCK(cudaFuncGetAttributes)(cudaFuncAttributes *code, const void *)
{
	memset(code, 0, sizeof *code);
	return is("no_image") ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}

MOCK(cudaStreamCreateWithFlags)(cudaStream_t *stream, unsigned)
{
	*stream = NULL;
	return cudaSuccess;
}

MOCK(cudaMemGetInfo)(size_t *free_bytes, size_t *total_bytes)
{
	*free_bytes = *total_bytes = (size_t) 8 << 30;
	return cudaSuccess;
}

MOCK(cudaMalloc)(void **, size_t)
{
	return is("sticky_error") ? cudaErrorECCUncorrectable : cudaErrorMemoryAllocation;
}

int
main(int argc, char **argv)
{
	const size_t rows = 1000;
	const Shape shape = {ELEMENT_FLOAT, 32};
	Table table = {
		{1, 1, 1, shape, PLACE_AUTO, {0}}, 1, make_rows(KIND_ISOTROPIC, shape, 0, rows), rows};
	Status status = STATUS_SUCCESS;

	CHECK(argc == 2);
	fault = argv[1];
	rig_start(rig_settings(-1));

	Channel channel = rig_connect();
	for (; table.key.table <= 2 && !status; table.key.table++)
	{
		status = rig_load(&channel, table.key, table.stamp, table.values, rows);
		if (status)
			continue;
		check_search(&channel, &table, request_for(&table, METRIC_L2, 1, 5, INFINITY),
		             table.values);
		CHECK(rig_cache(&channel, table.key.table).gpu_rows == 0);
	}
	printf("%s, ", !status                   ? "answered by the CPU"
	               : status == STATUS_FAILED ? "failed"
	                                         : "refused");
	channel_close(&channel);
	puts(rig_join() ? "kept running" : "ended");
	free(table.values);
	return 0;
}
