/* Runs a filter on the CPU, for one block of a scan. */
#ifndef FACEVEC_ENGINE_CPU_CHOOSE_H
#define FACEVEC_ENGINE_CPU_CHOOSE_H

#include "engine/backend/filter.h"

/*
 * Sets chosen[i] to 1 or 0 for the span's row first + i, and returns the number of ones. `count` is
 * whole words, and at most BLOCK_ROWS.
 */
extern uint32_t choose_rows(const Filter *filter, const Span *span, uint32_t first, uint32_t count,
                            uint8_t *chosen);

/* The bits of chosen[WORD_ROWS]. */
extern uint32_t chosen_word(const uint8_t *chosen);

#endif
