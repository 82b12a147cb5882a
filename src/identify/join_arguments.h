/* The arguments that face_pairs and face_cluster share. */
#ifndef FACEVEC_IDENTIFY_JOIN_ARGUMENTS_H
#define FACEVEC_IDENTIFY_JOIN_ARGUMENTS_H

#include "identify/gallery.h"
#include "join/join.h"

/* Counted from `metric`. A function's own arguments follow them. */
enum
{
	OPTION_METRIC,
	OPTION_COL,
	OPTION_FILTER,
	OPTION_WITHIN,
	OPTION_FORCE,
	OPTION_COUNT,
};

/* Outputs the key, which it must have, and the column `within`. */
extern JoinSide join_side(FunctionCallInfo fcinfo, int metric, Target *target);

/* A self-join of the gallery. */
extern JoinRequest join_arguments(FunctionCallInfo fcinfo, int metric, const Gallery *gallery);

#endif
