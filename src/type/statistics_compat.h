/* A difference between server versions that only statistics.c meets. */
#ifndef FACEVEC_TYPE_STATISTICS_COMPAT_H
#define FACEVEC_TYPE_STATISTICS_COMPAT_H

#include "access/relation.h"
#include "utils/rel.h"

/*
 * Before 17, ANALYZE takes a column's statistics target from the relation cache, which does not
 * reload the columns of an index in the transaction that made it.
 */
static inline void
zero_cached_target(Oid relation_id, AttrNumber column)
{
#if PG_VERSION_NUM < 170000
	Relation relation = relation_open(relation_id, NoLock);

	TupleDescAttr(RelationGetDescr(relation), column - 1)->attstattarget = 0;
	relation_close(relation, NoLock);
#endif
}

#endif
