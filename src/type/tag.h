/* A tag is the 64-bit stand-in for a column's value, on which the engine tests conditions. */
#ifndef FACEVEC_TYPE_TAG_H
#define FACEVEC_TYPE_TAG_H

#include "catalog/pg_attribute.h"

typedef enum TagKind
{
	TAG_NONE, /* the type has no tag */

	/* The value itself, so tags are ordered as values are. */
	TAG_BOOL,
	TAG_INT16,
	TAG_INT32,
	TAG_INT64,
	TAG_OID,

	/* One to one, but in no order. */
	TAG_ENUM,

	/* A hash: equal values have equal tags. Text and names of the same spelling do too. */
	TAG_TEXT,
	TAG_PADDED_TEXT,
	TAG_NAME,
	TAG_UUID,
} TagKind;

#define tag_keeps_order(kind) ((kind) >= TAG_BOOL && (kind) <= TAG_OID)
#define tag_is_hash(kind) ((kind) >= TAG_TEXT)

extern TagKind type_tag_kind(Oid type);

/* TAG_NONE too for a column that is not stored. */
extern TagKind tag_kind(Form_pg_attribute column);

extern int64 tag_of(TagKind kind, Datum value);

#endif
