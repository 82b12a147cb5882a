/* What an index scan costs: one pass over the codes before the first row, then a little a row. */
#include "postgres.h"

#include <math.h>
#include <unistd.h>

#include "access/table.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "index/index.h"
#include "mirror/mirror.h"
#include "settings.h"
#include "type/facevec.h"

/*
 * In units of cpu_operator_cost, scaled so that a btree's heap fetches and a pass over the codes
 * compare as they do in time when both are in memory.
 */
#define REQUEST_COST 2000
#define CPU_COST_PER_DIMENSION 0.015
#define GPU_SPEEDUP 50
/* Any more, and a cursor (as postgres_fdw opens on a shard) would rather sort the whole table. */
#define ROW_COST 100

static double
column_dims(Relation table, AttrNumber attnum)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), attnum - 1);
	int32 typmod = column->atttypmod;
	const Storage *storage = storage_of(column->atttypid, &typmod);
	const int hash_code_bytes = 8, usual_dims = 256;

	if (storage->element == ELEMENT_HASH)
		return hash_code_bytes;
	return typmod_dims(typmod) ? typmod_dims(typmod) : usual_dims;
}

/* Planning must not start the engine, so the driver's device file stands in for asking it. */
static bool
expects_gpu(void)
{
	return device_setting == DEVICE_GPU ||
	       (device_setting == DEVICE_AUTO && access("/dev/nvidiactl", F_OK) == 0);
}

static Cost
pass_cost(PlannerInfo *root, IndexOptInfo *index)
{
	RelOptInfo *size = index->rel;
	Relation table = table_open(planner_rt_fetch(size->relid, root)->relid, NoLock);
	Cost local = size->pages * seq_page_cost + size->tuples * cpu_tuple_cost;
	Cost codes = size->tuples * column_dims(table, index->indexkeys[0]) * CPU_COST_PER_DIMENSION;
	bool has_engine = device_setting != DEVICE_OFF && mirror_supports(table);

	table_close(table, NoLock);
	if (expects_gpu())
		codes /= GPU_SPEEDUP;
	return has_engine ? fmin(local, (REQUEST_COST + codes) * cpu_operator_cost) : local;
}

/*
 * Under a security policy an index scan passes the hidden rows in order of distance, and EXPLAIN
 * ANALYZE counts them. Probe by probe, that would give a hidden face away.
 */
static bool
hides_rows(const PlannerInfo *root, const RelOptInfo *table)
{
	return table->baserestrict_min_security < root->qual_security_level;
}

void
estimate_scan_cost(PlannerInfo *root, IndexPath *path, double loop_count, Cost *startup,
                   Cost *total, Selectivity *selectivity, double *correlation, double *pages)
{
	*selectivity = 1;
	*correlation = 0;
	*pages = 0;
	/* The planner also offers count(*), which has no order, and ORDER BY two distances. */
	if (list_length(path->indexorderbys) != 1 || hides_rows(root, path->indexinfo->rel))
	{
		*startup = *total = INFINITY;
		forbid_path(&path->path);
		return;
	}
	*startup = pass_cost(root, path->indexinfo);
	*total = *startup + path->indexinfo->rel->tuples * ROW_COST * cpu_operator_cost;
}
