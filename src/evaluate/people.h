/* A set of people, known by their labels. */
#ifndef FACEVEC_EVALUATE_PEOPLE_H
#define FACEVEC_EVALUATE_PEOPLE_H

#include "lib/rbtree.h"

#include "join/labels.h"

typedef struct LabelledPerson
{
	RBTNode node;
	Datum label;
	uint32 gallery_faces;
	uint32 probes;
} LabelledPerson;

typedef struct People People;

/* Lives in the current memory context. */
extern People *people_create(LabelOrder *order);

/* Adds the person if new, with no faces. NULL for a NULL label. */
extern LabelledPerson *people_find(People *people, NullableDatum label);

#endif
