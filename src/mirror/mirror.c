#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/hsearch.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "link/retry.h"
#include "mirror/compat.h"
#include "mirror/failure.h"
#include "mirror/flush.h"
#include "mirror/mirror.h"
#include "mirror/refresh.h"
#include "mirror/statistics.h"
#include "settings.h"

/* About 2 MB. A session that has met so many caches starts afresh. */
#define MOST_FAMILIAR_CACHES 16384

/* After the engine has died on a table, trying again takes at most a twentieth of the time. */
#define PAUSE_PER_TIME_LOST 20
#define SHORTEST_PAUSE_MS 10000

/* What this backend last knew of a cache. It only decides which request is tried first. */
typedef struct Familiar
{
	CacheKey key;
	Oid role; /* the engine has heard that this role uses it */
	CacheState state;
} Familiar;

static HTAB *familiar_caches;

typedef struct EngineCall
{
	Mirror *const *mirrors;
	uint32 count;
	Request *request; /* NULL to refresh only */
	int losses;
} EngineCall;

bool
mirror_supports(Relation table)
{
	return RelationNeedsWAL(table);
}

/*
 * A writer that has checked for predicate locks may not have logged its row yet. It holds a lock on
 * the table, so the conflict that a sequential scan would find in its row is reported here.
 */
static void
report_conflicts_with_writers(Relation table)
{
	LOCKTAG lock;
	int count;

	SET_LOCKTAG_RELATION(lock, MyDatabaseId, RelationGetRelid(table));

	VirtualTransactionId *writers = GetLockConflicts(&lock, ShareLock, &count);

	for (int i = 0; i < count; i++)
	{
		TransactionId xid = xid_of_running(writers[i]);

		if (TransactionIdIsValid(xid))
			CheckForSerializableConflictOut(table, xid, GetTransactionSnapshot());
	}
	pfree(writers);
}

/* Within one search the commits that matter are the same for every heap. */
static void
read_wal(Relation table, bool has_read_commits)
{
	if (IsolationIsSerializable())
	{
		report_conflicts_with_writers(table);
		has_read_commits = false;
	}
	if (!has_read_commits)
		flush_commits();
	if (flush_own_writes(table) || !has_read_commits)
		(void) changes_catch_up();
}

static void
describe(Mirror *mirror, Relation table, AttrNumber attnum, const Storage *storage, Shape shape)
{
	Placement placement = device_placement();
	Watch watch;

	Assert(mirror_supports(table));
	if (!changes_find(storage_of_relation(table), &watch))
		watch = changes_watch(table);
	*mirror = (Mirror){
		.table = table,
		.storage = storage,
		.key = column_key(table, attnum, shape, placement),
		.stamp = watch.stamp,
		.purpose = placement == PLACE_AUTO ? PURPOSE_SEARCH : PURPOSE_INSISTS,
		.patched = watch.patched,
		.paused_until = watch.paused_until,
	};
}

void
mirror_init(Mirror *mirror, Relation table, AttrNumber attnum, const Storage *storage, Shape shape)
{
	read_wal(table, false);
	describe(mirror, table, attnum, storage, shape);
}

void
mirror_init_beside(Mirror *mirror, Relation table, AttrNumber attnum, const Mirror *first)
{
	read_wal(table, true);
	describe(mirror, table, attnum, first->storage, first->key.shape);
}

bool
mirror_use_tags(Mirror *mirror, const AttrNumber *columns, int count)
{
	TagId tags[MAX_TAGS] = {0};

	Assert(count <= MAX_TAGS);
	for (int i = 0; i < count; i++)
		if ((tags[i] = column_tag(mirror->table, columns[i])) == 0)
			return false;
	memcpy(mirror->tags, tags, sizeof tags);
	return true;
}

bool
mirror_is_familiar(const Mirror *mirror)
{
	const Familiar *cache =
		familiar_caches ? hash_search(familiar_caches, &mirror->key, HASH_FIND, NULL) : NULL;

	return cache && cache->state.stamp > 0;
}

static void
prepare_familiar_caches(void)
{
	HASHCTL shape = {.keysize = sizeof(CacheKey), .entrysize = sizeof(Familiar)};

	if (familiar_caches && hash_get_num_entries(familiar_caches) < MOST_FAMILIAR_CACHES)
		return;
	hash_destroy(familiar_caches);
	familiar_caches = NULL;
	familiar_caches = hash_create("facevec caches", 16, &shape, HASH_ELEM | HASH_BLOBS);
}

static CacheState *
guess_state(const Mirror *mirror)
{
	bool found;
	Familiar *cache = hash_search(familiar_caches, &mirror->key, HASH_ENTER, &found);

	if (!found || cache->role != GetUserId())
		*cache = (Familiar){mirror->key, GetUserId()};
	if (cache->state.stamp > 0)
		cache->state.stamp = Max(cache->state.stamp, mirror->patched);
	return &cache->state;
}

static void
forget_state(const Mirror *mirror)
{
	*guess_state(mirror) = (CacheState){0};
}

/* The last cache that seems to be behind carries the request with its patch. */
static Reply
refresh_and_send(const EngineCall *call)
{
	Mirror *behind = call->mirrors[0];

	for (uint32 i = 1; i < call->count; i++)
	{
		if (state_serves(guess_state(call->mirrors[i]), call->mirrors[i]))
			continue;

		Reply reply = refresh_cache(behind, guess_state(behind), NULL);

		if (reply.status != STATUS_SUCCESS)
			return reply;
		behind = call->mirrors[i];
	}
	return refresh_cache(behind, guess_state(behind), call->request);
}

static Reply
attempt(void *argument)
{
	EngineCall *call = argument;

	if (call->request)
		call->request->is_sent = false;
	else
		forget_state(call->mirrors[0]);

	Reply reply = refresh_and_send(call);
	uint32 stale = call->request ? stale_caches(call->request->operation, reply) : 0;

	for (uint32 i = 0; i < stale; i++)
		forget_state(call->mirrors[((const uint32 *) ((const SearchReply *) reply.body + 1))[i]]);
	if (reply.status != STATUS_SUCCESS && reply.status != STATUS_TOO_LARGE)
		for (uint32 i = 0; i < call->count; i++)
			forget_state(call->mirrors[i]);
	call->losses += reply.status == STATUS_FAILED || reply.status == STATUS_NO_SERVICE;
	return stale > 0 ? STALE_REPLY : reply;
}

static void
set_pause(Mirror *mirror, TimestampTz until)
{
	Watch *watch = changes_lock(key_storage(&mirror->key));

	mirror->paused_until = until;
	if (!watch)
		return;
	watch->paused_until = until;
	changes_unlock(watch);
}

static Reply
run_unless_paused(EngineCall *call)
{
	Mirror *first = call->mirrors[0];
	TimestampTz start = GetCurrentTimestamp();

	if (first->purpose == PURPOSE_SEARCH && start < first->paused_until)
		return FAILED_REPLY(STATUS_NO_SERVICE, "it ended again and again while serving this table");
	prepare_familiar_caches();

	Reply reply = link_run(SERVICE_ENGINE, true, attempt, call);

	if (reply.status != STATUS_SUCCESS && call->losses > TOLERATED_ENGINE_LOSSES)
	{
		TimestampTz now = GetCurrentTimestamp();
		long lost_ms = TimestampDifferenceMilliseconds(start, now);

		set_pause(first, TimestampTzPlusMilliseconds(
							 now, Max(SHORTEST_PAUSE_MS, PAUSE_PER_TIME_LOST * lost_ms)));
	}
	else if (reply.status == STATUS_SUCCESS && first->paused_until != 0)
		set_pause(first, 0);
	return reply;
}

static Reply
run(Mirror *const *mirrors, uint32 count, Request *request)
{
	const Mirror *first = mirrors[0];
	Reply reply = run_unless_paused(&(EngineCall){mirrors, count, request});

	/* A row that VACUUM removed early is no longer proposed, so no page would show its loss. */
	for (uint32 i = 0; request && ActiveSnapshotSet() && i < count; i++)
		check_table_is_whole(GetActiveSnapshot(), mirrors[i]->table);
	if (reply.status == STATUS_SUCCESS || reply.status == STATUS_TOO_LARGE)
		return reply;
	if (first->purpose == PURPOSE_INSISTS)
		raise_failure(RelationGetRelationName(first->table), reply);
	statistics_count_fallback(first->key.table, (AttrNumber) first->key.column, reply.body);
	return reply;
}

Reply
mirror_call(Mirror *mirror, Operation operation, const void *head, size_t head_length,
            const void *tail, size_t tail_length)
{
	char *body = palloc(head_length + tail_length);

	memcpy(body, head, head_length);
	if (tail_length > 0)
		memcpy(body + head_length, tail, tail_length);

	Reply reply = run(&mirror, 1, &(Request){operation, body, head_length + tail_length});

	pfree(body);
	return reply;
}

static Request
search_request(Mirror *const *mirrors, SearchMessage message)
{
	uint32 count = message.head.cache_count;
	SearchedCache *caches = palloc(count * sizeof *caches);

	Assert(count > 0);
	for (uint32 i = 0; i < count; i++)
	{
		caches[i] = (SearchedCache){mirrors[i]->key, mirrors[i]->stamp};
		memcpy(caches[i].tags, mirrors[i]->tags, sizeof caches[i].tags);
	}
	message.caches = caches;

	char *body = palloc(search_message_write(&message, NULL));
	Request request = {OP_SEARCH, body, search_message_write(&message, body)};

	pfree(caches);
	return request;
}

Reply
mirror_search(Mirror *const *mirrors, SearchMessage message)
{
	Request request = search_request(mirrors, message);
	Reply reply = run(mirrors, message.head.cache_count, &request);

	pfree(unconstify(void *, request.body));
	return reply;
}

void
mirror_search_early(Mirror *const *mirrors, SearchMessage message)
{
	Request request = search_request(mirrors, message);

	link_send_early(request.operation, request.body, request.length);
	pfree(unconstify(void *, request.body));
}

void
mirror_prewarm(Mirror *mirror)
{
	mirror->purpose = PURPOSE_INSISTS;
	(void) run(&mirror, 1, NULL);
	link_scrub(SERVICE_ENGINE);
}
