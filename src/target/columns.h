/* Finds a relation's columns for a user who names them, or leaves the choice to us. */
#ifndef FACEVEC_TARGET_COLUMNS_H
#define FACEVEC_TARGET_COLUMNS_H

#include "utils/rel.h"

/* InvalidAttrNumber if there is none of exactly this name. */
extern AttrNumber find_column(Relation relation, const char *name);

/* By its exact name, else as SQL would read the name. */
extern AttrNumber lookup_column(Relation relation, const char *name);

/* The same, with an error if there is none, in which `argument` names it. */
extern AttrNumber named_column(Relation relation, const char *name, const char *argument);

/* The column to search: this one, or for NULL the clear choice. */
extern AttrNumber searched_column(Relation relation, const char *name, bool prefer_hash);

#endif
