/* face_pairs: the join's pairs, sorted by key so that the result does not depend on its path. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "identify/join.h"
#include "identify/result.h"
#include "identify/sorter.h"
#include "privacy.h"

#define ARG_OPTIONS 2

typedef struct Pairs
{
	Target *target;
	Sorter *sorter;
} Pairs;

static void
keep_pair(const Row *a, const Row *b, double distance, void *argument)
{
	Pairs *pairs = argument;
	bool in_order = outputs_compare(&pairs->target->spec, 0, pairs->target->key_count, a->outputs,
	                                b->outputs) <= 0;

	sorter_fill(pairs->sorter, (in_order ? a : b)->outputs, pairs->target->key_count);
	sorter_fill(pairs->sorter, (in_order ? b : a)->outputs, pairs->target->key_count);
	sorter_add(pairs->sorter, Float8GetDatum(distance));
}

SQL_FUNCTION(face_pairs)
{
	SelfJoin *join = join_open(fcinfo, ARG_OPTIONS, TASK_PAIRS);
	Target *target = join->target;
	Pairs pairs = {target, sorter_begin(target, 0, target->key_count, 2, FLOAT8OID)};
	const NullableDatum *a;

	InitMaterializedSRF(fcinfo, 0);
	join->visit_pair = keep_pair;
	join->argument = &pairs;
	join_run(join);

	sorter_rewind(pairs.sorter);
	while ((a = sorter_next(pairs.sorter)))
	{
		const NullableDatum *b = a + target->key_count;
		MemoryContext caller = MemoryContextSwitchTo(join->pair_context);

		RETURN_ROW(fcinfo, key_id(target, a), key_id(target, b), key_text(target, a),
		           key_text(target, b), b[target->key_count]);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(join->pair_context);
	}
	sorter_end(pairs.sorter);
	join_close(join);
	return (Datum) 0;
}
