#include "postgres.h"

#include "utils/memutils.h"

#include "heap/outputs.h"
#include "join/join_state.h"
#include "join/progress.h"

FaceJoin *
join_begin(const JoinRequest *request)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec join", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	FaceJoin *join = palloc(sizeof *join);
	bool is_self_join = !request->b.spec;

	Assert(is_self_join || (request->a.within == NO_GROUPS) == (request->b.within == NO_GROUPS));
	*join = (FaceJoin){
		.request = *request,
		.context = context,
		.a = members_create(request->a, request->metric, is_self_join),
		.b = is_self_join ? NULL : members_create(request->b, request->metric, false),
		.pair_context = create_row_context(),
	};
	if (is_self_join)
		join->request.b = request->a;
	if (request->a.within != NO_GROUPS)
		join->groups =
			label_order(request->a.spec, request->a.within,
		                output_attribute(join->request.b.spec, join->request.b.within)->atttypid);
	report_start(&join->report, request->a.spec);
	MemoryContextSwitchTo(caller);
	return join;
}

const ListedRow *
join_next_row(FaceJoin *join)
{
	Assert(!join->crew);
	return members_next(join->a);
}

static void
read_pair(FaceJoin *join, char **next)
{
	const JoinRequest *request = &join->request;

	memcpy(&join->pair.distance, *next, sizeof(double));
	*next += sizeof(double);
	if (join->b_comes_first)
		join->pair.b = row_read(request->b.spec, next, join->outputs[1]);
	join->pair.a = row_read(request->a.spec, next, join->outputs[0]);
	if (!join->b_comes_first)
		join->pair.b = row_read(request->b.spec, next, join->outputs[1]);
}

/* Only a self-join of listed rows keeps to the groups by itself. */
static bool
is_within_group(FaceJoin *join)
{
	JoinSide a = join->request.a, b = join->request.b;

	if (a.within == NO_GROUPS)
		return true;

	NullableDatum first = label_of(&join->groups, a.spec, a.within, join->pair.a.outputs);
	NullableDatum second = label_of(&join->groups, b.spec, b.within, join->pair.b.outputs);

	return !first.isnull && !second.isnull &&
	       labels_compare(&join->groups, first.value, second.value) == 0;
}

static void
stop(FaceJoin *join)
{
	if (join->crew)
		crew_end(join->crew);
	if (join->self)
		self_join_end(join->self);
	join->is_done = true;
}

const Pair *
join_next(FaceJoin *join)
{
	MemoryContext caller = MemoryContextSwitchTo(join->context);
	bool found = false;

	if (!join->crew)
		(join->b ? cross_join_start : self_join_start)(join);
	while (!found && !join->is_done)
	{
		char **next = crew_next(join->crew);

		MemoryContextReset(join->pair_context);
		MemoryContextSwitchTo(join->pair_context);
		if (next)
		{
			read_pair(join, next);
			found = is_within_group(join);
		}
		else
			stop(join);
	}
	MemoryContextSwitchTo(caller);
	progress_matches(join->pairs += found);
	return found ? &join->pair : NULL;
}

void
join_end(FaceJoin *join)
{
	if (!join->is_done)
		stop(join);
	members_close(join->a);
	if (join->b)
		members_close(join->b);
	report_publish(&join->report);
	MemoryContextDelete(join->context);
}
