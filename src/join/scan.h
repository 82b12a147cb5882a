/* Reads every row of a spec, on several cores if it has no predicate. The order is rows_open's. */
#ifndef FACEVEC_JOIN_SCAN_H
#define FACEVEC_JOIN_SCAN_H

#include "join/crew.h"

/* A scan's task. */
typedef struct BlockRange
{
	int heap; /* ALL_HEAPS for a query, which is one task */
	BlockNumber first;
	BlockNumber end;
	Metric metric; /* these two are for a listing */
	bool keeps_rows;
} BlockRange;

/* The job's runner calls crew_scan_next() until it returns NULL, and writes what it needs. */
extern Crew *crew_scan(const CrewJob *job, RowStore *store, Metric metric, bool keeps_rows);
extern const Row *crew_scan_next(Task *task, StringInfo result);

/* A scan that gives each row without its value. */
typedef struct Listing Listing;

typedef struct ListedRow
{
	bool has_distance;
	uint64 serial; /* the store's, if it has a distance and the listing keeps rows */
	NullableDatum outputs[MAX_OUTPUTS];
} ListedRow;

extern Listing *listing_begin(RowStore *store, Metric metric, bool keeps_rows);

/* Valid until the next call. At the end it frees the listing and returns NULL. */
extern const ListedRow *listing_next(Listing *listing);

#endif
