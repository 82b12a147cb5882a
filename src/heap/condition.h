/* A condition on a relation's columns, in the form that the engine tests on tags. */
#ifndef FACEVEC_HEAP_CONDITION_H
#define FACEVEC_HEAP_CONDITION_H

#include "access/attnum.h"
#include "lib/stringinfo.h"

#include "common/search_protocol.h"

/* It may pass rows that the predicate rejects, and never the other way round. */
typedef struct TagCondition
{
	int column_count;
	AttrNumber columns[MAX_TAGS];
	StringInfoData steps;   /* of ConditionStep; with none, every row passes */
	StringInfoData members; /* of int64 */
} TagCondition;

#define condition_step_count(condition) ((condition)->steps.len / sizeof(ConditionStep))
#define condition_member_count(condition) ((condition)->members.len / sizeof(int64))

/* Of no columns, in the current memory context. */
extern void condition_init(TagCondition *condition);

/* The column's tag number; -1 if it would be one too many. */
extern int condition_tag(TagCondition *condition, AttrNumber attnum);

extern void condition_add_step(TagCondition *condition, StepKind kind, int tag, int64 low,
                               int64 high);

/* The members of a STEP_IN or STEP_NOT_IN are added first, and then the step from the first on. */
extern void condition_add_member(TagCondition *condition, int64 member);
extern void condition_end_members(TagCondition *condition, StepKind kind, int tag, size_t first);

/* Whether it is within the engine's limits. */
extern bool condition_fits(const TagCondition *condition);

#endif
