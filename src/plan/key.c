#include "postgres.h"

#include <float.h>
#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "plan/key.h"
#include "type/storage.h"

typedef enum Meaning
{
	AS_DISTANCE,
	AS_NEGATIVE,
	AS_SIMILARITY, /* one less the distance */
	AS_CAST,       /* the same numbers, as the search reads them */
} Meaning;

typedef struct KnownFunction
{
	const char *library;
	const char *symbol;
	Metric metric;
	Meaning meaning;
} KnownFunction;

#define OURS "$libdir/facevec"
#define PGVECTOR "$libdir/vector"

/* By C symbol, which only a superuser can name and which all SQL names of a function share. */
static const KnownFunction known_functions[] = {
	{OURS, "facevec_cosine_distance", METRIC_COSINE},
	{OURS, "facevec_l2_distance", METRIC_L2},
	{OURS, "facevec_negative_inner_product", METRIC_IP},
	{OURS, "facevec_array_cosine_distance", METRIC_COSINE},
	{OURS, "facevec_array_l2_distance", METRIC_L2},
	{OURS, "facevec_array_negative_inner_product", METRIC_IP},
	{OURS, "face_score", METRIC_SCORE},
	{OURS, "facehash_distance", METRIC_HAMMING},
	{OURS, "face_similarity", METRIC_COSINE, AS_SIMILARITY},
	{OURS, "facevec_inner_product", METRIC_IP, AS_NEGATIVE},
	{OURS, "facevec_cast_array", METRIC_NONE, AS_CAST},
	{OURS, "facevec_cast_any", METRIC_NONE, AS_CAST},
	{OURS, "facevec_to_float4", METRIC_NONE, AS_CAST},
	{PGVECTOR, "cosine_distance", METRIC_COSINE},
	{PGVECTOR, "l2_distance", METRIC_L2},
	{PGVECTOR, "vector_negative_inner_product", METRIC_IP},
	{PGVECTOR, "inner_product", METRIC_IP, AS_NEGATIVE},
	{PGVECTOR, "halfvec_cosine_distance", METRIC_COSINE},
	{PGVECTOR, "halfvec_l2_distance", METRIC_L2},
	{PGVECTOR, "halfvec_negative_inner_product", METRIC_IP},
	{PGVECTOR, "halfvec_inner_product", METRIC_IP, AS_NEGATIVE},
	{PGVECTOR, "vector_to_float4", METRIC_NONE, AS_CAST},
	{PGVECTOR, "halfvec_to_float4", METRIC_NONE, AS_CAST},
};

static bool
field_is(HeapTuple function, AttrNumber field, const char *string)
{
	bool null;
	Datum datum = SysCacheGetAttr(PROCOID, function, field, &null);
	const text *value = null ? NULL : DatumGetTextPP(datum);

	return value && VARSIZE_ANY_EXHDR(value) == strlen(string) &&
	       memcmp(VARDATA_ANY(value), string, strlen(string)) == 0;
}

static const KnownFunction *
known_function(Oid function)
{
	HeapTuple tuple = function < FirstNormalObjectId
	                      ? NULL
	                      : SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	const KnownFunction *found = NULL;

	if (!tuple)
		return NULL;
	if (((Form_pg_proc) GETSTRUCT(tuple))->prolang == ClanguageId)
		for (size_t i = 0; i < lengthof(known_functions) && !found; i++)
			if (field_is(tuple, Anum_pg_proc_prosrc, known_functions[i].symbol) &&
			    field_is(tuple, Anum_pg_proc_probin, known_functions[i].library))
				found = &known_functions[i];
	ReleaseSysCache(tuple);
	return found;
}

/* The function of an operator or a call, and its arguments; else InvalidOid. */
static Oid
called_function(Expr *expr, List **arguments)
{
	if (IsA(expr, FuncExpr))
	{
		*arguments = ((FuncExpr *) expr)->args;
		return ((FuncExpr *) expr)->funcid;
	}
	if (!IsA(expr, OpExpr))
		return InvalidOid;
	set_opfuncid((OpExpr *) expr);
	*arguments = ((OpExpr *) expr)->args;
	return ((OpExpr *) expr)->opfuncid;
}

/* A subplan may be volatile inside. */
static bool
varies_by_row(Node *node, Index *relid)
{
	if (!node)
		return false;
	if (IsA(node, Var))
		return ((Var *) node)->varno == (int) *relid;
	return IsA(node, SubPlan) || IsA(node, AlternativeSubPlan) || IsA(node, PlaceHolderVar) ||
	       expression_tree_walker(node, varies_by_row, relid);
}

bool
is_row_invariant(Node *expr, Index relid)
{
	return !varies_by_row(expr, &relid) && !contain_volatile_functions(expr);
}

bool
contains_parameter(Node *expr, ParamKind *kind)
{
	if (expr && IsA(expr, Param))
		return !kind || ((Param *) expr)->paramkind == *kind;
	return expression_tree_walker(expr, contains_parameter, kind);
}

Var *
plain_column(Expr *expr, Index relid)
{
	while (IsA(expr, RelabelType))
		expr = ((RelabelType *) expr)->arg;

	Var *var = (Var *) expr;

	return IsA(var, Var) && var->varno == (int) relid && var->varattno > 0 ? var : NULL;
}

static Var *
face_column(Expr *expr, Index relid, Metric metric)
{
	List *arguments = NIL;

	while (IsA(expr, RelabelType))
		expr = ((RelabelType *) expr)->arg;

	const KnownFunction *cast = known_function(called_function(expr, &arguments));

	if (cast && cast->meaning == AS_CAST && arguments)
		return face_column(linitial(arguments), relid, metric);

	Var *var = plain_column(expr, relid);
	int32 typmod = -1;
	const Storage *storage = var ? storage_of(var->vartype, &typmod) : NULL;

	return storage && (storage->element == ELEMENT_HASH) == (metric == METRIC_HAMMING) ? var : NULL;
}

static void
add_term(DistanceKey *key, Expr *expr, double weight)
{
	KeyTerm *term = palloc(sizeof *term);

	*term = (KeyTerm){expr, weight};
	key->terms = lappend(key->terms, term);
}

static bool
match_distance(DistanceKey *key, const KnownFunction *function, List *arguments, Index relid)
{
	for (int side = 0; function && function->meaning != AS_CAST && side < 2; side++)
	{
		Var *column = face_column(list_nth(arguments, side), relid, function->metric);

		key->probe = list_nth(arguments, 1 - side);
		if (!column || !is_row_invariant((Node *) key->probe, relid))
			continue;
		key->column = column;
		key->attnum = column->varattno;
		key->metric = function->metric;
		key->is_rounded = strcmp(function->library, PGVECTOR) == 0;
		key->is_similarity = function->meaning == AS_SIMILARITY;
		if (key->is_similarity)
			add_term(key,
			         (Expr *) makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8),
			                            Float8GetDatum(1), false, FLOAT8PASSBYVAL),
			         key->scale);
		if (function->meaning != AS_DISTANCE)
		{
			key->scale = -key->scale;
			key->operations++;
		}
		return true;
	}
	return false;
}

/* A factor's sign decides the order, so it must be known while planning. */
static bool
scale_by(DistanceKey *key, Expr *factor, bool divides)
{
	const Const *constant = (const Const *) factor;

	if (!IsA(constant, Const) || constant->constisnull)
		return false;

	double value = DatumGetFloat8(constant->constvalue);

	key->scale *= divides ? 1 / value : value;
	return isnormal(key->scale);
}

/* The decimal places that a call keeps, or NAN if they are not known while planning. */
static double
places_kept(Oid function, List *arguments)
{
	if (list_length(arguments) == 1)
		return 0;

	const Const *given = lsecond(arguments);

	if (!IsA(given, Const) || given->constisnull)
		return NAN;
	if (function != F_NUMERIC_NUMERIC_INT4)
		return DatumGetInt32(given->constvalue);

	/* The scale of a numeric type, which is signed, is in the low 11 bits of its modifier. */
	return (((DatumGetInt32(given->constvalue) - VARHDRSZ) & 0x7ff) ^ 0x400) - 0x400;
}

/* Casts and roundings never reverse an order. Returns false for any other function. */
static bool
peel_rounding(DistanceKey *key, Oid function, List *arguments)
{
	switch (function)
	{
		case F_FLOAT4_FLOAT8:
			key->may_overflow = true;
			key->epsilon = FLT_EPSILON;
			key->slack += fabs(key->scale) * FLT_MIN;
			return true;
		case F_NUMERIC_FLOAT8:
			key->epsilon = Max(key->epsilon, pow(10, 1 - DBL_DIG));
			return true;
		case F_FLOAT8_FLOAT4:
		case F_FLOAT8_NUMERIC:
			return true;
		case F_ROUND_FLOAT8:
		case F_ROUND_NUMERIC:
		case F_ROUND_NUMERIC_INT4:
		case F_NUMERIC_NUMERIC_INT4:
			key->may_overflow |= function == F_NUMERIC_NUMERIC_INT4;
			/* Two rows that round alike can be a whole unit of the last place apart. */
			key->slack += fabs(key->scale) * pow(10, -places_kept(function, arguments));
			return isfinite(key->slack);
		default:
			return false;
	}
}

/* Takes the outermost operation into the key, and returns its other operand; else NULL. */
static Expr *
peel_operation(DistanceKey *key, Oid function, List *arguments, Index relid)
{
	if (peel_rounding(key, function, arguments))
		return linitial(arguments);
	if (function == F_FLOAT8UM)
	{
		key->scale = -key->scale;
		return linitial(arguments);
	}
	if (function != F_FLOAT8PL && function != F_FLOAT8MI && function != F_FLOAT8MUL &&
	    function != F_FLOAT8DIV)
		return NULL;

	bool is_left = is_row_invariant(lsecond(arguments), relid);
	Expr *inner = list_nth(arguments, !is_left), *other = list_nth(arguments, is_left);

	if (!is_row_invariant((Node *) other, relid) || (function == F_FLOAT8DIV && !is_left))
		return NULL;
	if (function == F_FLOAT8MUL || function == F_FLOAT8DIV)
		return scale_by(key, other, function == F_FLOAT8DIV) ? inner : NULL;
	add_term(key, other, function == F_FLOAT8MI && is_left ? -key->scale : key->scale);
	if (function == F_FLOAT8MI && !is_left)
		key->scale = -key->scale;
	return inner;
}

DistanceKey *
match_key(Expr *expr, Index relid)
{
	DistanceKey key = {.expr = expr, .scale = 1, .epsilon = DBL_EPSILON};

	for (; expr; key.operations++)
	{
		List *arguments = NIL;
		Oid function = called_function(expr, &arguments);

		if (function >= FirstNormalObjectId)
			return match_distance(&key, known_function(function), arguments, relid)
			           ? memcpy(palloc(sizeof key), &key, sizeof key)
			           : NULL;
		expr = peel_operation(&key, function, arguments, relid);
	}
	return NULL;
}

/* 1 if the left argument must be the larger, -1 if the smaller, and 0 for any other function. */
static int
comparison_sense(Oid function)
{
	switch (function)
	{
		case F_FLOAT8LT:
		case F_FLOAT8LE:
		case F_FLOAT84LT:
		case F_FLOAT84LE:
		case F_FLOAT48LT:
		case F_FLOAT48LE:
		case F_FLOAT4LT:
		case F_FLOAT4LE:
		case F_NUMERIC_LT:
		case F_NUMERIC_LE:
			return -1;
		case F_FLOAT8GT:
		case F_FLOAT8GE:
		case F_FLOAT84GT:
		case F_FLOAT84GE:
		case F_FLOAT48GT:
		case F_FLOAT48GE:
		case F_FLOAT4GT:
		case F_FLOAT4GE:
		case F_NUMERIC_GT:
		case F_NUMERIC_GE:
			return 1;
		default:
			return 0;
	}
}

DistanceKey *
match_threshold(Expr *condition, Index relid, Expr **limit)
{
	List *arguments = NIL;
	Oid function = called_function(condition, &arguments);
	int sense = comparison_sense(function);

	for (int side = 0; (sense != 0 || function == F_FLOAT8EQ) && side < 2; side++, sense = -sense)
	{
		DistanceKey *key = match_key(list_nth(arguments, side), relid);

		*limit = list_nth(arguments, 1 - side);
		if (key && key->scale * sense <= 0 && is_row_invariant((Node *) *limit, relid))
			return key;
	}
	return NULL;
}

double
as_double(Datum value, const Expr *expr)
{
	Oid type = getBaseType(exprType((const Node *) expr));

	if (type == NUMERICOID)
		value = DirectFunctionCall1(numeric_float8_no_overflow, value);
	return type == FLOAT4OID ? DatumGetFloat4(value) : DatumGetFloat8(value);
}

bool
key_evaluate_terms(DistanceKey *key, PlanState *node)
{
	ListCell *cell;

	key->offset = key->magnitude = 0;
	foreach(cell, key->terms)
	{
		KeyTerm *term = lfirst(cell);
		bool null;

		if (!term->state)
			term->state = ExecInitExpr(term->expr, node);

		Datum datum = ExecEvalExprSwitchContext(term->state, node->ps_ExprContext, &null);
		double value = null ? NAN : term->weight * DatumGetFloat8(datum);

		key->offset += value;
		key->magnitude += fabs(value);
	}
	return isfinite(key->magnitude);
}

double
key_reach(const DistanceKey *key, double value, int dims, double norms)
{
	/* PostgreSQL's NaN is larger than every number. */
	double distance = ((isnan(value) ? INFINITY : value) - key->offset) / key->scale;

	if (isinf(distance))
		return Max(distance, -DBL_MAX);

	/* An operation errs by half an epsilon of its result, and undoing it by as much. */
	double largest = fabs(value) + key->magnitude + key->slack;

	distance +=
		(key->slack + 4 * key->operations * (key->epsilon * largest + DBL_MIN)) / fabs(key->scale);
	if (!key->is_rounded)
		return distance;

	/* Twice the relative error of a float32 sum in any order, and what underflow can lose. */
	double error = (dims + 4) * FLT_EPSILON, underflow = dims * (double) FLT_MIN;

	if (key->metric == METRIC_COSINE)
		return distance + 2 * error;
	if (key->metric == METRIC_L2)
		return distance + fabs(distance) * error + sqrt(underflow);
	return distance + error * norms + underflow;
}
