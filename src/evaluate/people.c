#include "postgres.h"

#include "utils/datum.h"

#include "evaluate/people.h"

struct People
{
	LabelOrder *order;
	MemoryContext context;
	RBTree *tree;
};

static int
compare_people(const RBTNode *a, const RBTNode *b, void *people)
{
	return labels_compare(((People *) people)->order, ((const LabelledPerson *) a)->label,
	                      ((const LabelledPerson *) b)->label);
}

static void
keep_existing(RBTNode *existing, const RBTNode *added, void *people)
{
}

static RBTNode *
allocate_person(void *people)
{
	return MemoryContextAlloc(((People *) people)->context, sizeof(LabelledPerson));
}

People *
people_create(LabelOrder *order)
{
	People *people = palloc(sizeof *people);

	*people = (People){order, CurrentMemoryContext,
	                   rbt_create(sizeof(LabelledPerson), compare_people, keep_existing,
	                              allocate_person, NULL, people)};
	return people;
}

LabelledPerson *
people_find(People *people, NullableDatum label)
{
	if (label.isnull)
		return NULL;

	LabelledPerson wanted = {.label = label.value};
	bool is_new;
	LabelledPerson *person = (LabelledPerson *) rbt_insert(people->tree, &wanted.node, &is_new);

	if (is_new)
	{
		MemoryContext caller = MemoryContextSwitchTo(people->context);

		person->label = datumCopy(label.value, people->order->by_value, people->order->length);
		MemoryContextSwitchTo(caller);
	}
	return person;
}
