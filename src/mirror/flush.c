/*
 * A flush waits for the disk, which can take ten times as long as a search. A synchronous commit is
 * flushed before anyone sees it. An asynchronous one leaves its position in the commit log, so the
 * transactions that have ended since this backend last looked say how far to flush.
 */
#include "postgres.h"

#include "access/clog.h"
#include "access/parallel.h"
#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "mirror/compat.h"
#include "mirror/flush.h"

/* The commit log keeps one position for this many transactions: CLOG_XACTS_PER_LSN_GROUP. */
#define XIDS_PER_POSITION 32

/* Looking up more takes over 30 us, and a backend that searches so rarely can afford a flush. */
#define MOST_XIDS (1024 * XIDS_PER_POSITION)

/* Transaction numbers cannot wrap around within this much WAL. */
#define MOST_WAL_BYTES PG_UINT32_MAX

/* Every transaction that had ended at this moment is flushed. */
typedef struct Moment
{
	SnapshotData running;
	TransactionId own; /* a snapshot leaves it out */
	XLogRecPtr wal_end;
} Moment;

/* The insert position lies past the header of a page that has no record yet, so may not exist. */
static XLogRecPtr
end_of_last_record(void)
{
	XLogRecPtr next = GetXLogInsertRecPtr();

	if (XLogSegmentOffset(next, wal_segment_size) == SizeOfXLogLongPHD)
		return next - SizeOfXLogLongPHD;
	return next % XLOG_BLCKSZ == SizeOfXLogShortPHD ? next - SizeOfXLogShortPHD : next;
}

void
flush_all_wal(void)
{
	if (!RecoveryInProgress())
		XLogFlush(end_of_last_record());
}

static XLogRecPtr
later_commit(XLogRecPtr position, TransactionId xid)
{
	XLogRecPtr commit = InvalidXLogRecPtr;

	(void) TransactionIdGetStatus(xid, &commit);
	return Max(position, commit);
}

/* How far to flush for the transactions that ended between the two moments. */
static XLogRecPtr
last_asynchronous_commit(const Moment *before, const Moment *now)
{
	TransactionId first = before->running.xmax;
	uint32 count = now->running.xmax - first;
	XLogRecPtr position = InvalidXLogRecPtr;

	if (before->wal_end == InvalidXLogRecPtr || now->wal_end - before->wal_end > MOST_WAL_BYTES ||
	    count > MOST_XIDS)
		return now->wal_end;

	LWLockAcquire(XactTruncationLock, LW_SHARED);
	if (TransactionIdPrecedes(before->running.xmin, TransamVariables->oldestClogXid))
		position = now->wal_end;
	else
	{
		if (TransactionIdIsValid(before->own))
			position = later_commit(position, before->own);
		for (uint32 i = 0; i < before->running.xcnt; i++)
			position = later_commit(position, before->running.xip[i]);
		for (uint32 i = 0; i < count; i += XIDS_PER_POSITION - (first + i) % XIDS_PER_POSITION)
			position = later_commit(position, first + i);
	}
	LWLockRelease(XactTruncationLock);
	return position;
}

void
flush_commits(void)
{
	static Moment moments[2] = {{{SNAPSHOT_MVCC}}, {{SNAPSHOT_MVCC}}};
	static int last = 0;
	Moment *now = &moments[!last];

	if (RecoveryInProgress() || end_of_last_record() <= GetFlushRecPtr(NULL))
		return;

	/* With a snapshot in use, taking another does not hold VACUUM back any further. */
	Assert(TransactionIdIsValid(MyProc->xmin));
	(void) GetSnapshotData(&now->running);
	now->own = GetTopTransactionIdIfAny();
	now->wal_end = end_of_last_record();
	XLogFlush(last_asynchronous_commit(&moments[last], now));
	last = !last;
}

bool
flush_own_writes(Relation table)
{
	if (!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return false;
	/* A worker knows neither its leader's locks nor its last record. */
	if (IsParallelWorker())
		flush_all_wal();
	else if (CheckRelationLockedByMe(table, RowExclusiveLock, true))
		XLogFlush(XactLastRecEnd);
	else
		return false;
	return true;
}
