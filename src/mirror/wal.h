/* Reads from the WAL which heap pages have gained or lost a row version. */
#ifndef FACEVEC_MIRROR_WAL_H
#define FACEVEC_MIRROR_WAL_H

#include "access/xlogdefs.h"
#include "storage/block.h"

/* The files of a relation. TRUNCATE and rewrites give it others. */
typedef struct StorageId
{
	Oid tablespace;
	Oid database;
	Oid number;
} StorageId;

typedef struct WalPosition
{
	XLogRecPtr lsn;
	TimeLineID timeline;
} WalPosition;

typedef enum ChangeKind
{
	CHANGE_ADDS,
	CHANGE_REMOVES,
	CHANGE_EMPTIES,       /* the storage was cut to nothing; no block */
	CHANGE_MOVES_CATALOG, /* some system catalog has new storage; no storage and no block */
} ChangeKind;

typedef struct WalChange
{
	uint64 stamp; /* within its record, and greater than any earlier change's */
	StorageId storage;
	BlockNumber block;
	ChangeKind kind;
} WalChange;

typedef struct WalChanges
{
	int count;
	WalChange items[512];
} WalChanges;

/* Where the next record will start, or on a standby will be replayed. */
extern WalPosition wal_end(void);

/* How much can be read: what is flushed, or on a standby replayed. It may end inside a record. */
extern WalPosition wal_readable_end(void);

/*
 * Reads some of the whole records from position->lsn up to `end`, and moves the position past them.
 * Returns false if that WAL is gone.
 */
extern bool wal_read(WalPosition *position, XLogRecPtr end, WalChanges *changes);

#endif
