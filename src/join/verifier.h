/*
 * Decides a self-join's pairs by their exact distance. A task is a list of rows, each with a role
 * towards the tile: some earlier rows, whose values stay in the processor's cache.
 */
#ifndef FACEVEC_JOIN_VERIFIER_H
#define FACEVEC_JOIN_VERIFIER_H

#include "join/crew.h"

/* Bits of a role, applied in this order. */
#define ROLE_EMPTIES_TILE 1
#define ROLE_MEETS_TILE 2
#define ROLE_ENTERS_TILE 4

/* The task is this, `count` serials, and `count` roles of one byte. */
typedef struct VerifierHead
{
	Metric metric;
	uint32 count;
	double max_distance;
} VerifierHead;

/* The most rows in a tile. */
extern uint32 tile_rows(Shape shape);

extern Crew *verifier_begin(RowStore *store, int workers, TaskMaker make, void *source);

#endif
