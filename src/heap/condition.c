#include "postgres.h"

#include "heap/condition.h"

void
condition_init(TagCondition *condition)
{
	condition->column_count = 0;
	initStringInfo(&condition->steps);
	initStringInfo(&condition->members);
}

int
condition_tag(TagCondition *condition, AttrNumber attnum)
{
	for (int tag = 0; tag < condition->column_count; tag++)
		if (condition->columns[tag] == attnum)
			return tag;
	if (condition->column_count == MAX_TAGS)
		return -1;
	condition->columns[condition->column_count] = attnum;
	return condition->column_count++;
}

void
condition_add_step(TagCondition *condition, StepKind kind, int tag, int64 low, int64 high)
{
	ConditionStep step = {kind, tag, low, high};

	Assert(tag >= 0 && tag < condition->column_count);
	appendBinaryStringInfo(&condition->steps, (const char *) &step, sizeof step);
}

/* One member past the limit is enough to refuse the condition. */
void
condition_add_member(TagCondition *condition, int64 member)
{
	if (condition_member_count(condition) <= MAX_CONDITION_MEMBERS)
		appendBinaryStringInfo(&condition->members, (const char *) &member, sizeof member);
}

void
condition_end_members(TagCondition *condition, StepKind kind, int tag, size_t first)
{
	condition_add_step(condition, kind, tag, (int64) first,
	                   (int64) condition_member_count(condition));
}

bool
condition_fits(const TagCondition *condition)
{
	const ConditionStep *steps = (const ConditionStep *) condition->steps.data;
	int depth = 0;

	for (size_t i = 0; i < condition_step_count(condition) && depth <= MAX_CONDITION_DEPTH; i++)
		depth += steps[i].kind == STEP_AND || steps[i].kind == STEP_OR ? -1 : 1;
	return depth <= 1 && condition_step_count(condition) <= MAX_CONDITION_STEPS &&
	       condition_member_count(condition) <= MAX_CONDITION_MEMBERS;
}
