/* What users have said of their faces: face_cluster's label, apart and distinct_in. */
#ifndef FACEVEC_IDENTIFY_CONSTRAINTS_H
#define FACEVEC_IDENTIFY_CONSTRAINTS_H

#include "identify/forest.h"
#include "heap/sorter.h"
#include "target/target.h"

typedef struct Constraints Constraints;

/*
 * Before the target is prepared, since it adds outputs. The names may be NULL, `apart` InvalidOid
 * and `within` NO_GROUPS. Returns NULL if there is no constraint.
 */
extern Constraints *constraints_begin(Target *target, int within, const char *label, Oid apart,
                                      const char *distinct_in);

/* Rows are counted as they arrive. */
extern void constraints_add_row(Constraints *constraints, const NullableDatum *outputs,
                                uint32 arrival);

/*
 * Fills a new forest, and joins the faces of each label. `by_key` gives the faces' keys in the
 * order of their numbers. Raises an error for a contradiction.
 */
extern void constraints_apply(Constraints *constraints, Forest *forest, Sorter *by_key,
                              const uint32 *face_of_arrival);

/* The text of a label of the forest. */
extern Datum constraints_label(const Constraints *constraints, uint32 label);

#endif
