#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/syscache.h"

#include "compat.h"
#include "mirror/refresh.h"
#include "settings.h"
#include "type/facevec.h"

/* Another backend can evict or empty the cache between a refresh and the request. */
#define MAX_REFRESHES 10
/* One death can show twice: a killed engine still takes a connection while its sockets close. */
#define MAX_ENGINE_LOSSES 2

/* The stamp that a cache last served here. It only decides which request is tried first. */
typedef struct Served
{
	CacheKey key;
	uint64 stamp;
} Served;

static Served served[64];

static Served *
served_slot(const Mirror *mirror)
{
	const CacheKey *key = &mirror->key;

	return &served[murmurhash32(key->table ^ key->column << 24) % lengthof(served)];
}

bool
mirror_is_familiar(const Mirror *mirror)
{
	return memcmp(&served_slot(mirror)->key, &mirror->key, sizeof(CacheKey)) == 0;
}

bool
mirror_supports(Relation table)
{
	return RelationIsPermanent(table) && (XLogIsNeeded() || !relation_storage_is_new(table));
}

static TransactionId
take_xmin(HeapTuple tuple)
{
	if (!tuple)
		elog(ERROR, "cache lookup failed for a searched column or its database");

	TransactionId xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);

	ReleaseSysCache(tuple);
	return xmin;
}

/* Everything that can change a column's values while its pages keep their LSNs. */
static void
fill_version(CacheKey *key, Relation table)
{
	relation_storage(table, &key->version[0], &key->version[1]);
	key->version[2] = TupleDescAttr(RelationGetDescr(table), key->column - 1)->atttypid;
	/* A database can be made again under the same OID. */
	key->version[3] = take_xmin(SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId)));
	/* Rows older than the column take its first default, which a rollback can replace. */
	if (TupleDescAttr(RelationGetDescr(table), key->column - 1)->atthasmissing)
		key->version[4] = take_xmin(
			SearchSysCache2(ATTNUM, ObjectIdGetDatum(key->table), Int16GetDatum(key->column)));
}

void
mirror_init(Mirror *mirror, Relation table, AttrNumber attnum, const Storage *storage, Shape shape)
{
	*mirror = (Mirror){
		.table = table,
		.storage = storage,
		.key = {MyDatabaseId, RelationGetRelid(table), attnum, shape, device_placement()},
		.stamp = current_stamp(),
		.must_lock_pages = IsolationIsSerializable(),
	};
	fill_version(&mirror->key, table);
}

void
raise_engine_failure(Relation relation, Reply reply)
{
	const char *table = RelationGetRelationName(relation);
	char *reason = pnstrdup(reply.body, reply.length);

	if (reply.status == STATUS_NO_DEVICE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("no GPU is available"), errdetail("The engine reported: %s.", reason),
		        errhint("Set facevec.device to auto or cpu."));
	if (reply.status == STATUS_NO_MEMORY)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
		        errmsg("cache of \"%s\" does not fit in the engine's memory", table),
		        errdetail("The engine reported: %s.", reason),
		        errhint("Raise facevec.gpu_memory_limit or facevec.cpu_memory_limit. With "
		                "facevec.device = auto a search does without the cache."));
	ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR),
	        errmsg("facevec engine could not serve \"%s\"", table),
	        errdetail("The cause: %s.", reason),
	        errhint("With facevec.device = auto a search does without the engine."));
}

static Reply
send_request(Operation operation, const void *head, size_t head_length, const void *tail,
             size_t tail_length)
{
	char *body = link_buffer(SERVICE_ENGINE, head_length + tail_length);

	memcpy(body, head, head_length);
	if (tail_length > 0)
		memcpy(body + head_length, tail, tail_length);
	return link_call(SERVICE_ENGINE, operation, head_length + tail_length);
}

/* With no `head` it only refreshes. */
static Reply
call_fresh(Mirror *mirror, Operation operation, const void *head, size_t head_length,
           const void *tail, size_t tail_length)
{
	Served *last = served_slot(mirror);
	bool refresh = !head || mirror->must_lock_pages || !mirror_is_familiar(mirror) ||
	               last->stamp < mirror->stamp;

	for (int refreshes = 0, losses = 0;; refresh = true)
	{
		Reply reply = {STATUS_SUCCESS};

		if (!link_connect(SERVICE_ENGINE, true))
		{
			const char *reason = link_failure(SERVICE_ENGINE);

			return (Reply){STATUS_NO_SERVICE, reason, strlen(reason)};
		}
		if (refresh)
			reply = refresh_cache(mirror);
		if (reply.status == STATUS_SUCCESS && head)
			reply = send_request(operation, head, head_length, tail, tail_length);

		if (reply.status == STATUS_SUCCESS)
			*last = (Served){mirror->key, mirror->stamp};
		if (reply.status == STATUS_SUCCESS || reply.status == STATUS_TOO_LARGE)
			return reply;
		if (reply.status == STATUS_STALE && refreshes++ < MAX_REFRESHES)
			continue;

		/* Closing gives back any lease, and leaves an engine that is about to exit. */
		reply.body = pnstrdup(reply.body, reply.length);
		reply.length = strlen(reply.body);
		link_disconnect(SERVICE_ENGINE);
		if ((reply.status != STATUS_FAILED && reply.status != STATUS_NO_SERVICE) ||
		    losses++ == MAX_ENGINE_LOSSES)
			return reply;
	}
}

Reply
mirror_call(Mirror *mirror, Operation operation, const void *head, size_t head_length,
            const void *tail, size_t tail_length)
{
	Reply reply = call_fresh(mirror, operation, head, head_length, tail, tail_length);

	if (reply.status == STATUS_SUCCESS || reply.status == STATUS_TOO_LARGE)
		return reply;
	if (mirror->key.placement != PLACE_AUTO)
		raise_engine_failure(mirror->table, reply);
	elog(DEBUG1, "facevec does without the engine: %.*s", (int) reply.length,
	     (const char *) reply.body);
	return reply;
}

void
mirror_prewarm(Mirror *mirror)
{
	Reply reply = call_fresh(mirror, OP_LEASE, NULL, 0, NULL, 0);

	if (reply.status != STATUS_SUCCESS)
		raise_engine_failure(mirror->table, reply);
	link_scrub(SERVICE_ENGINE);
}
