/* Only flushed WAL can be read. These flush what a search needs, and on a standby do nothing. */
#ifndef FACEVEC_MIRROR_FLUSH_H
#define FACEVEC_MIRROR_FLUSH_H

#include "utils/relcache.h"

extern void flush_all_wal(void);

/* The WAL of every transaction that has committed. It waits for no disk unless it must. */
extern void flush_commits(void);

/* This transaction's writes to the table. Returns false if it cannot have made any. */
extern bool flush_own_writes(Relation table);

#endif
