/* Which snapshot a search function reads its target with. */
#ifndef FACEVEC_TARGET_SNAPSHOT_H
#define FACEVEC_TARGET_SNAPSHOT_H

#include "heap/spec.h"

/*
 * A new registered snapshot if the target's own would find a table empty that SELECT would not,
 * else NULL. Call it once the parts are locked.
 */
extern Snapshot snapshot_after_rewrite(const ScanSpec *spec);

#endif
