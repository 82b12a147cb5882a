/*
 * A gallery that was not locked before the snapshot was taken (see gallery_lock.h) may have lost
 * the snapshot's rows since. A search then fails, and never answers without them.
 */
#ifndef FACEVEC_TARGET_SNAPSHOT_H
#define FACEVEC_TARGET_SNAPSHOT_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

/* Raises an error if TRUNCATE or a rewrite has left the locked relation empty for the snapshot. */
extern void check_rows_survive(Oid relid, Snapshot snapshot);

/*
 * `children` are the OIDs of all that the parent has now. Returns those that joined after the
 * snapshot, and raises an error if one has left.
 */
extern List *children_after_snapshot(Relation parent, List *children, Snapshot snapshot);

#endif
