/* The counters behind facevec_stats. They live in shared memory, so they need no engine. */
#ifndef FACEVEC_MIRROR_STATISTICS_H
#define FACEVEC_MIRROR_STATISTICS_H

#include "access/attnum.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* A search that took several counts as the last in this order. */
typedef enum SearchPath
{
	PATH_LOCAL,
	PATH_SQL,
	PATH_CPU,
	PATH_GPU,
} SearchPath;

#define PATH_COUNT (PATH_GPU + 1)

typedef struct ColumnId
{
	Oid database;
	Oid relation;
	int32 attnum;
} ColumnId;

typedef struct ColumnStatistics
{
	ColumnId column;
	uint64 searches[PATH_COUNT];
	double milliseconds;
	uint64 fallbacks;
	TimestampTz last_fallback; /* 0 if there was none */
	char fallback_reason[160];
	bool is_falling_back; /* the log has said so, and the engine has served no search since */
	uint64 loads;
	uint64 evictions;
	TimestampTz last_eviction;
	uint64 pages_refreshed;
	TimestampTz since;
} ColumnStatistics;

/* For the relation that the query named. A temporary one is not counted. */
extern void statistics_count_search(Oid relation, AttrNumber attnum, SearchPath path,
                                    double milliseconds);

/*
 * The engine should have served a search and did not. The first of a series is logged, so the
 * reason must hold no value. It reads as the end of "... without the engine: ".
 */
extern void statistics_count_fallback(Oid relation, AttrNumber attnum, const char *reason);

extern void statistics_count_refresh(ColumnId column, uint64 loads, uint64 pages);

/* Returns whether it is the first of a series. */
extern bool statistics_count_eviction(ColumnId column);

/* Copies of the ColumnStatistics of all databases. */
extern List *statistics_list(void);

/* Forgets the columns, and the databases, that have been dropped. Needs a transaction. */
extern void statistics_forget_dropped(void);

extern void statistics_reset(void);

#endif
