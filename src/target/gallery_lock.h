/*
 * SELECT locks its tables before it takes its snapshot, and holds them open while it runs. A
 * function learns of its gallery only when it is called, so a gallery that is known while planning
 * is entered in the plan's range table, where the server treats it as any other table.
 */
#ifndef FACEVEC_TARGET_GALLERY_LOCK_H
#define FACEVEC_TARGET_GALLERY_LOCK_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

/* For a planner support function: acts on the request to simplify a call, and ignores others. */
extern void lock_galleries(Node *request);

extern void install_gallery_hook(void);

/* Locks and lists the OIDs of every relation that a SELECT from this one reads, itself included. */
extern List *relations_read_by(Relation relation);

#endif
