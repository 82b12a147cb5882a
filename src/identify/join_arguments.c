#include "postgres.h"

#include "identify/join_arguments.h"

#define ARG_MAX_DISTANCE 1

JoinSide
join_side(FunctionCallInfo fcinfo, int metric, Target *target)
{
	const char *within = text_argument(fcinfo, metric + OPTION_WITHIN);

	target_output_key(target);
	if (target->key_count == 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		        errmsg("relation \"%s\" has neither a primary key nor a column named id",
		               RelationGetRelationName(target->spec.relation)),
		        errhint("Add one, or use a view that names the key id."));
	return (JoinSide){&target->spec, within ? target_output(target, within, "within") : NO_GROUPS};
}

JoinRequest
join_arguments(FunctionCallInfo fcinfo, int metric, const Gallery *gallery)
{
	int force = metric + OPTION_FORCE;

	return (JoinRequest){.a = join_side(fcinfo, metric, gallery->target),
	                     .metric = gallery->metric,
	                     .max_distance = max_distance_argument(fcinfo, ARG_MAX_DISTANCE),
	                     .checks_threshold = PG_ARGISNULL(force) || !PG_GETARG_BOOL(force)};
}
