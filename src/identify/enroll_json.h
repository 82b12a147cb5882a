/* An enrolment from JSON, which unlike a row can tell a null from a field that is left out. */
#ifndef FACEVEC_IDENTIFY_ENROLL_JSON_H
#define FACEVEC_IDENTIFY_ENROLL_JSON_H

#include "utils/jsonb.h"

#include "identify/enroll_insert.h"

/* As jsonb_populate_record. `face` is the number of the searched column. */
extern NewRow row_from_json(Relation table, NullableDatum base, Jsonb *fields, AttrNumber face);

#endif
