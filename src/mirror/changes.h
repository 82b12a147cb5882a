/*
 * The change log: the pages of watched tables that the WAL has changed, in shared memory. Whoever
 * reads a stretch of WAL first adds it here for everyone.
 */
#ifndef FACEVEC_MIRROR_CHANGES_H
#define FACEVEC_MIRROR_CHANGES_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "mirror/wal.h"

typedef struct Watch
{
	StorageId storage;
	Oid table;
	bool is_catalog; /* pg_attribute, which tells of dropped columns; its pages are not listed */
	TimestampTz renewed; /* when a sweep last began */

	uint64 stamp;        /* of the last change: a cache that has reached it lacks nothing */
	uint64 listed_after; /* earlier changes are unknown */
	uint64 last_entry;

	uint64 patched;           /* a hint: the stamp of the last patch that was sent */
	TimestampTz paused_until; /* the engine died on this table, so do without it for a while */

	uint64 last_removal;
	uint64 erased;             /* all of its caches have reached this stamp ... */
	TimestampTz erased_vacuum; /* ... and have lost what the VACUUM of this time removed */

	uint64 upkeep_due; /* the stamp that upkeep should bring its caches to; 0 if none */
	uint32 backlog;    /* entries since the last upkeep */
} Watch;

typedef struct ChangedBlock
{
	uint64 stamp;
	BlockNumber block;
} ChangedBlock;

/* Oldest first. A block may repeat. */
typedef struct ChangedBlocks
{
	ChangedBlock *items;
	uint32 count;
} ChangedBlocks;

/* The engine's worker follows the WAL while it lives. At other times there is no cache to keep. */
extern void changes_set_followed(bool followed);

/* Reads the WAL that is readable now. Returns the position up to which it has been read. */
extern uint64 changes_catch_up(void);

/* These give a copy. The first returns false if the storage is not watched. */
extern bool changes_find(StorageId storage, Watch *watch);
extern Watch changes_watch(Relation table);

/* The changes after a stamp, palloc'd. False if some are unknown or there are more than `most`. */
extern bool changes_after(StorageId storage, uint64 stamp, uint32 most, ChangedBlocks *changed);

/* For setting the fields from `patched` on. NULL if the storage is not watched. */
extern Watch *changes_lock(StorageId storage);
extern void changes_unlock(Watch *watch);

/* The OIDs of the databases that have a watch whose upkeep is due. */
extern List *changes_databases_due(void);

/* Copies of a database's watches. */
extern List *changes_watches(Oid database);

/* Ends the watch, unless it has been renewed since it was copied. */
extern void changes_forget(const Watch *watch);

#endif
