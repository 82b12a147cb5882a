#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "identify/join.h"
#include "target/arguments.h"
#include "type/facevec.h"

enum
{
	ARG_GALLERY,
	ARG_MAX_DISTANCE,
};

enum
{
	OPTION_METRIC,
	OPTION_COL,
	OPTION_FILTER,
	OPTION_WITHIN,
	OPTION_FORCE,
};

/* A table that is too small for the engine with this many probes is joined in about 1 ms. */
#define PROBES_LIKE_A_JOIN 8

SelfJoin *
join_open(FunctionCallInfo fcinfo, int options, Task task)
{
	const char *metric = text_argument(fcinfo, options + OPTION_METRIC);
	const char *within = text_argument(fcinfo, options + OPTION_WITHIN);
	Target *target =
		target_open(relation_argument(fcinfo, ARG_GALLERY),
	                text_argument(fcinfo, options + OPTION_COL), is_hash_metric(metric));
	SelfJoin *join = palloc(sizeof *join);

	if (PG_ARGISNULL(ARG_MAX_DISTANCE))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		        errmsg("max_distance must not be null"),
		        errhint("face_threshold() finds one from labelled faces."));
	*join = (SelfJoin){
		.target = target,
		.metric = target_metric(target, metric, true),
		.max_distance = threshold_argument(fcinfo, ARG_MAX_DISTANCE),
		.within = NO_GROUPS,
		.force = !PG_ARGISNULL(options + OPTION_FORCE) && PG_GETARG_BOOL(options + OPTION_FORCE),
		.pair_context =
			AllocSetContextCreate(CurrentMemoryContext, "facevec pair", ALLOCSET_DEFAULT_SIZES),
	};
	target_output_key(target);
	if (target->key_count == 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		        errmsg("relation \"%s\" has neither a primary key nor a column named id",
		               RelationGetRelationName(target->spec.relation)),
		        errhint("Add one, or use a view that names the key id."));
	if (within)
		join->within = target_output(target, within, "within");
	target_filter(target, jsonb_argument(fcinfo, options + OPTION_FILTER));
	target_prepare(target, GetActiveSnapshot());

	report_start(&join->report, &target->spec);
	join->outer_progress = progress_begin(task, RelationGetRelid(target->spec.relation));
	return join;
}

void
join_run(SelfJoin *join)
{
	Target *target = join->target;
	bool whole_heap =
		target->spec.heap_count == 1 && !target->spec.predicate && join->within == NO_GROUPS;
	Mirror *mirror = whole_heap && rows_find_dims(&target->spec)
	                     ? route_mirror(&target->spec, 0, PROBES_LIKE_A_JOIN)
	                     : NULL;

	if (!mirror || !join_cached(join, mirror))
		join_spooled(join);
	progress_compared(1);
	progress_phase(PHASE_RETURNING);
}

void
join_close(SelfJoin *join)
{
	progress_end(&join->outer_progress);
	report_publish(&join->report);
	MemoryContextDelete(join->pair_context);
	target_close(join->target);
}

void
join_report_pair(SelfJoin *join, const Row *a, const Row *b, double distance)
{
	MemoryContext caller = MemoryContextSwitchTo(join->pair_context);

	join->visit_pair(a, b, distance, join->argument);
	progress_matches(++join->pairs);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(join->pair_context);
}

PairsReply *
join_take_piece(SelfJoin *join, Reply reply)
{
	PairsReply *piece = MemoryContextAllocHuge(CurrentMemoryContext, reply.length);

	memcpy(piece, reply.body, reply.length);
	join->report.path = Max(join->report.path, piece->on_gpu ? PATH_GPU : PATH_CPU);
	join->report.rows_scanned += piece->rows_joined;
	join->report.candidates_verified += piece->count;
	join->report.rounds++;
	return piece;
}
