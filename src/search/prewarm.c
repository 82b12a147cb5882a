#include "postgres.h"

#include "utils/snapmgr.h"

#include "privacy.h"
#include "search/arguments.h"
#include "search/rows.h"
#include "settings.h"

SQL_FUNCTION(facevec_prewarm)
{
	Target *target = target_open(relation_argument(fcinfo, 0), text_argument(fcinfo, 1));
	uint64 pages = 0;
	int cacheable = 0;

	if (device_setting == DEVICE_OFF)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("cannot load a cache while facevec.device is off"));
	target->cache_only = true;
	target_prepare(target, GetActiveSnapshot());

	for (int i = 0; i < target->part_count; i++)
		cacheable += mirror_supports(target->parts[i].table);
	if (cacheable == 0 && (target->plain_sql || target->part_count > 0))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("relation \"%s\" cannot be cached", RelationGetRelationName(target->relation)),
			errdetail("Only permanent tables and materialized views have a cache."),
			errhint("It can be searched all the same."));

	target->plain_sql = false;
	if (rows_find_dims(target))
		for (int i = 0; i < target->part_count; i++)
		{
			Mirror *mirror = target_mirror(target, i, 1);

			if (!mirror)
				continue;
			mirror_prewarm(mirror);
			pages += mirror->pages_refreshed;
		}
	target_close(target);
	PG_RETURN_INT64(pages);
}
