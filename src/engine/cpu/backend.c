/* The CPU as a device. */
#include <stdio.h>
#include <sys/mman.h>

#include "engine/cpu/deferred.h"
#include "engine/cpu/kernels.h"
#include "engine/cpu/scan.h"
#include "engine/base/pool.h"

/* Records that take a thread some tens of microseconds, which is worth waking it for. */
#define TRANSFER_PIECE_BYTES (256 << 10)
#define ENCODE_PIECE_BYTES (64 << 10)

const CpuKernels *const all_cpu_kernels[] = {
#ifdef __x86_64__
	&vnni_kernels, &avx2_kernels,
#elif defined(__aarch64__)
	&neon_kernels,
#endif
	&portable_kernels, NULL};

const CpuKernels *cpu_kernels;

static Status
cpu_allocate(void *context, size_t bytes, void **memory)
{
	(void) context;
	*memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (*memory == MAP_FAILED)
		return STATUS_NO_MEMORY;
	madvise(*memory, bytes, MADV_HUGEPAGE);
	return STATUS_SUCCESS;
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

/* With no record it empties the slot. */
static void
copy_row(const CodeLayout *layout, const Span *span, uint32_t slot, Direction direction,
         uint8_t *record)
{
	for (Plane plane = 0; plane < PLANE_COUNT; plane++)
	{
		size_t width = layout->width[plane];
		if (width == 0)
			continue;

		uint8_t *stored = plane_row(layout, span, plane, slot - span->first_slot);
		if (!record)
			memset(stored, 0, width);
		else if (direction == TO_DEVICE)
			memcpy(stored, record + layout->offset[plane], width);
		else
			memcpy(record + layout->offset[plane], stored, width);
	}
}

static void
copy_rows(void *context, size_t begin, size_t end)
{
	const RowCopy *copy = context;
	const CodeLayout *layout = &copy->shard->layout;
	const Transfer *transfer = copy->transfer;

	for (size_t i = begin; i < end; i++)
	{
		const Span *span = span_of_slot(copy->shard, transfer->slots[i]);
		if (span)
			copy_row(layout, span, transfer->slots[i], transfer->direction,
			         transfer->records ? transfer->records + i * layout->record_bytes : NULL);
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

typedef struct RowEncoding
{
	const Shard *shard;
	const NewRows *rows;
} RowEncoding;

static void
encode_rows(void *context, size_t begin, size_t end)
{
	const RowEncoding *encoding = context;
	const CodeLayout *layout = &encoding->shard->layout;
	_Alignas(RowScale) uint8_t record[layout->record_bytes];

	for (size_t i = begin; i < end; i++)
	{
		uint32_t slot = encoding->rows->slots[i];
		const Span *span = span_of_slot(encoding->shard, slot);
		if (!span)
			continue;
		encode_new_row(layout, encoding->rows, i, record);
		copy_row(layout, span, slot, TO_DEVICE, record);
	}
	explicit_bzero(record, sizeof record);
}

static Status
cpu_encode(void *context, const Shard *shard, const NewRows *rows)
{
	(void) context;
	parallel_for(rows->count, ENCODE_PIECE_BYTES / shard->layout.record_bytes, encode_rows,
	             &(RowEncoding){shard, rows});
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
cpu_scrub(void *context)
{
	(void) context;
	deferred_scrub();
}

static const Backend cpu_backend = {
	.allocate = cpu_allocate,
	.release = cpu_release,
	.transfer = cpu_transfer,
	.begin_search = cpu_begin_search,
	.finish_search = cpu_finish_search,
	.scrub = cpu_scrub,
	.close = cpu_scrub,
	.encode = cpu_encode,
};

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
