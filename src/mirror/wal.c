#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "catalog/pg_control.h"
#include "catalog/storage_xlog.h"
#include "storage/fd.h"
#include "utils/wait_event.h"

#include "mirror/compat.h"
#include "mirror/wal.h"

/* About a millisecond's reading. Then the caller shares what it found, and can be cancelled. */
#define MOST_BYTES_AT_ONCE (1 << 20)

typedef struct WalFiles
{
	TimeLineID timeline;
	XLogRecPtr end;
	bool reached_end;
	int file; /* -1 if none is open */
	XLogSegNo segment;
} WalFiles;

WalPosition
wal_end(void)
{
	if (RecoveryInProgress())
		return wal_readable_end();
	return (WalPosition){GetXLogInsertRecPtr(), GetWALInsertionTimeLine()};
}

WalPosition
wal_readable_end(void)
{
	WalPosition end;

	end.lsn =
		RecoveryInProgress() ? GetXLogReplayRecPtr(&end.timeline) : GetFlushRecPtr(&end.timeline);
	return end;
}

static void
close_segment(WalFiles *files)
{
	if (files->file >= 0)
		CloseTransientFile(files->file);
	files->file = -1;
}

/*
 * WALRead would raise an error for a missing segment. One that has been recycled meanwhile fails
 * the reader's checks of the page address and the CRC.
 */
static int
read_page(XLogReaderState *reader, XLogRecPtr page, int needed, XLogRecPtr record, char *buffer)
{
	WalFiles *files = reader->private_data;
	XLogSegNo segment;

	files->reached_end = page + needed > files->end;
	if (files->reached_end)
		return -1;
	XLByteToSeg(page, segment, wal_segment_size);
	if (files->file < 0 || files->segment != segment)
	{
		char path[MAXPGPATH];

		close_segment(files);
		XLogFilePath(path, files->timeline, segment, wal_segment_size);
		files->file = OpenTransientFile(path, O_RDONLY | PG_BINARY);
		files->segment = segment;
	}
	if (files->file < 0)
		return -1;

	int length = (int) Min(XLOG_BLCKSZ, files->end - page);

	pgstat_report_wait_start(WAIT_EVENT_WAL_READ);
	ssize_t got = pread(files->file, buffer, length, XLogSegmentOffset(page, wal_segment_size));
	pgstat_report_wait_end();
	return got == length ? length : -1;
}

static void
add_change(WalChanges *changes, WalChange change)
{
	Assert(changes->count < (int) lengthof(changes->items));
	changes->items[changes->count++] = change;
}

/* Takes the record's blocks up to number `last`. */
static void
add_blocks(WalChanges *changes, XLogReaderState *record, int last, ChangeKind kind)
{
	for (int id = 0; id <= last; id++)
	{
		const DecodedBkpBlock *block = XLogRecGetBlock(record, id);

		if (XLogRecHasBlockRef(record, id) && block->forknum == MAIN_FORKNUM)
			add_change(changes, (WalChange){record->EndRecPtr - (last - id),
			                                storage_in_record(block), block->blkno, kind});
	}
}

/* A cut that leaves some pages takes only empty ones, whose pruning has been logged. */
static void
add_truncation(WalChanges *changes, XLogReaderState *record)
{
	const xl_smgr_truncate *cut = (const xl_smgr_truncate *) XLogRecGetData(record);

	if (cut->blkno == 0 && cut->flags & SMGR_TRUNCATE_HEAP)
		add_change(changes,
		           (WalChange){record->EndRecPtr, storage_in_record(cut), .kind = CHANGE_EMPTIES});
}

/*
 * Deleting, locking and freezing a version leave its value where it is. An update's new version is
 * in the record's first block.
 */
static void
add_record(WalChanges *changes, XLogReaderState *record)
{
	uint8 kind = XLogRecGetInfo(record) & ~XLR_INFO_MASK;
	uint8 heap_kind = kind & XLOG_HEAP_OPMASK;

	switch (XLogRecGetRmid(record))
	{
		case RM_HEAP_ID:
			if (heap_kind == XLOG_HEAP_INSERT || heap_kind == XLOG_HEAP_UPDATE ||
			    heap_kind == XLOG_HEAP_HOT_UPDATE)
				add_blocks(changes, record, 0, CHANGE_ADDS);
			break;
		case RM_HEAP2_ID:
			if (heap_kind == XLOG_HEAP2_MULTI_INSERT)
				add_blocks(changes, record, 0, CHANGE_ADDS);
			else if (record_prunes(record))
				add_blocks(changes, record, 0, CHANGE_REMOVES);
			break;
		case RM_XLOG_ID:
			/* A whole new page, as pg_surgery writes, may both add and remove. */
			if (kind == XLOG_FPI)
				add_blocks(changes, record, XLogRecMaxBlockId(record), CHANGE_REMOVES);
			break;
		case RM_SMGR_ID:
			if (kind == XLOG_SMGR_TRUNCATE)
				add_truncation(changes, record);
			break;
		case RM_RELMAP_ID:
			add_change(changes, (WalChange){record->EndRecPtr, .kind = CHANGE_MOVES_CATALOG});
			break;
		default:
			break;
	}
}

/* Nothing stays open between calls: a removed segment must not outlive its removal. */
bool
wal_read(WalPosition *position, XLogRecPtr end, WalChanges *changes)
{
	WalFiles files = {.timeline = position->timeline, .end = end, .file = -1};
	XLogRecPtr stop = Min(end, position->lsn + MOST_BYTES_AT_ONCE);
	XLogReaderState *reader =
		XLogReaderAllocate(wal_segment_size, NULL, XL_ROUTINE(.page_read = read_page), &files);
	bool readable = true;

	if (!reader)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
		        errdetail("Failed while allocating a WAL reader."));
	changes->count = 0;
	XLogBeginRead(reader, position->lsn);
	while (position->lsn < stop &&
	       changes->count + XLR_MAX_BLOCK_ID < (int) lengthof(changes->items))
	{
		char *problem;

		if (!XLogReadRecord(reader, &problem))
		{
			readable = files.reached_end;
			break;
		}
		add_record(changes, reader);
		position->lsn = reader->EndRecPtr;
	}
	close_segment(&files);
	XLogReaderFree(reader);
	return readable;
}
