/*
 * The entries of all watches share a ring, and each points to its watch's previous one. The lock
 * guards the ring and the position, and is taken before a watch's own. It is never held while WAL
 * is read, so nobody waits for a slow reader: two may read the same stretch, and the first adds it.
 */
#include "postgres.h"

#include "catalog/pg_attribute.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "link/shared_memory.h"
#include "mirror/changes.h"
#include "mirror/compat.h"

/* 4 MB, for 2 GB of changed pages. Upkeep runs long before so many have changed. */
#define RING_ENTRIES (1 << 18)

/* Sending this many pages would cost a search about a millisecond. */
#define BACKLOG_FOR_UPKEEP 256

/* Its own stamp is its successor's `previous_stamp`, or for the last entry the watch's stamp. */
typedef struct Entry
{
	uint64 previous_stamp;
	uint32 previous_distance; /* in entries; RING_ENTRIES if it has been overwritten */
	BlockNumber block;
} Entry;

typedef struct ChangeLog
{
	LWLock lock;
	SharedTable watches;
	bool followed;
	bool has_watched; /* until then the WAL is of no interest */
	WalPosition position;
	uint64 next_entry;
	Entry ring[RING_ENTRIES];
} ChangeLog;

static ChangeLog *change_log;
static dshash_table *watches;

static void
set_up(void *memory)
{
	ChangeLog *log = memory;

	shared_lock_create(&log->lock);
	log->watches = shared_table_create(sizeof(StorageId), sizeof(Watch));
	log->position = wal_end();
	/* So that entry 0, which a new watch points to, counts as overwritten. */
	log->next_entry = RING_ENTRIES + 1;
}

static void
attach(void)
{
	if (watches)
		return;
	change_log = shared_part(SHARED_CHANGES, sizeof(ChangeLog), set_up);
	watches = shared_table_attach(change_log->watches, sizeof(StorageId), sizeof(Watch));
}

static void
lock_log(LWLockMode mode)
{
	attach();
	LWLockAcquire(&change_log->lock, mode);
}

static void
unlock_log(void)
{
	LWLockRelease(&change_log->lock);
}

static void
update_watches(void (*update)(Watch *watch, uint64 stamp), uint64 stamp)
{
	dshash_seq_status scan;

	dshash_seq_init(&scan, watches, true);
	for (Watch *watch; (watch = dshash_seq_next(&scan));)
		update(watch, stamp);
	dshash_seq_term(&scan);
}

/* Anything may have happened up to the stamp, so the watch's caches must be swept. */
static void
lose_track(Watch *watch, uint64 stamp)
{
	watch->stamp = watch->listed_after = watch->last_removal = watch->upkeep_due = stamp;
	watch->last_entry = 0;
}

static void
clear_backlog_soon(Watch *watch, uint64 stamp)
{
	if (watch->backlog > 0)
		watch->upkeep_due = stamp;
}

static void
check_catalog_soon(Watch *watch, uint64 stamp)
{
	if (watch->is_catalog)
		watch->upkeep_due = stamp;
}

static bool
is_in_ring(uint64 entry)
{
	return change_log->next_entry - entry <= RING_ENTRIES;
}

static void
add_entry(Watch *watch, const WalChange *change)
{
	if (!is_in_ring(watch->last_entry) ||
	    change_log->ring[watch->last_entry % RING_ENTRIES].block != change->block)
	{
		uint64 entry = change_log->next_entry++;

		change_log->ring[entry % RING_ENTRIES] =
			(Entry){watch->stamp, Min(entry - watch->last_entry, RING_ENTRIES), change->block};
		watch->last_entry = entry;
		watch->backlog++;
	}
	watch->stamp = change->stamp;
	if (change->kind == CHANGE_REMOVES)
		watch->last_removal = change->stamp;
	if (change->kind == CHANGE_REMOVES || watch->backlog >= BACKLOG_FOR_UPKEEP)
		watch->upkeep_due = change->stamp;
}

/* Returns false if its storage is not watched. */
static bool
add_change(const WalChange *change)
{
	uint64 half = change_log->next_entry / (RING_ENTRIES / 2);
	Watch *watch = dshash_find(watches, &change->storage, true);

	if (!watch)
		return false;
	Assert(change->stamp > watch->stamp);
	if (watch->is_catalog || change->kind == CHANGE_EMPTIES)
		lose_track(watch, change->stamp);
	else
		add_entry(watch, change);
	dshash_release_lock(watches, watch);

	/* A busy table must not push a quiet one's few entries out of the ring. */
	if (change_log->next_entry / (RING_ENTRIES / 2) != half)
		update_watches(clear_backlog_soon, change->stamp);
	return true;
}

static void
skip_to_end(void)
{
	WalPosition end = wal_end();

	if (end.lsn > change_log->position.lsn)
	{
		update_watches(lose_track, end.lsn);
		change_log->position.lsn = end.lsn;
	}
	change_log->position.timeline = end.timeline;
}

void
changes_set_followed(bool followed)
{
	lock_log(LW_EXCLUSIVE);
	skip_to_end();
	change_log->followed = followed;
	unlock_log();
}

/* Adds what nobody else has added meanwhile. */
static void
add_stretch(const WalChanges *changes, XLogRecPtr end)
{
	StorageId unwatched = {0}; /* a bulk load names the same one again and again */

	for (const WalChange *change = changes->items; change < changes->items + changes->count;
	     change++)
	{
		if (change->stamp <= change_log->position.lsn)
			continue;
		if (change->kind == CHANGE_MOVES_CATALOG)
			update_watches(check_catalog_soon, change->stamp);
		else if (memcmp(&change->storage, &unwatched, sizeof unwatched) != 0 && !add_change(change))
			unwatched = change->storage;
	}
	change_log->position.lsn = Max(change_log->position.lsn, end);
}

uint64
changes_catch_up(void)
{
	WalPosition end = wal_readable_end();
	WalChanges changes;

	for (;;)
	{
		lock_log(LW_SHARED);
		WalPosition start = change_log->position, reached = start;
		bool is_wanted = change_log->followed && change_log->has_watched;
		unlock_log();

		if (start.lsn >= end.lsn)
			return start.lsn;

		/* A timeline changes so rarely that a sweep may follow it. */
		bool is_read =
			is_wanted && start.timeline == end.timeline && wal_read(&reached, end.lsn, &changes);

		if (is_read && reached.lsn == start.lsn)
			return start.lsn;
		lock_log(LW_EXCLUSIVE);
		if (is_read)
			add_stretch(&changes, reached.lsn);
		else if (change_log->position.lsn == start.lsn)
			skip_to_end();
		unlock_log();
		CHECK_FOR_INTERRUPTS();
	}
}

bool
changes_find(StorageId storage, Watch *watch)
{
	attach();

	Watch *found = dshash_find(watches, &storage, false);

	if (!found)
		return false;
	*watch = *found;
	dshash_release_lock(watches, found);
	return true;
}

Watch
changes_watch(Relation table)
{
	StorageId storage = storage_of_relation(table);
	Oid id = RelationGetRelid(table);
	TimestampTz now = GetCurrentTimestamp();
	bool found;

	lock_log(LW_EXCLUSIVE);

	Watch *watch = dshash_find_or_insert(watches, &storage, &found);
	uint64 stamp = change_log->position.lsn;

	if (!found)
		*watch =
			(Watch){storage, id, id == AttributeRelationId, .stamp = stamp, .listed_after = stamp};
	watch->renewed = now;
	change_log->has_watched = true;

	Watch copy = *watch;

	dshash_release_lock(watches, watch);
	unlock_log();
	return copy;
}

/* Walks back from the last entry. With no `items` it only counts. Returns -1 if it cannot. */
static int64
walk_entries(const Watch *watch, uint64 after, uint32 most, ChangedBlock *items)
{
	uint64 entry = watch->last_entry;
	uint32 count = 0;

	if (after < watch->listed_after)
		return -1;
	for (uint64 stamp = watch->stamp; stamp > after; count++)
	{
		const Entry *stored = &change_log->ring[entry % RING_ENTRIES];

		if (count == most || !is_in_ring(entry))
			return -1;
		if (items)
			items[most - 1 - count] = (ChangedBlock){stamp, stored->block};
		stamp = stored->previous_stamp;
		entry -= stored->previous_distance;
	}
	return count;
}

bool
changes_after(StorageId storage, uint64 stamp, uint32 most, ChangedBlocks *changed)
{
	Watch watch;

	lock_log(LW_SHARED);

	int64 count = changes_find(storage, &watch) ? walk_entries(&watch, stamp, most, NULL) : -1;

	if (count >= 0)
	{
		*changed = (ChangedBlocks){palloc(count * sizeof(ChangedBlock)), count};
		(void) walk_entries(&watch, stamp, count, changed->items);
	}
	unlock_log();
	return count >= 0;
}

Watch *
changes_lock(StorageId storage)
{
	attach();
	return dshash_find(watches, &storage, true);
}

void
changes_unlock(Watch *watch)
{
	dshash_release_lock(watches, watch);
}

void
changes_forget(const Watch *copy)
{
	Watch *watch = changes_lock(copy->storage);

	if (watch && watch->renewed == copy->renewed)
		dshash_delete_entry(watches, watch);
	else if (watch)
		dshash_release_lock(watches, watch);
}

List *
changes_databases_due(void)
{
	List *databases = NIL;
	dshash_seq_status scan;

	attach();
	dshash_seq_init(&scan, watches, false);
	for (const Watch *watch; (watch = dshash_seq_next(&scan));)
		if (watch->upkeep_due != 0)
			databases = list_append_unique_oid(databases, watch->storage.database);
	dshash_seq_term(&scan);
	return databases;
}

List *
changes_watches(Oid database)
{
	List *copies = NIL;
	dshash_seq_status scan;

	attach();
	dshash_seq_init(&scan, watches, false);
	for (const Watch *watch; (watch = dshash_seq_next(&scan));)
		if (watch->storage.database == database)
			copies = lappend(copies, memcpy(palloc(sizeof *watch), watch, sizeof *watch));
	dshash_seq_term(&scan);
	return copies;
}
