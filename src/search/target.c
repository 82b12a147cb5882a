/* Resolves the relation, its columns and the metric. parts.c finds the heaps. */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_index.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "search/filter.h"
#include "search/target.h"
#include "type/facevec.h"

static const char *
relation_name(const Target *target)
{
	return RelationGetRelationName(target->relation);
}

static AttrNumber
find_column(const Target *target, const char *name)
{
	for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(target->relation); n++)
	{
		Form_pg_attribute column = target_attribute(target, n);

		if (!column->attisdropped && strcmp(NameStr(column->attname), name) == 0)
			return n;
	}
	return InvalidAttrNumber;
}

static ValueKind
column_kind(const Target *target, AttrNumber attnum, int32 *typmod)
{
	Form_pg_attribute column = target_attribute(target, attnum);

	*typmod = column->atttypmod;
	return column->attisdropped ? VALUE_NONE : value_kind(column->atttypid, typmod);
}

/* The names of all columns, or of those that can be searched. */
static char *
list_columns(const Target *target, bool searchable)
{
	StringInfoData names;
	int32 typmod;

	initStringInfo(&names);
	for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(target->relation); n++)
	{
		Form_pg_attribute column = target_attribute(target, n);

		if (!column->attisdropped && (!searchable || column_kind(target, n, &typmod) != VALUE_NONE))
			appendStringInfo(&names, "%s%s", names.len ? ", " : "",
			                 quote_identifier(NameStr(column->attname)));
	}
	return names.data;
}

AttrNumber
target_column(const Target *target, const char *name, const char *role)
{
	AttrNumber attnum = find_column(target, name);
	List *identifiers;

	if (!attnum && SplitIdentifierString(pstrdup(name), '.', &identifiers) &&
	    list_length(identifiers) == 1)
		attnum = find_column(target, linitial(identifiers));
	if (!attnum)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("column \"%s\" of relation \"%s\" does not exist", name, relation_name(target)),
			errhint("For \"%s\" name one of: %s.", role, list_columns(target, false)));
	return attnum;
}

/* An array beside a vector column is more likely a bounding box than a second embedding. */
static int
preference(ValueKind kind, bool hash)
{
	switch (kind)
	{
		case VALUE_FACEVEC:
		case VALUE_PGVECTOR:
			return 3;
		case VALUE_REALS:
		case VALUE_DOUBLES:
			return 2;
		case VALUE_HASH:
			return hash ? 4 : 1;
		default:
			return 0;
	}
}

static AttrNumber
choose_column(const Target *target, bool hash)
{
	AttrNumber chosen = InvalidAttrNumber;
	bool several = false;
	int best = 0;
	int32 typmod;

	for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(target->relation); n++)
	{
		int rank = preference(column_kind(target, n, &typmod), hash);

		if (rank >= best)
		{
			several = rank == best;
			chosen = n;
			best = rank;
		}
	}
	if (best == 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		        errmsg("relation \"%s\" has no vector column", relation_name(target)),
		        errhint("A search needs a column of type facevec, facehash, vector, real[] or "
		                "float8[]."));
	if (several)
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_COLUMN),
		        errmsg("relation \"%s\" has several vector columns", relation_name(target)),
		        errhint("Choose one with col => 'name': %s.", list_columns(target, true)));
	return chosen;
}

static void
use_column(Target *target, AttrNumber attnum)
{
	Form_pg_attribute column = target_attribute(target, attnum);
	int32 typmod;

	target->attnum = attnum;
	target->kind = column_kind(target, attnum, &typmod);
	target->dims = DIMS_UNKNOWN;
	if (target->kind == VALUE_NONE)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		        errmsg("column \"%s\" of type %s cannot be searched", NameStr(column->attname),
		               format_type_be(column->atttypid)),
		        errhint("A search needs a column of type facevec, facehash, vector, real[] or "
		                "float8[]."));
	if (target->kind == VALUE_HASH)
	{
		target->dims = HASH_DIMS;
		target->declared_metric = METRIC_HAMMING;
	}
	else if (target->kind == VALUE_PGVECTOR && typmod > 0)
		target->dims = typmod;
	else if (target->kind == VALUE_FACEVEC)
	{
		target->dims = typmod_dims(typmod) > 0 ? typmod_dims(typmod) : DIMS_UNKNOWN;
		target->declared_metric = typmod_metric(typmod);
	}
	target->dims_declared = target->dims != DIMS_UNKNOWN;
}

static Target *
new_target(Relation relation)
{
	Target *target = palloc0(sizeof *target);

	target->relation = relation;
	target->context = CurrentMemoryContext;
	return target;
}

Target *
target_open_preferring(Oid relid, const char *column, bool hash)
{
	Relation relation = try_relation_open(relid, AccessShareLock);

	if (!relation)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
		        errmsg("relation with OID %u does not exist", relid));

	Target *target = new_target(relation);
	char kind = relation->rd_rel->relkind;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_MATVIEW &&
	    kind != RELKIND_VIEW && kind != RELKIND_FOREIGN_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
		        errmsg("cannot search relation \"%s\"", relation_name(target)),
		        errdetail_relkind_not_supported(kind), errhint("Name a table or a view."));
	use_column(target, column ? target_column(target, column, "col") : choose_column(target, hash));
	return target;
}

Target *
target_open(Oid relid, const char *column)
{
	return target_open_preferring(relid, column, false);
}

Target *
target_of_heap(Relation table, AttrNumber attnum, Snapshot snapshot)
{
	Target *target = new_target(table);

	use_column(target, attnum);
	target->snapshot = snapshot;
	target_add_part(target, table);
	return target;
}

int
target_carry(Target *target, AttrNumber attnum)
{
	if (target->carried_count == MAX_CARRIED)
		elog(ERROR, "too many carried columns");
	target->carried[target->carried_count] = attnum;
	return target->carried_count++;
}

void
target_carry_key(Target *target, bool required)
{
	List *indexes =
		target->relation->rd_rel->relhasindex ? RelationGetIndexList(target->relation) : NIL;
	ListCell *cell;

	foreach(cell, indexes)
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (!tuple)
			continue;
		Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);

		if (index->indisprimary && target->carried_count == 0)
			for (int i = 0; i < index->indnkeyatts; i++)
				target_carry(target, index->indkey.values[i]);
		ReleaseSysCache(tuple);
	}
	if (target->carried_count == 0 && find_column(target, "id"))
		target_carry(target, find_column(target, "id"));
	target->key_count = target->carried_count;

	if (required && target->key_count == 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		        errmsg("relation \"%s\" has neither a primary key nor a column named id",
		               relation_name(target)),
		        errhint("Add one, or ask for whole rows: face_topk(NULL::%s, ...).",
		                format_type_be(target->relation->rd_rel->reltype)));
}

void
target_filter(Target *target, Jsonb *filter)
{
	target->filter = filter ? filter_parse(target, filter) : NULL;
}

void
target_set_dims(Target *target, int dims)
{
	if (dims == target->dims)
		return;
	if (target->dims_declared)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("different facevec dimensions %d and %d", target->dims, dims),
		        errdetail("Column \"%s\" has %d dimensions, and the probe has %d.",
		                  NameStr(target_attribute(target, target->attnum)->attname), target->dims,
		                  dims),
		        errhint("Embed the probe with the model that filled the column."));
	target->dims = dims;
	for (int i = 0; i < target->part_count; i++)
		target->parts[i].mirrored = false;
}

Metric
target_metric(const Target *target, const char *name, bool has_threshold)
{
	const char *column = NameStr(target_attribute(target, target->attnum)->attname);
	Metric metric = name ? metric_from_name(name) : target->declared_metric;

	if (metric == METRIC_NONE && has_threshold)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("a distance threshold needs a metric"),
		        errdetail("Column \"%s\" declares none, and a Euclidean threshold read as cosine "
		                  "would accept strangers.",
		                  column),
		        errhint("Pass metric => 'l2' or 'cosine', or declare it: facevec(128, l2)."));
	if (metric == METRIC_NONE)
		return METRIC_COSINE;
	if ((metric == METRIC_HAMMING) != (target->kind == VALUE_HASH))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("metric \"%s\" does not apply to column \"%s\"", metric_name(metric), column),
			errhint("A facehash column takes hamming; a vector column takes the others."));
	return metric;
}

void
target_close(Target *target)
{
	for (int i = 0; i < target->part_count; i++)
		if (target->parts[i].table != target->relation)
			relation_close(target->parts[i].table, NoLock);
	relation_close(target->relation, NoLock);
	UnregisterSnapshot(target->own_snapshot);
}
