/*
 * A key is an expression that rises or falls with the distance between a column and a probe: the
 * distance itself, a similarity, 1 - d, and so on. Rows are ordered and tested by the key's own
 * value, so its rounding never changes a row. The distance only says how far to look.
 */
#ifndef FACEVEC_PLAN_KEY_H
#define FACEVEC_PLAN_KEY_H

#include "nodes/execnodes.h"

#include "common/metric.h"
#include "common/value.h"

/* A term that is the same for every row. */
typedef struct KeyTerm
{
	Expr *expr;
	double weight;
	ExprState *state;
} KeyTerm;

/* Its value is about scale * distance + the terms. */
typedef struct DistanceKey
{
	Expr *expr;
	Var *column;
	AttrNumber attnum;
	Expr *probe;
	Metric metric;
	bool is_rounded;    /* pgvector sums in float32, and gives a zero vector NaN */
	bool is_similarity; /* a zero vector has -1 */
	double scale;
	List *terms;
	int operations;    /* that may each round the value; with none it is the distance */
	double epsilon;    /* the largest relative error of one */
	bool may_overflow; /* it is cast to a type that may not hold a far row's value */
	double slack;      /* what those that keep so many decimal places can change it by */

	/* Set by key_evaluate_terms(). */
	double offset;
	double magnitude;
} DistanceKey;

/* NULL unless the expression is a key on a column of this relation, of the range table. */
extern DistanceKey *match_key(Expr *expr, Index relid);

/* For a condition that only near rows pass: its key, and the value that it is compared with. */
extern DistanceKey *match_threshold(Expr *condition, Index relid, Expr **limit);

/* Whether they follow the same distance, if their probes prove equal. */
static inline bool
keys_are_alike(const DistanceKey *a, const DistanceKey *b)
{
	return a->attnum == b->attnum && a->metric == b->metric && a->is_rounded == b->is_rounded;
}

/* Whether they do for certain. Only then is a threshold on one sure to be applied to the other. */
static inline bool
keys_share_distance(const DistanceKey *a, const DistanceKey *b)
{
	return keys_are_alike(a, b) && equal(a->probe, b->probe);
}

/* Whether it has a parameter of this kind, or with NULL of any. */
extern bool contains_parameter(Node *expr, ParamKind *kind);

/* Whether it has one value for all rows of the relation, and can be evaluated ahead of them. */
extern bool is_row_invariant(Node *expr, Index relid);

/* A column of the relation, under casts that change no bits; else NULL. */
extern Var *plain_column(Expr *expr, Index relid);

/* The value of a key or its limit. No two values of one key become equal. */
extern double as_double(Datum value, const Expr *expr);

/* Returns false if a term is NULL or not finite, so that the key does not follow the distance. */
extern bool key_evaluate_terms(DistanceKey *key, PlanState *node);

/*
 * No row at a greater distance has a key as near as `value`, unless it has an oddity.
 * `norms` is at least the product of the probe's norm and any such row's.
 */
extern double key_reach(const DistanceKey *key, double value, int dims, double norms);

#endif
