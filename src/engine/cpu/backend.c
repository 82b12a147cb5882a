/* The CPU as a device. */
#include <stdio.h>
#include <sys/mman.h>

#include "engine/cpu/kernels.h"
#include "engine/cpu/scan.h"
#include "engine/base/pool.h"

#define TRANSFER_PIECE_BYTES (256 << 10)

const CpuKernels *const all_cpu_kernels[] = {
#ifdef __x86_64__
	&vnni_kernels, &avx2_kernels,
#endif
	&portable_kernels, NULL};

const CpuKernels *cpu_kernels;

static void *
cpu_allocate(void *context, size_t bytes)
{
	(void) context;
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, bytes, MADV_HUGEPAGE);
	return memory;
}

static void
cpu_release(void *context, void *memory, size_t bytes)
{
	(void) context;
	explicit_bzero(memory, bytes);
	munmap(memory, bytes);
}

typedef struct RowCopy
{
	const Shard *shard;
	const Transfer *transfer;
} RowCopy;

static void
copy_rows(void *context, size_t begin, size_t end)
{
	const RowCopy *copy = context;
	const CodeLayout *layout = &copy->shard->layout;
	const Transfer *transfer = copy->transfer;

	for (size_t i = begin; i < end; i++)
	{
		const Span *span = span_of_slot(copy->shard, transfer->slots[i]);
		for (Plane plane = 0; span && plane < PLANE_COUNT; plane++)
		{
			size_t width = layout->width[plane];
			size_t offset = i * layout->record_bytes + layout->offset[plane];
			if (width == 0)
				continue;

			uint8_t *stored = plane_row(layout, span, plane, transfer->slots[i] - span->first_slot);
			if (!transfer->records)
				memset(stored, 0, width);
			else if (transfer->direction == TO_DEVICE)
				memcpy(stored, transfer->records + offset, width);
			else
				memcpy(transfer->records + offset, stored, width);
		}
	}
}

static Status
cpu_transfer(void *context, const Shard *shard, const Transfer *transfer)
{
	(void) context;
	parallel_for(transfer->count, TRANSFER_PIECE_BYTES / shard->layout.record_bytes, copy_rows,
	             &(RowCopy){shard, transfer});
	return STATUS_SUCCESS;
}

/* The work is left for the finish, by when every GPU has been started. */
static Status
cpu_begin_search(void *context, const ShardSearch *search)
{
	(void) context, (void) search;
	return STATUS_SUCCESS;
}

static Status
cpu_finish_search(void *context, const ShardSearch *search)
{
	(void) context;
	cpu_scan(search);
	return STATUS_SUCCESS;
}

static void
hold_nothing(void *context)
{
	(void) context;
}

static const Backend cpu_backend = {cpu_allocate,      cpu_release,  cpu_transfer, cpu_begin_search,
                                    cpu_finish_search, hold_nothing, hold_nothing};

Device
cpu_open(void)
{
	Device device = {.backend = &cpu_backend, .info.units = pool_threads()};

	for (size_t i = 0; !cpu_kernels; i++)
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the portable ones always serve */
		if (all_cpu_kernels[i]->supported())
			cpu_kernels = all_cpu_kernels[i];
	snprintf(device.info.name, sizeof device.info.name, "CPU (%s)", cpu_kernels->name);
	return device;
}
