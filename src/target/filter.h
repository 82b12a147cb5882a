/* The `filter` argument: for each of some columns, the values that it may have. */
#ifndef FACEVEC_TARGET_FILTER_H
#define FACEVEC_TARGET_FILTER_H

#include "utils/jsonb.h"

#include "heap/spec.h"

typedef struct Condition
{
	AttrNumber attnum; /* the relation's */
	Oid type;          /* with domains removed */
	Oid family;        /* of the btree operators that `order` follows */
	bool allows_null;
	int count;
	Datum *values; /* sorted and distinct */
	SortSupportData order;
} Condition;

typedef struct JsonFilter
{
	Predicate predicate;
	const ScanSpec *spec;
	int count;
	Condition conditions[FLEXIBLE_ARRAY_MEMBER];
} JsonFilter;

/* NULL if it has no conditions. */
extern JsonFilter *filter_parse(const ScanSpec *spec, Jsonb *json);

/* Whether the planner may have a better way than the engine to the rows that pass. */
extern bool filter_wants_planner(const JsonFilter *filter);

/* OIDs of the partitions of `parent` that may hold a row that passes. `filter` may be NULL. */
extern List *filter_partitions(const JsonFilter *filter, Relation parent);

#endif
