/* Visits every page of a table: to load its cache, or when its changes are not known. */
#ifndef FACEVEC_MIRROR_SWEEP_H
#define FACEVEC_MIRROR_SWEEP_H

#include "mirror/column.h"

typedef enum SweepPart
{
	START_OR_JOIN,
	REBUILD, /* if the engine wants one */
	ONLY_JOIN,
} SweepPart;

/* What a background worker that sweeps is given, as its bgw_extra. */
typedef struct SweepOrder
{
	CacheKey key;
	SweepPart part;
} SweepOrder;

/* Returns when the sweep has ended. It may have been another backend's, with an older stamp. */
extern Reply sweep_table(Mirror *mirror, SweepPart part);

/* False if no worker slot is free. */
extern bool sweep_in_background(SweepOrder order);

/* So that upkeep hears of dropped columns. */
extern void watch_catalog(void);

#endif
