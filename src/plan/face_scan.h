/* The state of a running face scan, which its files share. README has the states. */
#ifndef FACEVEC_PLAN_FACE_SCAN_H
#define FACEVEC_PLAN_FACE_SCAN_H

#include "access/tupconvert.h"
#include "utils/tuplesort.h"

#include "plan/attempt.h"
#include "plan/key.h"
#include "plan/lookahead.h"
#include "plan/scan_plan.h"
#include "search/iterator.h"

/* Beside ODD_NULL and the others: a row that has none of them. */
#define PLAIN_ROW 0x100

/* The most rows in no order that are looked for at the start of the table. */
#define MOST_FIRST_ROWS 64

/* What the conditions and the probe come to for one rescan. */
typedef struct Demand
{
	void *probe;
	double probe_norm;
	bool has_no_key;    /* every row has NULL */
	uint64 limit;       /* with the offset; WANT_ALL if there is none */
	uint64 least_rows;  /* that the consumer will read, if there are so many */
	uint64 rows_needed; /* with a surplus for those that it may discard */
	bool has_threshold; /* so no row with a NULL key passes */
	bool is_similarity; /* one of the keys is */
	bool descends;      /* one of the keys does, which makes NaN near */
	double norms;       /* for key_reach() */
	double max_distance;
} Demand;

typedef struct Threshold
{
	DistanceKey *key;
	ExprState *probe;
	ExprState *limit;
} Threshold;

/* nearest.c */
typedef struct Nearest
{
	Search *search;
	pairingheap waiting; /* fetched rows, in the order of their keys */
	uint64 waiting_count;
	RowCursor *odd_rows;
	uint32 odd_kinds;   /* that the cursor was opened for */
	uint32 reading;     /* the kinds of row that the predicate now passes */
	uint32 plain_kinds; /* those that the search itself returns */
	uint32 early_kinds; /* odd ones, to be read before the search's first row */
	uint32 far_kinds;   /* to be read before a row that is as far as can be */
	uint32 last_kinds;  /* to be read after all others */
	Buffer pinned;      /* for the row that was returned last */
	HeapTupleData tuple;

	/* Rows from the start of the table. The search starts only if more are read, and skips them. */
	RowId first_rows[MOST_FIRST_ROWS];
	int first_count;
	bool is_search_due;
	bool first_rows_failed; /* for an earlier probe */

	/* The batch of probes that the search has been started on. */
	uint64 batch_serial;
	int batch_place;
	StringInfoData batch_question;
	bool was_abandoned; /* that ends a batch, and is likely to end the next */
} Nearest;

/* ordinary.c */
typedef struct Ordinary
{
	PlanState *plan;
	TupleTableSlot *key_input;
	TupleTableSlot *sort_input;
	TupleTableSlot *sorted;
	AttrNumber face_column; /* in the plan's rows */
	bool has_run;
	bool has_run_since_rescan;

	bool skips_bad_values;
	bool is_sorted;
	bool is_cut;    /* the bound may have left rows out, which tie with or follow `cut_key` */
	bool has_floor; /* the rows up to `floor` have been returned */
	NullableDatum cut_key;
	NullableDatum floor;
	Tuplesortstate *sort;
	uint64 bound; /* of the sort; 0 for none */
	uint64 sorted_count;
} Ordinary;

typedef enum Way
{
	WAY_UNSTARTED,
	WAY_NEAREST,
	WAY_ORDINARY,
	WAY_ENDED,
} Way;

typedef struct FaceScan
{
	CustomScanState node;
	ScanOptions options;
	int executor_flags;

	DistanceKey *key;
	ExprState *key_value;
	ExprState *probe;
	ExprState *limit;
	ExprState *offset;
	ExprState *conditions;
	List *thresholds;
	List *tests;
	bool all_hide;          /* it began in a SECURITY DEFINER call, wherever it was planned */
	bool tests_hidden_rows; /* all conditions that hide rows are among the tests */

	List *tables; /* open from the beginning, and the spec's heaps from the first row on */
	ScanSpec spec;
	Predicate predicate;
	TupleConversionMap **maps; /* by heap, made on first use */
	bool *has_map;
	TupleTableSlot *slot; /* a heap's row, as one of the relation */

	MemoryContext rescan_context;
	Way way;
	Attempt *attempt; /* NULL unless one was open at the start */
	Patience patience;
	Demand demand;
	uint64 returned;
	bool has_last_key;
	NullableDatum last_key;
	Nearest nearest;
	Ordinary ordinary;

	uint64 searches;
	uint64 ordinary_runs;
} FaceScan;

/* Negative if `a` comes first in the scan's order. */
extern int compare_keys(const FaceScan *scan, NullableDatum a, NullableDatum b);

/* The key of the row in a slot of the relation's type. */
extern NullableDatum row_key(FaceScan *scan, TupleTableSlot *row);

/* demand.c */
extern void demand_prepare(FaceScan *scan);
extern Way demand_evaluate(FaceScan *scan);
extern void demand_set_reach(FaceScan *scan, double longest_row);

/* sample.c. These read rows by the spec's predicate. */
extern bool sample_favours_ordinary(FaceScan *scan);

/* Sets nearest.first_rows, and returns how many: all the rows that are needed, or none. */
extern int sample_first_rows(FaceScan *scan);

/* nearest.c. Rows come in scan->slot; after the last, spec.abandoned says whether some are left. */
extern void nearest_prepare(FaceScan *scan);
extern void nearest_start(FaceScan *scan);
extern bool nearest_next(FaceScan *scan, NullableDatum *key);
extern void nearest_stop(FaceScan *scan);

/* ordinary.c. Rows come as the node's own; `has_key` is false for one that cannot be measured. */
extern void ordinary_prepare(FaceScan *scan);
extern void ordinary_start(FaceScan *scan);
extern TupleTableSlot *ordinary_next(FaceScan *scan, NullableDatum *key, bool *has_key);
extern void ordinary_stop(FaceScan *scan);

#endif
