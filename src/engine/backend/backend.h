/* What a kind of device must provide. Everything above this table is written once. */
#ifndef FACEVEC_ENGINE_BACKEND_BACKEND_H
#define FACEVEC_ENGINE_BACKEND_BACKEND_H

#include "engine/backend/collector.h"
#include "engine/backend/filter.h"
#include "engine/codec/codec.h"
#include "engine/codec/probe.h"
#include "common/engine_protocol.h"

#define MAX_PASS_PROBES 4096

/* With more probes a GPU reads all 8 bits of every row: too many rows interest one of them. */
#define MOST_STAGED_PROBES 16

typedef enum Direction
{
	TO_DEVICE,
	TO_HOST,
} Direction;

/* Slots that are not in the shard are passed over. */
typedef struct Transfer
{
	Direction direction;
	const uint32_t *slots; /* all different */
	size_t count;
	uint8_t *records; /* one for each slot; NULL empties the slots */
} Transfer;

/* The rows that a filter chose. The search of each shard adds its own. */
typedef struct ChosenRows
{
	uint64_t count;
	uint32_t *words; /* a bit for each slot; NULL if nobody needs them */
} ChosenRows;

typedef struct ShardSearch
{
	Shard shard; /* its spans have the filter's tag t in PLANE_TAG + t */
	const ProbeSet *probes;
	Collector *collectors; /* one for each probe */
	size_t quota;          /* no collector takes more rows */
	const Filter *filter;
	ChosenRows *chosen; /* left alone if the filter has no steps */

	/* Unless NULL, a back end may set it and stop once each threshold is below its limit. */
	bool *is_cut;
} ShardSearch;

/* Operations return STATUS_SUCCESS, STATUS_NO_MEMORY or STATUS_FAILED. */
typedef struct Backend
{
	/* The memory is zeroed. */
	Status (*allocate)(void *context, size_t bytes, void **memory);

	/* Zeroes the memory first. */
	void (*release)(void *context, void *memory, size_t bytes);

	Status (*transfer)(void *context, const Shard *shard, const Transfer *transfer);

	/*
	 * Adds to each collector every chosen row that its final threshold may admit. A search
	 * is begun on every device before any is finished, so that they work at once.
	 */
	Status (*begin_search)(void *context, const ShardSearch *search);
	Status (*finish_search)(void *context, const ShardSearch *search);

	/* Zeroes the buffers that rows and probes passed through. */
	void (*scrub)(void *context);
	void (*close)(void *context);

	/* Encodes those of the rows whose slots are in the shard, and stores them there. */
	Status (*encode)(void *context, const Shard *shard, const NewRows *rows);

	/*
	 * Only GPUs have these. While memory is pinned, values that lie in it are encoded without a
	 * copy on the host, by any GPU. It must stay mapped to the same pages until it is unpinned.
	 */
	void (*pin)(void *context, void *memory, size_t bytes);
	void (*unpin)(void *context, void *memory);
} Backend;

typedef struct Device
{
	const Backend *backend;
	void *context;
	DeviceInfo info; /* the back end sets limit_bytes to all that the device has */
} Device;

extern Device cpu_open(void);

/* See cuda/engine/schedule.cu. Tests lower it. */
extern double least_bytes_to_defer;

/* 0 on a host with no driver. */
extern int cuda_device_count(void);
extern bool cuda_open(int number, Device *device);

#endif
