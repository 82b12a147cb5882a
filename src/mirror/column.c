#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "mirror/column.h"
#include "mirror/compat.h"

/* Everything that can change a column's values without a change to its pages. */
enum
{
	VERSION_TABLESPACE,
	VERSION_FILE,
	VERSION_TYPE,
	VERSION_DATABASE, /* a database can be made again under the same OID */
	VERSION_DEFAULT,
};

static TransactionId
take_xmin(HeapTuple tuple)
{
	if (!tuple)
		elog(ERROR, "cache lookup failed for a searched column or its database");

	TransactionId xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);

	ReleaseSysCache(tuple);
	return xmin;
}

/* Rows older than a column take its first default, which a rollback can replace. */
static uint32
default_version(Relation table, AttrNumber attnum)
{
	if (!TupleDescAttr(RelationGetDescr(table), attnum - 1)->atthasmissing)
		return 0;
	return take_xmin(
		SearchSysCache2(ATTNUM, ObjectIdGetDatum(RelationGetRelid(table)), Int16GetDatum(attnum)));
}

/* NULL if the table lacks it. */
static Form_pg_attribute
find_column(Relation table, uint32 attnum)
{
	TupleDesc columns = RelationGetDescr(table);

	if (attnum > (uint32) columns->natts || TupleDescAttr(columns, attnum - 1)->attisdropped)
		return NULL;
	return TupleDescAttr(columns, attnum - 1);
}

CacheKey
column_key(Relation table, AttrNumber attnum, Shape shape, Placement placement)
{
	StorageId storage = storage_of_relation(table);
	CacheKey key = {MyDatabaseId, RelationGetRelid(table), attnum, shape, placement};

	key.version[VERSION_TABLESPACE] = storage.tablespace;
	key.version[VERSION_FILE] = storage.number;
	key.version[VERSION_TYPE] = TupleDescAttr(RelationGetDescr(table), attnum - 1)->atttypid;
	key.version[VERSION_DATABASE] =
		take_xmin(SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId)));
	key.version[VERSION_DEFAULT] = default_version(table, attnum);
	return key;
}

StorageId
key_storage(const CacheKey *key)
{
	return (StorageId){key->version[VERSION_TABLESPACE], key->database, key->version[VERSION_FILE]};
}

TagId
column_tag(Relation table, AttrNumber attnum)
{
	Form_pg_attribute column = attnum > 0 ? find_column(table, attnum) : NULL;
	TagKind kind = column ? tag_kind(column) : TAG_NONE;

	if (kind == TAG_NONE)
		return 0;
	return (TagId) default_version(table, attnum) << 32 | (TagId) kind << 16 | (TagId) attnum;
}

bool
tags_are_current(Relation table, const TagId tags[MAX_TAGS])
{
	for (int i = 0; i < MAX_TAGS && tags[i]; i++)
		if (column_tag(table, tag_column(tags[i])) != tags[i])
			return false;
	return true;
}

bool
column_of_key(Mirror *mirror, Relation table, const CacheKey *key)
{
	Form_pg_attribute column = find_column(table, key->column);

	if (!column)
		return false;

	int32 typmod = column->atttypmod;

	*mirror = (Mirror){
		.table = table,
		.storage = storage_of(column->atttypid, &typmod),
		.key = column_key(table, (AttrNumber) key->column, key->shape, key->placement),
		.purpose = PURPOSE_UPKEEP,
	};
	return mirror->storage && memcmp(&mirror->key, key, sizeof *key) == 0;
}
