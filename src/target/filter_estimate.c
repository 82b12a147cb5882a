/* How selective a filter is, so that the first round of a search is usually the only one. */
#include "postgres.h"

#include "access/stratnum.h"
#include "nodes/pathnodes.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/filter.h"

/* Of a long list, only this many values are looked up. */
#define SAMPLED_VALUES 4

/* 1 where the column has no statistics. */
static double
condition_selectivity(const Condition *condition, const Heap *heap)
{
	RelOptInfo size = {.tuples = heap->table->rd_rel->reltuples};
	Oid equals = get_opfamily_member(condition->family, condition->type, condition->type,
	                                 BTEqualStrategyNumber);
	VariableStatData column = {
		.rel = &size, .vartype = condition->type, .atttype = condition->type, .acl_ok = true};
	int sampled = Min(condition->count, SAMPLED_VALUES);
	double share = 0;

	if (!OidIsValid(equals) || condition->allows_null)
		return 1;
	column.statsTuple =
		SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(RelationGetRelid(heap->table)),
	                    Int16GetDatum(heap->attnums[condition->attnum - 1]), BoolGetDatum(false));
	if (!HeapTupleIsValid(column.statsTuple))
		return 1;
	for (int i = 0; i < sampled; i++)
		share += var_eq_const(&column, equals, condition->order.ssup_collation,
		                      condition->values[(int64) i * condition->count / sampled], false,
		                      true, false) *
		         condition->count / sampled;
	ReleaseSysCache(column.statsTuple);
	return share;
}

/* Columns such as owner and album go together, and guessing too low costs the more. */
double
filter_selectivity(Predicate *predicate, const Heap *heap)
{
	const Filter *filter = (const Filter *) predicate;
	double least = 1;

	for (int i = 0; i < filter->count; i++)
	{
		double share = condition_selectivity(&filter->conditions[i], heap);

		least = Min(least, share);
	}
	return least;
}
