/* Resolves the relation, its columns and the metric. heaps.c prepares it. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_index.h"
#include "utils/syscache.h"

#include "target/columns.h"
#include "target/declared_metric.h"
#include "target/filter.h"
#include "target/target.h"

Target *
target_open(Oid relid, const char *column, bool prefer_hash)
{
	Relation relation = try_relation_open(relid, AccessShareLock);

	if (!relation)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
		        errmsg("relation with OID %u does not exist", relid));

	Target *target = palloc0(sizeof *target);
	char kind = relation->rd_rel->relkind;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_MATVIEW &&
	    kind != RELKIND_VIEW && kind != RELKIND_FOREIGN_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
		        errmsg("cannot search relation \"%s\"", RelationGetRelationName(relation)),
		        errdetail_relkind_not_supported(kind), errhint("Name a table or a view."));
	spec_init(&target->spec, relation, searched_column(relation, column, prefer_hash));
	return target;
}

void
target_output_key(Target *target)
{
	ScanSpec *spec = &target->spec;
	List *indexes =
		spec->relation->rd_rel->relhasindex ? RelationGetIndexList(spec->relation) : NIL;
	ListCell *cell;

	Assert(spec->output_count == 0);
	foreach(cell, indexes)
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (!tuple)
			continue;
		Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);

		if (index->indisprimary && spec->output_count == 0)
			for (int i = 0; i < index->indnkeyatts; i++)
				spec_add_output(spec, index->indkey.values[i]);
		ReleaseSysCache(tuple);
	}
	if (spec->output_count == 0 && find_column(spec->relation, "id"))
		spec_add_output(spec, find_column(spec->relation, "id"));
	target->key_count = spec->output_count;
}

int
target_output(Target *target, const char *name, const char *argument)
{
	return spec_add_output(&target->spec, named_column(target->spec.relation, name, argument));
}

void
target_filter(Target *target, Jsonb *filter)
{
	target->spec.predicate = filter ? (Predicate *) filter_parse(&target->spec, filter) : NULL;
}

Metric
target_metric(const Target *target, const char *name, bool has_threshold)
{
	const ScanSpec *spec = &target->spec;
	Metric metric = name ? metric_from_name(name) : declared_metric(spec->relation, spec->attnum);

	if (metric == METRIC_NONE && has_threshold)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("a distance threshold needs a metric"),
		        errdetail("Column \"%s\" declares none, and a Euclidean threshold read as cosine "
		                  "would accept strangers.",
		                  spec_column_name(spec)),
		        errhint("Pass metric => 'l2' or 'cosine', or declare it: facevec(128, l2)."));
	if (metric == METRIC_NONE)
		return METRIC_COSINE;
	if ((metric == METRIC_HAMMING) != (spec->shape.element == ELEMENT_HASH))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("metric \"%s\" does not apply to column \"%s\"", metric_name(metric),
		               spec_column_name(spec)),
		        errhint("A facehash column takes hamming; a vector column takes the others."));
	return metric;
}

void
target_close(Target *target)
{
	ScanSpec *spec = &target->spec;

	for (int i = 0; i < spec->heap_count; i++)
		if (spec->heaps[i].table != spec->relation)
			relation_close(spec->heaps[i].table, NoLock);
	relation_close(spec->relation, NoLock);
}
