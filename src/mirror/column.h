/* A heap column, and the cache that mirrors it. */
#ifndef FACEVEC_MIRROR_COLUMN_H
#define FACEVEC_MIRROR_COLUMN_H

#include "datatype/timestamp.h"
#include "utils/relcache.h"

#include "link/client.h"
#include "mirror/statistics.h"
#include "mirror/wal.h"
#include "type/storage.h"
#include "type/tag.h"

typedef enum Purpose
{
	PURPOSE_SEARCH,  /* can do without the cache */
	PURPOSE_INSISTS, /* doing without is an error */
	PURPOSE_UPKEEP,  /* keeps a cache that exists, and is no use of it */
} Purpose;

typedef struct Mirror
{
	Relation table;
	const Storage *storage;
	CacheKey key;
	uint64 stamp;         /* what the cache must have reached */
	TagId tags[MAX_TAGS]; /* and the tags that it must have; 0 after the last */
	Purpose purpose;
	uint64 pages_refreshed;

	/* From the table's watch. */
	uint64 patched;
	TimestampTz paused_until;
} Mirror;

extern CacheKey column_key(Relation table, AttrNumber attnum, Shape shape, Placement placement);

/* The storage that a key was made for. */
extern StorageId key_storage(const CacheKey *key);

static inline ColumnId
key_column(const CacheKey *key)
{
	return (ColumnId){key->database, key->table, (int32) key->column};
}

/* 0 if the table lacks that column, or it cannot be a tag. */
extern TagId column_tag(Relation table, AttrNumber attnum);

/* A tag's id is its column's number, its kind, and the version of the column's first default. */
static inline AttrNumber
tag_column(TagId tag)
{
	return (AttrNumber) (tag & PG_UINT16_MAX);
}

static inline TagKind
tag_id_kind(TagId tag)
{
	return (TagKind) (tag >> 16 & PG_UINT16_MAX);
}

/* False if a column has been dropped or changed since. The cache must then be freed. */
extern bool tags_are_current(Relation table, const TagId tags[MAX_TAGS]);

/* A mirror for upkeep, with no stamp yet. False if the table no longer has that key's column. */
extern bool column_of_key(Mirror *mirror, Relation table, const CacheKey *key);

#endif
