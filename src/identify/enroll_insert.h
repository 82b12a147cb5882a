/* Inserts an enrolment's row, and finds out what triggers and rules made of it. */
#ifndef FACEVEC_IDENTIFY_ENROLL_INSERT_H
#define FACEVEC_IDENTIFY_ENROLL_INSERT_H

#include "utils/rel.h"

typedef struct NewRow
{
	Relation table;
	Datum row;        /* a NULL field takes its default, */
	Bitmapset *nulls; /* unless its number is here */
} NewRow;

extern NullableDatum row_field(Datum row, AttrNumber attnum);

/* Whether a trigger or a rule may store something other than the row. */
extern bool insert_may_differ(Relation table);

/* Returns the stored row, as a list of one Datum's pointer. */
extern List *insert_plainly(const NewRow *new_row);

/*
 * Needs a subtransaction of its own. Returns every row that the insert added to the table and its
 * children, as it stands after all triggers.
 */
extern List *insert_and_trace(const NewRow *new_row);

#endif
