/* Seeded rows of several kinds. A row depends only on its kind and number. */
#ifndef FACEVEC_TEST_SAMPLES_H
#define FACEVEC_TEST_SAMPLES_H

#include <stddef.h>
#include <stdint.h>

#include "common/value.h"

typedef enum Kind
{
	KIND_ISOTROPIC,  /* about unit length */
	KIND_LOW_RANK,   /* nearly all of the variance in 48 axes, around a common mean */
	KIND_OFFSET,     /* small differences on a large common offset */
	KIND_DUPLICATES, /* copies and near copies of a few rows */
	KIND_MAGNITUDES, /* from denormal to the largest float, and zero rows */
	KIND_SPIKES,     /* one dimension dwarfs the others */
	KIND_LATTICE,    /* small integers, so that distances tie */
	KIND_SIGNS,      /* nearly all +1 or all -1, so that sums of codes are as large as can be */
	KIND_SLOPING,    /* the variance falls as a real model's does, over nine tenths of the axes */
	KIND_STEEP,      /* the same over a third of them */
	KIND_COUNT,
} Kind;

extern uint64_t next_random(uint64_t *state);

/* One element of an array, for a caller that has a `state`. */
#define PICK(choices) (choices)[next_random(&state) % (sizeof(choices) / sizeof *(choices))]

extern void fill_rows(void *values, Kind kind, Shape shape, size_t first, size_t count);

/* The same in new memory, which the caller frees. */
extern void *make_rows(Kind kind, Shape shape, size_t first, size_t count);

#endif
