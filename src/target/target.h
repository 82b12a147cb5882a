/*
 * The gallery of a SQL function: from names to a ScanSpec, with the checks that SELECT would make.
 *
 *     Target *target = target_open(relid, column, false);
 *     target_output_key(target);                    optional, as are spec_add_output and filters
 *     target_prepare(target, GetActiveSnapshot());
 *     read_probes(&target->spec, ...);              or rows_find_dims()
 *     ... heap/rows.h, search/iterator.h ...
 *     target_close(target);
 */
#ifndef FACEVEC_TARGET_TARGET_H
#define FACEVEC_TARGET_TARGET_H

#include "utils/jsonb.h"

#include "heap/spec.h"

typedef struct Target
{
	ScanSpec spec;
	int key_count; /* the key's columns are the first outputs */
	TupleDesc key_record;
	bool has_one_probe; /* set before target_prepare, it lets the planner choose a filter's way */
} Target;

/* Locks the relation. If `column` is NULL it is chosen, among hashes first with `prefer_hash`. */
extern Target *target_open(Oid relid, const char *column, bool prefer_hash);

/* Outputs the primary key, or else a column named id, if there is one. Call it before any other. */
extern void target_output_key(Target *target);

/* Outputs a column by name, and returns its place. `argument` names it in an error. */
extern int target_output(Target *target, const char *name, const char *argument);

/* `filter` may be NULL. */
extern void target_filter(Target *target, Jsonb *filter);

/* The metric of this name, or for NULL the column's. A threshold needs one given or declared. */
extern Metric target_metric(const Target *target, const char *name, bool has_threshold);

/* Checks privileges on the columns named so far, and finds and locks the heaps. */
extern void target_prepare(Target *target, Snapshot snapshot);

/* The same for loading caches: no row will reach the user, so it finds heaps under a policy too. */
extern void target_prepare_caches(Target *target, Snapshot snapshot);

extern void target_close(Target *target);

/* key.c: the result columns `id` (bigint) and `key` (text). */
extern NullableDatum key_id(const Target *target, const NullableDatum *outputs);
extern NullableDatum key_text(Target *target, const NullableDatum *outputs);

/* Whether it is one, or has one among its partitions or children. */
extern bool has_foreign_table(Oid relation);

#endif
