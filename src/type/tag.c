#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_control.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/uuid.h"

#include "compat.h"
#include "type/tag.h"

TagKind
type_tag_kind(Oid type)
{
	if (type >= FirstNormalObjectId)
		type = getBaseType(type);
	switch (type)
	{
		case BOOLOID:
			return TAG_BOOL;
		case INT2OID:
			return TAG_INT16;
		case INT4OID:
		case DATEOID:
			return TAG_INT32;
		case INT8OID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return TAG_INT64;
		case OIDOID:
		case REGROLEOID:
			return TAG_OID;
		case TEXTOID:
		case VARCHAROID:
			return TAG_TEXT;
		case BPCHAROID:
			return TAG_PADDED_TEXT;
		case NAMEOID:
			return TAG_NAME;
		case UUIDOID:
			return TAG_UUID;
		default:
			return type_is_enum(type) ? TAG_ENUM : TAG_NONE;
	}
}

TagKind
tag_kind(Form_pg_attribute column)
{
	return column->attisdropped || column->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL
	           ? TAG_NONE
	           : type_tag_kind(column->atttypid);
}

/* Seeded with a secret of the cluster's, so that no tenant can choose a name with another's tag. */
static int64
hash_tag(const void *bytes, size_t length)
{
	static uint64 seed = 0;

	if (seed == 0)
		seed = hash_bytes_extended((const unsigned char *) GetMockAuthenticationNonce(),
		                           MOCK_AUTH_NONCE_LEN, 0);
	return (int64) hash_bytes_extended(bytes, (int) length, seed);
}

static int64
text_tag(Datum value, bool is_padded)
{
	text *string = DatumGetTextPP(value);
	int length = (int) VARSIZE_ANY_EXHDR(string);
	int64 tag = hash_tag(VARDATA_ANY(string),
	                     is_padded ? bpchartruelen(VARDATA_ANY(string), length) : length);

	if (PointerGetDatum(string) != value)
		pfree(string);
	return tag;
}

int64
tag_of(TagKind kind, Datum value)
{
	switch (kind)
	{
		case TAG_BOOL:
			return DatumGetBool(value);
		case TAG_INT16:
			return DatumGetInt16(value);
		case TAG_INT32:
			return DatumGetInt32(value);
		case TAG_INT64:
			return DatumGetInt64(value);
		case TAG_OID:
		case TAG_ENUM:
			return DatumGetObjectId(value);
		case TAG_TEXT:
		case TAG_PADDED_TEXT:
			return text_tag(value, kind == TAG_PADDED_TEXT);
		case TAG_NAME:
			return hash_tag(DatumGetCString(value), strlen(DatumGetCString(value)));
		case TAG_UUID:
			return hash_tag(DatumGetUUIDP(value)->data, UUID_LEN);
		default:
			elog(ERROR, "a value of this type has no tag");
	}
}
