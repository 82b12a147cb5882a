/* Reads face_cluster's `apart`: a relation of key pairs that must not share a cluster. */
#ifndef FACEVEC_IDENTIFY_APART_H
#define FACEVEC_IDENTIFY_APART_H

#include "heap/sorter.h"
#include "target/target.h"

/* A row for each end of each pair: the gallery's key, and the pair's number as an int8. */
extern Sorter *read_apart(Oid relid, const Target *gallery, uint32 *pairs);

#endif
