/* A cache that one join loads from its spool for itself. It is freed after an error too. */
#ifndef FACEVEC_IDENTIFY_SCRATCH_H
#define FACEVEC_IDENTIFY_SCRATCH_H

#include "identify/spool.h"
#include "mirror/mirror.h"

/* The cache's rows are numbered from 0, and dealt into blocks of this many. */
#define SCRATCH_BLOCK_ROWS 32

typedef struct Scratch
{
	const Spool *spool;
	const uint32 *members; /* their numbers in the spool */
	uint32 count;
	CacheKey key;
	File witness;
	bool loaded;
} Scratch;

extern Scratch scratch_open(const Spool *spool, const uint32 *members, uint32 count);
extern void scratch_close(Scratch *scratch);

/* OP_PAIRS from a block on. Loads the cache as needed, and fails as mirror_call does. */
extern Reply scratch_pairs(Scratch *scratch, Metric metric, double max_distance, uint32 block);

static inline uint32
scratch_row_number(RowId row)
{
	return (uint32) (row >> 16) * SCRATCH_BLOCK_ROWS + (OffsetNumber) row - FirstOffsetNumber;
}

#endif
