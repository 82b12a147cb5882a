/*
 * How many layers to read of every row. That depends on the thresholds, the metric and the rows, so
 * it is tried out on a few rows, and again as the thresholds fall. Any depth gives the right
 * answer.
 */
#ifndef FACEVEC_ENGINE_CPU_DEPTH_H
#define FACEVEC_ENGINE_CPU_DEPTH_H

#include "engine/cpu/stages.h"

/* Before the first block of a search. */
extern void depth_begin(void);

/* `chosen` is the block's number of such rows. */
extern uint32_t depth_for(const ScanBlock *block, uint32_t chosen);

/* Says how many rows the block's first stage left, over all probes. */
extern void depth_note(const ScanBlock *block, uint32_t chosen, size_t survived);

#endif
