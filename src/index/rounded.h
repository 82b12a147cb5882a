/*
 * Orders rows as pgvector's operators do. They sum in float32, so their order differs from the
 * exact one among rows that are nearly tied.
 */
#ifndef FACEVEC_INDEX_ROUNDED_H
#define FACEVEC_INDEX_ROUNDED_H

#include "access/skey.h"

#include "search/iterator.h"

typedef struct RoundedOrder RoundedOrder;

/* Starts the search, as search_start does, for the probe and operator of `order`. */
extern RoundedOrder *rounded_start(Search *search, ScanSpec *spec, ScanKey order, uint64 wanted,
                                   double max_distance);
extern bool rounded_next(RoundedOrder *rounded, RowId *root);

#endif
