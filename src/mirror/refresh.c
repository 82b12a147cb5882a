#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "lib/qunique.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"

#include "catalog.h"
#include "compat.h"
#include "mirror/journal.h"
#include "mirror/refresh.h"
#include "mirror/sweep.h"

#define RECENT_BLOCKS 16

/* Checking this many pages takes over a millisecond, which is more than most searches. */
#define NOTICEABLE_SWEEP_PAGES 4096

/* The journal lists its newest entries again. These save asking the engine about them. */
typedef struct RecentBlock
{
	BlockNumber block;
	BlockState state;
} RecentBlock;

/* Kept by the engine from one refresh to the next, followed by the sweep's map LSNs. */
typedef struct Notes
{
	JournalCursor cursor;
	RecentBlock recent[RECENT_BLOCKS];
	SweepNotes sweep;
} Notes;

uint64
current_stamp(void)
{
	return RecoveryInProgress() ? GetXLogReplayRecPtr(NULL) : GetXLogInsertRecPtr();
}

static Reply
take_lease(const Mirror *mirror, uint64 stamp)
{
	LeaseRequest request = {.key = mirror->key,
	                        .stamp = stamp,
	                        .table_blocks = RelationGetNumberOfBlocks(mirror->table)};
	Relation witness = relation_open(extension_witness(), AccessShareLock);

	strlcpy(request.witnesses[0], relation_file(mirror->table), WITNESS_PATH_BYTES);
	strlcpy(request.witnesses[1], relation_file(witness), WITNESS_PATH_BYTES);
	relation_close(witness, AccessShareLock);
	memcpy(link_buffer(SERVICE_ENGINE, sizeof request), &request, sizeof request);
	return link_call(SERVICE_ENGINE, OP_LEASE, sizeof request);
}

static Notes
read_notes(Reply lease)
{
	const char *stored = (const char *) lease.body + sizeof(LeaseReply);
	Notes notes = {0};

	if (lease.length < sizeof(LeaseReply) + sizeof notes)
		return notes;
	memcpy(&notes, stored, sizeof notes);

	size_t size = notes.sweep.map_pages * sizeof(XLogRecPtr);

	notes.sweep.map_lsns = memcpy(palloc(size), stored + sizeof notes, size);
	return notes;
}

static Reply
commit(CommitRequest request, const Notes *notes)
{
	size_t size = notes->sweep.map_pages * sizeof(XLogRecPtr);
	size_t length = sizeof request + sizeof *notes + size;
	char *body = link_buffer(SERVICE_ENGINE, length);

	memcpy(body, &request, sizeof request);
	memcpy(body + sizeof request, notes, sizeof *notes);
	memcpy(body + sizeof request + sizeof *notes, notes->sweep.map_lsns, size);
	return link_call(SERVICE_ENGINE, OP_COMMIT, length);
}

static int
compare_blocks(const void *a, const void *b)
{
	BlockNumber x = *(const BlockNumber *) a, y = *(const BlockNumber *) b;

	return (x > y) - (x < y);
}

/*
 * A remembered hash is not passed on: a refresh that was cancelled may have replaced the rows
 * since. A remembered LSN is safe, since that refresh saw the same page if the LSN has not moved.
 */
static bool
follow_journal(Loader *loader, BlockNumber *listed, int count, BlockNumber blocks, Notes *notes)
{
	const uint64 matches_no_page = 2;

	if (count > 1)
		qsort(listed, count, sizeof *listed, compare_blocks);
	count = qunique(listed, count, sizeof *listed, compare_blocks);
	for (int i = 0; i < count && listed[i] < blocks; i++)
	{
		RecentBlock *recent = &notes->recent[listed[i] % RECENT_BLOCKS];

		if (recent->block != listed[i] || recent->state.hash == 0)
			*recent = (RecentBlock){.block = listed[i]};
		else
			recent->state.hash = matches_no_page;
		if (!loader_update(loader, listed[i], &recent->state))
			return false;
	}
	return true;
}

static void
suggest_index(const Mirror *mirror, uint64 pages)
{
	static bool suggested = false;

	if (suggested || pages < NOTICEABLE_SWEEP_PAGES)
		return;
	suggested = true;
	ereport(NOTICE,
	        errmsg("search checked %llu pages of \"%s\" for changes", (unsigned long long) pages,
	               RelationGetRelationName(mirror->table)),
	        errhint("An index USING facevec on the column keeps track of changes.%s",
	                strcmp(mirror->storage->name, "vector") == 0
	                    ? " Call facevec_link_pgvector() first."
	                    : ""));
}

/* The stamp, the journal's head and the length are taken in this order, and before any page. */
static Reply
update_leased(Loader *loader, Relation journal, Notes notes)
{
	CommitRequest request = {.stamp = current_stamp()};
	BlockNumber *listed = NULL;
	int count = 0;
	bool journalled = journal && journal_read(journal, &notes.cursor, &listed, &count);
	bool done;

	request.blocks = RelationGetNumberOfBlocks(loader->mirror->table);
	if (journalled)
		done = follow_journal(loader, listed, count, request.blocks, &notes);
	else
	{
		memset(notes.recent, 0, sizeof notes.recent);
		if (!journal)
			notes.cursor = (JournalCursor){0};
		if (loader->mirror->must_lock_pages)
			notes.sweep.blocks = 0;
		done = sweep_table(loader, request.blocks, &notes.sweep);
	}
	return done && loader_flush(loader) ? commit(request, &notes) : loader->failure;
}

static Reply
lease_and_update(Mirror *mirror, Relation journal, ToastReader *toast)
{
	Reply reply = take_lease(mirror, mirror->must_lock_pages ? PG_UINT64_MAX : mirror->stamp);
	Loader loader;

	if (reply.status != STATUS_SUCCESS || !((const LeaseReply *) reply.body)->granted)
		return reply;
	loader_init(&loader, mirror, toast);
	reply = update_leased(&loader, journal, read_notes(reply));
	if (reply.status == STATUS_SUCCESS && !journal)
		suggest_index(mirror, loader.pages_unchanged);
	return reply;
}

Reply
refresh_cache(Mirror *mirror)
{
	/* NOLINTNEXTLINE(bugprone-*): the server's macro */
	MemoryContext work =
		AllocSetContextCreate(CurrentMemoryContext, "facevec refresh", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(work);
	ToastReader toast;
	Reply reply;

	/* The deadlock detector cannot see a wait for the lease, so no lock is taken under it. */
	Relation journal = journal_open(mirror->table, mirror->key.column);

	toast_reader_open(&toast, mirror->table);
	if (journal)
		mirror->must_lock_pages = false;

	PG_TRY();
	{
		reply = lease_and_update(mirror, journal, &toast);
	}
	PG_CATCH();
	{
		link_disconnect(SERVICE_ENGINE);
		PG_RE_THROW();
	}
	PG_END_TRY();

	if (reply.status == STATUS_SUCCESS)
		mirror->must_lock_pages = false;
	toast_reader_close(&toast);
	if (journal)
		journal_close(journal);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(work);
	return reply;
}
