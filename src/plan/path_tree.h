/* For the nodes that are put into the server's finished paths. */
#ifndef FACEVEC_PLAN_PATH_TREE_H
#define FACEVEC_PLAN_PATH_TREE_H

#include "nodes/extensible.h"
#include "nodes/pathnodes.h"

/* The input that a path starts by reading, or NULL. */
extern Path *first_input(Path *path);

/* A path with the same rows, order and cost as its input. */
extern CustomPath *path_over(Path *input, const CustomPathMethods *methods);

#endif
