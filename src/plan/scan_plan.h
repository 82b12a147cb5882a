/* What the planner tells the executor of a face scan. It travels in the CustomScan's two lists. */
#ifndef FACEVEC_PLAN_SCAN_PLAN_H
#define FACEVEC_PLAN_SCAN_PLAN_H

#include "nodes/extensible.h"

#include "compat.h"

#define SCAN_NAME "Face Scan"

/* The places in custom_exprs. */
enum
{
	SCAN_KEY,
	SCAN_CONDITIONS, /* a list, in the order in which they must be tested */
	SCAN_LIMIT,      /* or NULL, as is the offset */
	SCAN_OFFSET,
};

/* The places in custom_private. */
enum
{
	SCAN_OPTIONS, /* packed ScanOptions */
	SCAN_HEAPS,   /* OIDs */
	SCAN_INDEXES, /* OIDs of those on the key's column */
	SCAN_USES,    /* a ConditionUse for each condition */
};

typedef enum ConditionUse
{
	USE_AFTER_FETCH, /* it changes with each probe, and would break up their batch */
	USE_IN_ENGINE,   /* as far as the engine can test it */
	USE_TO_HIDE, /* the user may not know of rows that fail it, so the engine must test it all */
} ConditionUse;

#define NO_PARAM (-1)

/* As in ScanSpec. */
typedef struct Patience
{
	double sure;
	double estimated; /* which only a first round may count on */
} Patience;

typedef struct ScanOptions
{
	bool is_ordered;
	bool nulls_first;
	bool is_joined;
	bool query_may_discard; /* rows that the scan has returned, by a join or a later condition */
	bool ends_at_limit;     /* nothing above it can use a row past the limit and its ties */
	int batch_param;        /* where a lookahead node may leave a ProbeBatch, or NO_PARAM */
	int attempt_param;      /* where an attempt node may leave its Attempt, or NO_PARAM */
	double rows_needed;     /* without a limit; 0 for all */
	double selectivity;     /* as in Predicate */
	Patience patience;
} ScanOptions;

/* A struct with no pointers, in a form that the server can copy and send to workers. */
extern Const *pack_options(const void *options, size_t size);

static inline void
unpack_options(void *options, size_t size, const Const *packed)
{
	memcpy(options, VARDATA(DatumGetPointer(packed->constvalue)), size);
}

extern const CustomScanMethods face_scan_methods;

#endif
