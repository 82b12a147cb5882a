/*
 * Rows that wait for the end of a scan. A threshold falls all through it, so about half of what a
 * first stage leaves would be ruled out by the final one. For one probe, following a row up is a
 * wait for memory. So only those whose estimate is within the threshold, and may lower it, are
 * followed up at once.
 */
#ifndef FACEVEC_ENGINE_CPU_DEFERRED_H
#define FACEVEC_ENGINE_CPU_DEFERRED_H

#include "engine/cpu/stages.h"

typedef struct DeferredRow
{
	float key; /* by the first stage, as is the dot */
	int32_t dot;
	uint32_t row;
} DeferredRow;

typedef struct DeferredBlock
{
	ScanBlock block; /* without `chosen` */
	size_t count;
	DeferredRow rows[];
} DeferredBlock;

extern void deferred_begin(const ShardSearch *search);

/* Whether rows are deferred just now. */
extern bool is_deferring(const ShardSearch *search);

/* An empty list with room for `rows`, or NULL if there is none left. Any thread may call this. */
extern DeferredBlock *deferred_add(const ScanBlock *block, size_t rows);

/* Calls `finish` for each list, on all threads. */
extern void deferred_end(void (*finish)(const DeferredBlock *));

extern void deferred_scrub(void);

#endif
