#include "postgres.h"

#include "access/heaptoast.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "heap/spec.h"

void
spec_init(ScanSpec *spec, Relation relation, AttrNumber attnum)
{
	*spec = (ScanSpec){.relation = relation,
	                   .attnum = attnum,
	                   .role = GetUserId(),
	                   .context = CurrentMemoryContext};

	Form_pg_attribute column = spec_attribute(spec, attnum);
	int32 typmod = column->atttypmod;
	const Storage *storage = storage_of(column->atttypid, &typmod);

	Assert(storage != NULL);
	spec->storage = storage;
	spec->shape = storage->element == ELEMENT_HASH
	                  ? HASH_SHAPE
	                  : FLOAT_SHAPE(storage->declared_dims ? storage->declared_dims(typmod) : 0);
	spec->dims_declared = spec->shape.dims > 0;
}

static AttrNumber
child_attnum(const ScanSpec *spec, Relation child, AttrNumber attnum)
{
	TupleDesc columns = RelationGetDescr(child);
	const char *name = NameStr(spec_attribute(spec, attnum)->attname);

	if (attnum <= columns->natts &&
	    strcmp(NameStr(TupleDescAttr(columns, attnum - 1)->attname), name) == 0)
		return attnum;
	return get_attnum(RelationGetRelid(child), name);
}

void
spec_add_heap(ScanSpec *spec, Relation table)
{
	int natts = RelationGetNumberOfAttributes(spec->relation);

	Assert(spec->snapshot != NULL && spec->heap_count < MAX_HEAPS);
	if (!RelationIsPermanent(table) && RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		        errmsg("cannot access temporary or unlogged relations during recovery"));
	if (spec->heap_count == 0)
		spec->heaps = MemoryContextAlloc(spec->context, sizeof(Heap));
	else if (pg_popcount32(spec->heap_count) == 1)
		spec->heaps = repalloc(spec->heaps, 2 * spec->heap_count * sizeof(Heap));

	/* Any new row might be among the nearest. Writers must see this lock before we look. */
	PredicateLockRelation(table, spec->snapshot);

	Heap *heap = &spec->heaps[spec->heap_count++];

	*heap = (Heap){.table = table,
	               .blocks = RelationGetNumberOfBlocks(table),
	               .attnums = MemoryContextAlloc(spec->context, natts * sizeof(AttrNumber))};
	for (int n = 1; n <= natts; n++)
		heap->attnums[n - 1] = table == spec->relation ? n : child_attnum(spec, table, n);
}

int
spec_add_output(ScanSpec *spec, AttrNumber attnum)
{
	if (spec->output_count == MAX_OUTPUTS)
		elog(ERROR, "too many output columns");
	spec->outputs[spec->output_count] = attnum;
	return spec->output_count++;
}

void
spec_set_dims(ScanSpec *spec, int dims)
{
	if (dims != spec->shape.dims && spec->dims_declared)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("different facevec dimensions %d and %d", spec->shape.dims, dims),
		        errdetail("Column \"%s\" has %d dimensions, and the probe has %d.",
		                  spec_column_name(spec), spec->shape.dims, dims),
		        errhint("Embed the probe with the model that filled the column."));
	spec->shape.dims = dims;
}

const void *
spec_read_value(ScanSpec *spec, Datum datum, void **scratch)
{
	if (spec->shape.dims == 0)
		spec->shape = storage_shape(spec->storage, datum);
	if (!*scratch)
		*scratch = MemoryContextAlloc(spec->context, value_bytes(spec->shape));
	return storage_read(spec->storage, spec->shape, datum, *scratch);
}

bool
runs_for_another_role(void)
{
	return GetUserId() != GetOuterUserId() && !has_privs_of_role(GetOuterUserId(), GetUserId());
}

bool
spec_may_be_out_of_line(const ScanSpec *spec)
{
	char storage = spec_attribute(spec, spec->attnum)->attstorage;
	bool stays = storage == TYPSTORAGE_MAIN || storage == TYPSTORAGE_PLAIN;

	return value_bytes(spec->shape) > (stays ? BLCKSZ / 2 : TOAST_TUPLE_THRESHOLD / 4);
}
