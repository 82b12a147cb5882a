/* Rows that a search by distance alone does not serve. The mirror notes which pages have any. */
#ifndef FACEVEC_HEAP_ODDITY_H
#define FACEVEC_HEAP_ODDITY_H

#include <math.h>

#include "common/distance.h"
#include "common/engine_protocol.h"

/* Between these norms, float32 sums of squares neither overflow nor lose digits to underflow. */
#define SHORTEST_PLAIN_NORM 1e-15
#define LONGEST_PLAIN_NORM 1e15

/* ODD_ZERO, ODD_EXTREME or 0. Sets *norm, which for a hash is 0. */
static inline uint32
value_oddity(const void *value, Shape shape, double *norm)
{
	*norm = shape.element == ELEMENT_HASH ? 0 : sqrt(face_dot(value, value, shape.dims));
	if (shape.element == ELEMENT_HASH ||
	    (*norm >= SHORTEST_PLAIN_NORM && *norm <= LONGEST_PLAIN_NORM))
		return 0;
	return *norm == 0 ? ODD_ZERO : ODD_EXTREME;
}

#endif
