/* The way of a block of vectors through the planes. */
#ifndef FACEVEC_ENGINE_CPU_STAGES_H
#define FACEVEC_ENGINE_CPU_STAGES_H

#include "engine/backend/backend.h"
#include "engine/cpu/kernels.h"

typedef struct ScanBlock
{
	const ShardSearch *search;
	const CodeLayout *layout;
	const Span *span;
	uint32_t first; /* in the span */
	uint32_t rows;
	const uint8_t *chosen; /* 1 or 0 for each row; NULL if all are */
	uint32_t depth;        /* layers that are read of every row; 0 to use none */
} ScanBlock;

/* Rows of a block that are still of interest to one probe. */
typedef struct Survivors
{
	size_t count;
	uint16_t *rows; /* with room for LIST_ROOM(count) */
} Survivors;

#define LIST_ROOM(rows) ((rows) + GROUP_ROWS)

static inline const uint8_t *
block_plane(const ScanBlock *block, Plane plane, uint32_t row)
{
	return plane_row(block->layout, block->span, plane, block->first + row);
}

/* Before the first block of a search, and after the last. */
extern void stages_begin(const ShardSearch *search);
extern void stages_end(void);

/* The second reads only the chosen rows. Both return how many the first stage left, over all
 * probes. */
extern size_t scan_vectors(const ScanBlock *block);
extern size_t scan_picked_vectors(const ScanBlock *block);

/*
 * Leaves the rows that the layers past the block's depth do not rule out, and sets left[l] to their
 * number after each such layer l. `known` has the first stage's dot for each row of the block, or
 * is NULL.
 */
extern void thin_by_layers(const ScanBlock *block, uint32_t probe, Survivors *survivors,
                           const int32_t *known, size_t left[MAX_LAYERS]);

#endif
