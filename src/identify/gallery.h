/* The arguments that pairs, clusters, enrolment, the check and the evaluations share. */
#ifndef FACEVEC_IDENTIFY_GALLERY_H
#define FACEVEC_IDENTIFY_GALLERY_H

#include "target/arguments.h"
#include "target/target.h"

typedef struct Gallery
{
	Target *target; /* not yet prepared */
	Metric metric;
	const char *metric_name; /* these three as given, or NULL */
	const char *column;
	Jsonb *filter;
} Gallery;

/* Until the extension is updated, a function lacks its newest arguments. */
static inline bool
has_argument(FunctionCallInfo fcinfo, int n)
{
	return n < PG_NARGS() && !PG_ARGISNULL(n);
}

static inline char *
optional_text(FunctionCallInfo fcinfo, int n)
{
	return has_argument(fcinfo, n) ? text_argument(fcinfo, n) : NULL;
}

/* The first argument names the relation. metric, col and filter come in turn from `metric`. */
extern Gallery gallery_open(FunctionCallInfo fcinfo, int metric, bool has_threshold);

/* A second relation, whose faces are to be compared with the gallery's. */
extern Target *gallery_open_other(const Gallery *gallery, Oid relid, const char *column);

/*
 * Applies the filter to the gallery and to `other`, which may be NULL, and prepares both. Each
 * takes the conditions on the columns that it has.
 */
extern void gallery_prepare(const Gallery *gallery, Target *other);

/* Argument `n`, which must not be NULL. */
extern double max_distance_argument(FunctionCallInfo fcinfo, int n);

#endif
