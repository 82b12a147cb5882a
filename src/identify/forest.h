/*
 * Disjoint sets of numbered faces. Two trees cannot be joined if they have different labels, or if
 * each has a face of one exclusion: a numbered set of faces that are all different people.
 */
#ifndef FACEVEC_IDENTIFY_FOREST_H
#define FACEVEC_IDENTIFY_FOREST_H

typedef struct Forest Forest;

/* Lives in the current memory context. */
extern Forest *forest_create(uint32 faces);

extern uint32 forest_root(Forest *forest, uint32 face);

/* Labels count from 1. 0 is none. */
extern uint32 forest_label(Forest *forest, uint32 face);
extern void forest_set_label(Forest *forest, uint32 face, uint32 label);

/* Before any join. Returns false if the face is in that exclusion already. */
extern bool forest_exclude(Forest *forest, uint32 face, uint32 exclusion);

typedef struct Exclusion
{
	uint32 number;
	uint32 faces[2];
} Exclusion;

/* Returns whether the two are in one tree now. If an exclusion forbids it, describes that one. */
extern bool forest_join(Forest *forest, uint32 a, uint32 b, Exclusion *obstacle);

#endif
