/*
 * The planner has pushed NOT down to the leaves, so a condition only gains rows when a part of it
 * is taken to be true. That is what happens to every part that the engine cannot test.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/catcache.h"
#include "utils/date.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "compat.h"
#include "plan/conditions.h"
#include "plan/key.h"
#include "type/tag.h"

/* Beside the five strategies of a btree. */
#define NOT_EQUAL_STRATEGY (BTMaxStrategyNumber + 1)

typedef enum TestKind
{
	TEST_ALL,       /* of `parts` */
	TEST_ANY,       /* of `parts` */
	TEST_INVARIANT, /* `value`, which is a boolean */
	TEST_STEP,      /* `step` */
	TEST_COMPARE,   /* the column with `value` */
	TEST_LABELS,    /* an enum column with `value`, by order */
	TEST_ARRAY,     /* the column with each element of `value` */
	TEST_SUBQUERY,  /* the column with each row of `value` */
} TestKind;

struct Test
{
	TestKind kind;
	bool is_exact;
	List *parts;
	ConditionStep step; /* has the tag of every kind that tests a column */

	int strategy;
	Expr *value;
	ExprState *state;
	TagKind column_kind;
	TagKind value_kind;
	Oid comparison; /* for TEST_LABELS, and between a date and a time, whose units differ */
};

typedef struct Compiler
{
	Index relid;
	TupleDesc columns;
	TagCondition *tags;
} Compiler;

/* What a test comes to once its values are known. */
typedef enum Outcome
{
	PASSES_NONE,
	PASSES_ALL,
	PASSES_SOME, /* it has left one result in the steps */
} Passing;

static Test *compile(Expr *condition, const Compiler *compiler);

static Test *
new_test(Test test)
{
	return memcpy(palloc(sizeof test), &test, sizeof test);
}

static TagKind
column_kind(const Var *column, const Compiler *compiler)
{
	return column ? tag_kind(TupleDescAttr(compiler->columns, column->varattno - 1)) : TAG_NONE;
}

static Test *
with_tag(Test test, const Var *column, const Compiler *compiler)
{
	int tag = condition_tag(compiler->tags, column->varattno);

	test.step.tag = tag;
	return tag < 0 ? NULL : new_test(test);
}

static Test *
compile_step(Expr *argument, StepKind kind, int64 low, int64 high, const Compiler *compiler)
{
	Var *column = plain_column(argument, compiler->relid);

	if (column_kind(column, compiler) == TAG_NONE)
		return NULL;
	return with_tag((Test){TEST_STEP, true, .step = {kind, 0, low, high}}, column, compiler);
}

static Test *
combine(TestKind kind, List *parts)
{
	Test test = {kind, true};
	ListCell *cell;

	foreach(cell, parts)
	{
		if (!lfirst(cell) && kind == TEST_ANY)
			return NULL;
		test.is_exact &= test_is_exact(lfirst(cell));
		if (lfirst(cell))
			test.parts = lappend(test.parts, lfirst(cell));
	}
	return test.parts ? new_test(test) : NULL;
}

static bool
is_datetime(Oid type)
{
	return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

/* `column operator value`, where `value` is or holds values of `type`. */
static Test *
compile_comparison(Test test, Oid operator, Oid collation, Expr *left, Oid type,
                   const Compiler *compiler)
{
	Var *column = plain_column(left, compiler->relid);

	test.column_kind = column_kind(column, compiler);
	test.value_kind = type_tag_kind(type);
	if (test.column_kind == TAG_NONE || test.value_kind == TAG_NONE || !OidIsValid(operator) ||
	    (OidIsValid(collation) && !get_collation_isdeterministic(collation)))
		return NULL;

	Oid column_type = getBaseType(column->vartype);
	Oid family = lookup_type_cache(column_type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

	type = getBaseType(type);
	test.is_exact = true;
	test.strategy = get_op_opfamily_strategy(operator, family);
	if (test.strategy == 0 &&
	    get_op_opfamily_strategy(get_negator(operator), family) == BTEqualStrategyNumber)
		test.strategy = NOT_EQUAL_STRATEGY;
	if (is_datetime(column_type) && column_type != type)
	{
		if (test.kind != TEST_COMPARE || test.strategy == NOT_EQUAL_STRATEGY)
			return NULL;
		test.comparison = get_opfamily_proc(family, column_type, type, BTORDER_PROC);
		test.is_exact = test.comparison != F_TIMESTAMP_CMP_TIMESTAMPTZ;
	}

	if (test.column_kind == TAG_ENUM && test.kind == TEST_COMPARE && test.strategy != 0 &&
	    test.strategy != BTEqualStrategyNumber && test.strategy != NOT_EQUAL_STRATEGY)
	{
		test.kind = TEST_LABELS;
		test.comparison = get_opcode(operator);
		return with_tag(test, column, compiler);
	}

	/* Unequal values may share a hash, and leaving those out would lose a row. */
	if (test.strategy == 0 ||
	    (test.strategy == NOT_EQUAL_STRATEGY
	         ? tag_is_hash(test.column_kind)
	         : test.strategy != BTEqualStrategyNumber && !tag_keeps_order(test.column_kind)))
		return NULL;
	return with_tag(test, column, compiler);
}

static Test *
compile_operator(OpExpr *call, const Compiler *compiler)
{
	for (int side = 0; list_length(call->args) == 2 && side < 2; side++)
	{
		Expr *value = list_nth(call->args, 1 - side);

		if (is_row_invariant((Node *) value, compiler->relid))
			return compile_comparison((Test){TEST_COMPARE, .value = value},
			                          side == 0 ? call->opno : get_commutator(call->opno),
			                          call->inputcollid, list_nth(call->args, side),
			                          exprType((Node *) value), compiler);
	}
	return NULL;
}

/* = ANY and <> ALL. */
static Test *
compile_array(ScalarArrayOpExpr *call, const Compiler *compiler)
{
	Expr *array = lsecond(call->args);
	Test *test = is_row_invariant((Node *) array, compiler->relid)
	                 ? compile_comparison((Test){TEST_ARRAY, .value = array}, call->opno,
	                                      call->inputcollid, linitial(call->args),
	                                      get_base_element_type(exprType((Node *) array)), compiler)
	                 : NULL;

	return test && test->strategy == (call->useOr ? BTEqualStrategyNumber : NOT_EQUAL_STRATEGY)
	           ? test
	           : NULL;
}

/* column IN (SELECT ...), where the subquery does not look at the row. */
static Test *
compile_subquery(SubPlan *subquery, const Compiler *compiler)
{
	OpExpr *call = (OpExpr *) subquery->testexpr;

	if (subquery->subLinkType != ANY_SUBLINK || subquery->parParam || !IsA(call, OpExpr))
		return NULL;

	Expr *row = lsecond(call->args);

	while (IsA(row, RelabelType))
		row = ((RelabelType *) row)->arg;

	Test *test = IsA(row, Param)
	                 ? compile_comparison((Test){TEST_SUBQUERY, .value = (Expr *) subquery},
	                                      call->opno, call->inputcollid, linitial(call->args),
	                                      exprType(lsecond(call->args)), compiler)
	                 : NULL;

	return test && test->strategy == BTEqualStrategyNumber ? test : NULL;
}

static Test *
compile_boolean_test(BooleanTest *test, const Compiler *compiler)
{
	BoolTestType type = test->booltesttype;
	int64 value = type == IS_TRUE || type == IS_NOT_FALSE;
	Test *is_null = type == IS_NOT_TRUE || type == IS_NOT_FALSE || type == IS_UNKNOWN
	                    ? compile_step(test->arg, STEP_IS_NULL, 0, 0, compiler)
	                    : NULL;

	if (type == IS_UNKNOWN)
		return is_null;

	Test *has_value =
		compile_step(test->arg, STEP_RANGE, value, value || type == IS_NOT_UNKNOWN, compiler);

	return is_null ? combine(TEST_ANY, list_make2(has_value, is_null)) : has_value;
}

static Test *
compile_connective(BoolExpr *expr, const Compiler *compiler)
{
	List *parts = NIL;
	ListCell *cell;

	if (expr->boolop == NOT_EXPR)
		return compile_step(linitial(expr->args), STEP_RANGE, false, false, compiler);
	foreach(cell, expr->args)
		parts = lappend(parts, compile(lfirst(cell), compiler));
	return combine(expr->boolop == AND_EXPR ? TEST_ALL : TEST_ANY, parts);
}

static Test *
compile_by_kind(Expr *condition, const Compiler *compiler)
{
	switch (nodeTag(condition))
	{
		case T_BoolExpr:
			return compile_connective((BoolExpr *) condition, compiler);
		case T_OpExpr:
			return compile_operator((OpExpr *) condition, compiler);
		case T_ScalarArrayOpExpr:
			return compile_array((ScalarArrayOpExpr *) condition, compiler);
		case T_SubPlan:
			return compile_subquery((SubPlan *) condition, compiler);
		case T_BooleanTest:
			return compile_boolean_test((BooleanTest *) condition, compiler);
		case T_NullTest:
			return compile_step(((NullTest *) condition)->arg,
			                    ((NullTest *) condition)->nulltesttype == IS_NULL ? STEP_IS_NULL
			                                                                      : STEP_RANGE,
			                    PG_INT64_MIN, PG_INT64_MAX, compiler);
		default:
			return compile_step(condition, STEP_RANGE, true, true, compiler);
	}
}

static Test *
compile(Expr *condition, const Compiler *compiler)
{
	int columns = compiler->tags->column_count;

	check_stack_depth();
	if (is_row_invariant((Node *) condition, compiler->relid))
		return new_test((Test){TEST_INVARIANT, true, .value = condition});

	Test *test = compile_by_kind(condition, compiler);

	/* A column that is not tested after all must not cost a reload. */
	if (!test)
		compiler->tags->column_count = columns;
	return test;
}

Test *
compile_test(Expr *condition, Index relid, TupleDesc columns, TagCondition *tags)
{
	return compile(condition, &(Compiler){relid, columns, tags});
}

bool
test_is_exact(const Test *test)
{
	return test && test->is_exact;
}

static bool
has_volatile_subplan(Node *node, PlannerInfo *root)
{
	if (!node)
		return false;
	if (IsA(node, SubPlan))
	{
		PlannerInfo *inner = list_nth(root->glob->subroots, ((SubPlan *) node)->plan_id - 1);

		if (!inner || contain_volatile_functions((Node *) inner->parse))
			return true;
	}
	return expression_tree_walker(node, has_volatile_subplan, root);
}

bool
subplans_are_stable(Node *expr, PlannerInfo *root)
{
	return !has_volatile_subplan(expr, root);
}

bool
has_hashed_subplan(Node *node, void *unused)
{
	return node && ((IsA(node, SubPlan) && ((SubPlan *) node)->useHashTable) ||
	                expression_tree_walker(node, has_hashed_subplan, unused));
}

static NullableDatum
evaluate_value(Test *test, PlanState *node)
{
	NullableDatum result;

	if (!test->state)
		test->state = ExecInitExpr(test->value, node);
	result.value = ExecEvalExprSwitchContext(test->state, node->ps_ExprContext, &result.isnull);
	return result;
}

/* The lowest tag that compares with the value as more than `floor`, by the types' own function. */
static int128
first_tag_above(const Test *test, Datum value, int floor)
{
	bool is_date = test->column_kind == TAG_INT32;
	int128 low = is_date ? PG_INT32_MIN : PG_INT64_MIN;
	int128 high = (int128) (is_date ? PG_INT32_MAX : PG_INT64_MAX) + 1;
	FmgrInfo compare;

	fmgr_info(test->comparison, &compare);
	while (low < high)
	{
		int128 middle = low + (high - low) / 2;
		/* Between the infinities and the valid range lie tags that cannot be converted. */
		int64 tag = is_date ? Max(Min(middle, DATE_END_JULIAN - POSTGRES_EPOCH_JDATE - 1),
		                          DATETIME_MIN_JULIAN - POSTGRES_EPOCH_JDATE)
		                    : Max(Min(middle, END_TIMESTAMP - 1), MIN_TIMESTAMP);
		bool is_infinite = is_date ? DATE_NOT_FINITE((int32) middle) : TIMESTAMP_NOT_FINITE(middle);

		if (is_infinite)
			tag = (int64) middle;
		/* A date's datum is its value too. */
		if (DatumGetInt32(FunctionCall2(&compare, Int64GetDatum(tag), value)) > floor)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static Passing
add_comparison(const Test *test, Datum value, TagCondition *tags)
{
	/* The tags from `equal` up to `above` are equal to the value. */
	int128 equal =
		test->comparison ? first_tag_above(test, value, -1) : tag_of(test->value_kind, value);
	int128 above = test->comparison ? first_tag_above(test, value, 0) : equal + 1;
	/* Local time runs backwards when the clocks change, though never by more than a day. */
	int128 margin = test->is_exact ? 0 : 2 * USECS_PER_DAY;
	int128 low = PG_INT64_MIN, high = PG_INT64_MAX;

	if (test->strategy == NOT_EQUAL_STRATEGY)
	{
		condition_add_member(tags, (int64) equal);
		condition_end_members(tags, STEP_NOT_IN, (int) test->step.tag,
		                      condition_member_count(tags) - 1);
		return PASSES_SOME;
	}
	if (test->strategy >= BTEqualStrategyNumber)
		low = Max(low, (test->strategy == BTGreaterStrategyNumber ? above : equal) - margin);
	if (test->strategy <= BTEqualStrategyNumber)
		high = Min(high, (test->strategy == BTLessStrategyNumber ? equal : above) - 1 + margin);
	if (low > high)
		return PASSES_NONE;
	condition_add_step(tags, STEP_RANGE, (int) test->step.tag, (int64) low, (int64) high);
	return PASSES_SOME;
}

/* It lists the labels that fail, so that one which is being added just now passes. */
static Passing
add_labels(const Test *test, Datum value, TagCondition *tags)
{
	Oid type = getBaseType(exprType((Node *) test->value));
	CatCList *labels = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
	size_t first = condition_member_count(tags);
	FmgrInfo compare;

	fmgr_info(test->comparison, &compare);
	for (int i = 0; i < labels->n_members; i++)
	{
		Datum label = ObjectIdGetDatum(((Form_pg_enum) GETSTRUCT(&labels->members[i]->tuple))->oid);

		if (!DatumGetBool(FunctionCall2(&compare, label, value)))
			condition_add_member(tags, tag_of(TAG_ENUM, label));
	}
	ReleaseSysCacheList(labels);
	condition_end_members(tags, STEP_NOT_IN, (int) test->step.tag, first);
	return PASSES_SOME;
}

static Passing
add_array(const Test *test, ArrayType *array, TagCondition *tags)
{
	bool excludes = test->strategy == NOT_EQUAL_STRATEGY, null;
	size_t first = condition_member_count(tags);
	Datum element;

	if (ARR_NDIM(array) == 0)
		return excludes ? PASSES_ALL : PASSES_NONE;
	if (excludes && array_contains_nulls(array))
		return PASSES_NONE;

	ArrayIterator iterator = array_create_iterator(array, 0, NULL);

	while (array_iterate(iterator, &element, &null))
		if (!null)
			condition_add_member(tags, tag_of(test->value_kind, element));
	array_free_iterator(iterator);
	condition_end_members(tags, excludes ? STEP_NOT_IN : STEP_IN, (int) test->step.tag, first);
	return PASSES_SOME;
}

/* The server rescans a subplan before each use, so running it here disturbs nothing. */
static Passing
add_subquery(const Test *test, PlanState *node, TagCondition *tags)
{
	PlanState *subquery =
		list_nth(node->state->es_subplanstates, ((const SubPlan *) test->value)->plan_id - 1);
	Bitmapset *changed = bms_copy(subquery->chgParam);
	size_t first = condition_member_count(tags);

	ExecReScan(subquery);
	for (TupleTableSlot *row; (row = ExecProcNode(subquery), !TupIsNull(row));)
	{
		bool null;
		Datum value = slot_getattr(row, 1, &null);

		if (!null)
			condition_add_member(tags, tag_of(test->value_kind, value));
	}
	/* This is how a hashed subplan learns that its table is out of date. */
	subquery->chgParam = changed;
	condition_end_members(tags, STEP_IN, (int) test->step.tag, first);
	return PASSES_SOME;
}

static Passing evaluate(Test *test, PlanState *node, TagCondition *tags);

/* Stops where SQL would, so that a value behind a guard is not evaluated. */
static Passing
evaluate_parts(List *parts, TestKind kind, PlanState *node, TagCondition *tags)
{
	Passing decisive = kind == TEST_ALL ? PASSES_NONE : PASSES_ALL;
	int start = tags->steps.len;
	bool has_result = false;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, parts)
	{
		Passing outcome = evaluate(lfirst(cell), node, tags);

		if (outcome == decisive)
		{
			tags->steps.len = start;
			return decisive;
		}
		if (outcome == PASSES_SOME && has_result)
			condition_add_step(tags, kind == TEST_ALL ? STEP_AND : STEP_OR, 0, 0, 0);
		has_result |= outcome == PASSES_SOME;
	}
	return has_result ? PASSES_SOME : kind == TEST_ALL ? PASSES_ALL : PASSES_NONE;
}

static Passing
evaluate(Test *test, PlanState *node, TagCondition *tags)
{
	if (test->parts)
		return evaluate_parts(test->parts, test->kind, node, tags);
	if (test->kind == TEST_SUBQUERY)
		return add_subquery(test, node, tags);
	if (test->kind == TEST_STEP)
	{
		condition_add_step(tags, test->step.kind, (int) test->step.tag, test->step.low,
		                   test->step.high);
		return PASSES_SOME;
	}

	NullableDatum value = evaluate_value(test, node);

	if (value.isnull)
		return PASSES_NONE;
	if (test->kind == TEST_INVARIANT)
		return DatumGetBool(value.value) ? PASSES_ALL : PASSES_NONE;

	MemoryContext caller = MemoryContextSwitchTo(node->ps_ExprContext->ecxt_per_tuple_memory);
	Passing outcome = test->kind == TEST_ARRAY
	                      ? add_array(test, DatumGetArrayTypeP(value.value), tags)
	                  : test->kind == TEST_LABELS ? add_labels(test, value.value, tags)
	                                              : add_comparison(test, value.value, tags);

	MemoryContextSwitchTo(caller);
	return outcome;
}

bool
evaluate_tests(List *tests, PlanState *node, TagCondition *tags)
{
	resetStringInfo(&tags->steps);
	resetStringInfo(&tags->members);
	return evaluate_parts(tests, TEST_ALL, node, tags) != PASSES_NONE;
}
