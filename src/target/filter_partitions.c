/* Skips the partitions in which a filter would pass no row. */
#include "postgres.h"

#include "miscadmin.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/partcache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "target/filter.h"

/* The condition on a column of this name, if it means equality as that family and collation do. */
static const Condition *
find_condition(const JsonFilter *filter, const char *name, Oid family, Oid collation)
{
	for (int i = 0; i < filter->count; i++)
	{
		const Condition *condition = &filter->conditions[i];

		if (strcmp(NameStr(spec_attribute(filter->spec, condition->attnum)->attname), name) == 0 &&
		    condition->order.ssup_collation == collation &&
		    (condition->family == family ||
		     family == lookup_type_cache(condition->type, TYPECACHE_HASH_OPFAMILY)->hash_opf))
			return condition;
	}
	return NULL;
}

static const char *
column_name(Relation table, AttrNumber attnum)
{
	return attnum > 0 ? NameStr(TupleDescAttr(RelationGetDescr(table), attnum - 1)->attname) : "";
}

/* The partition that an INSERT would route this key to, or -1. */
static int
partition_for(PartitionKey key, PartitionBoundInfo bounds, Datum value, bool null)
{
	int found = -1;
	bool equal;

	if (key->strategy == PARTITION_STRATEGY_HASH)
		return bounds->indexes[compute_partition_hash_value(1, key->partsupfunc, key->partcollation,
		                                                    &value, &null) %
		                       bounds->nindexes];
	if (null)
		found = bounds->null_index;
	else if (key->strategy == PARTITION_STRATEGY_RANGE)
		found =
			bounds->indexes[1 + partition_range_datum_bsearch(key->partsupfunc, key->partcollation,
		                                                      bounds, 1, &value, &equal)];
	else
	{
		int place =
			partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, value, &equal);

		found = place >= 0 && equal ? bounds->indexes[place] : -1;
	}
	return found >= 0 ? found : bounds->default_index;
}

List *
filter_partitions(const JsonFilter *filter, Relation parent)
{
	PartitionKey key = RelationGetPartitionKey(parent);
	const Condition *condition = NULL;

	if (filter && key->partnatts == 1)
		condition = find_condition(filter, column_name(parent, key->partattrs[0]),
		                           key->partopfamily[0], key->partcollation[0]);

	/* The directory keeps the bounds valid while comparison functions run. */
	PartitionDirectory directory = CreatePartitionDirectory(CurrentMemoryContext, true);
	PartitionDesc partitions = PartitionDirectoryLookup(directory, parent);
	Bitmapset *routed = NULL;
	List *oids = NIL;

	if (condition && partitions->nparts > 0)
		for (int i = 0; i < condition->count + condition->allows_null; i++)
		{
			bool null = i == condition->count;
			int found =
				partition_for(key, partitions->boundinfo, null ? 0 : condition->values[i], null);

			CHECK_FOR_INTERRUPTS();
			if (found >= 0)
				routed = bms_add_member(routed, found);
		}
	for (int i = 0; i < partitions->nparts; i++)
		if (!condition || bms_is_member(i, routed))
			oids = lappend_oid(oids, partitions->oids[i]);
	DestroyPartitionDirectory(directory);
	return oids;
}
