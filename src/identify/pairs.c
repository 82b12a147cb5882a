/* face_pairs: the join's pairs, sorted by key so that the result does not depend on its way. */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "heap/outputs.h"
#include "identify/join_arguments.h"
#include "join/progress.h"
#include "join/result.h"
#include "heap/sorter.h"
#include "privacy.h"

enum
{
	ARG_METRIC = 2,
	ARG_OTHER = ARG_METRIC + OPTION_COUNT,
	ARG_OTHER_COL,
};

static Target *
open_other(FunctionCallInfo fcinfo, const Gallery *gallery, JoinRequest *request)
{
	const char *column = optional_text(fcinfo, ARG_OTHER_COL);

	if (!has_argument(fcinfo, ARG_OTHER) && column)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("other_col needs other"));
	if (!has_argument(fcinfo, ARG_OTHER))
		return NULL;

	Target *other =
		gallery_open_other(gallery, PG_GETARG_OID(ARG_OTHER), column ? column : gallery->column);

	request->b = join_side(fcinfo, ARG_METRIC, other);
	return other;
}

static Sorter *
sort_pairs(const JoinRequest *request, Target *first, Target *second)
{
	Sorter *sorter = sorter_begin(maintenance_work_mem, false);

	sorter_declare_outputs(sorter, &first->spec, 0, first->key_count);
	sorter_declare_outputs(sorter, &second->spec, 0, second->key_count);
	sorter_declare(sorter, FLOAT8OID);

	FaceJoin *join = join_begin(request);

	for (const Pair *pair; (pair = join_next(join));)
	{
		bool swaps = first == second && outputs_compare(&first->spec, 0, first->key_count,
		                                                pair->a.outputs, pair->b.outputs) > 0;

		sorter_fill(sorter, (swaps ? pair->b : pair->a).outputs, first->key_count);
		sorter_fill(sorter, (swaps ? pair->a : pair->b).outputs, second->key_count);
		sorter_add(sorter, Float8GetDatum(pair->distance));
	}
	join_end(join);
	progress_returning();
	sorter_rewind(sorter);
	return sorter;
}

SQL_FUNCTION(face_pairs)
{
	Gallery gallery = gallery_open(fcinfo, ARG_METRIC, true);
	JoinRequest request = join_arguments(fcinfo, ARG_METRIC, &gallery);
	Target *other = open_other(fcinfo, &gallery, &request);
	Target *first = gallery.target, *second = other ? other : first;

	gallery_prepare(&gallery, other);

	OuterProgress outer = progress_begin(ACTIVITY_PAIRS, RelationGetRelid(first->spec.relation));
	Sorter *sorter = sort_pairs(&request, first, second);
	MemoryContext per_row = create_row_context();

	InitMaterializedSRF(fcinfo, 0);
	for (const NullableDatum *a; (a = sorter_next(sorter)); MemoryContextReset(per_row))
	{
		const NullableDatum *b = a + first->key_count;
		MemoryContext caller = MemoryContextSwitchTo(per_row);

		RETURN_ROW(fcinfo, key_id(first, a), key_id(second, b), key_text(first, a),
		           key_text(second, b), b[second->key_count]);
		MemoryContextSwitchTo(caller);
	}
	sorter_end(sorter);
	progress_end(&outer);
	if (other)
		target_close(other);
	target_close(first);
	return (Datum) 0;
}
