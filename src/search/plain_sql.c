/*
 * Every name in the query is quoted and qualified, and every value is a parameter. It orders by
 * the operators, so an index under a view or on a foreign server can serve it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "catalog.h"
#include "compat.h"
#include "search/filter.h"
#include "search/plain_sql.h"
#include "type/facevec.h"

#define ROWS_PER_FETCH 256

typedef struct Statement
{
	Target *target;
	StringInfoData text;
	Oid value_type;
	char *value; /* the searched column, cast to value_type */
	int count;   /* of parameters */
	Oid *types;
	Datum *parameters;

	MemoryContext caller;
	void *scratch;
	RowId rows_visited;
} Statement;

static const char *
quoted_column(const Target *target, AttrNumber attnum)
{
	return psprintf("t.%s", quote_identifier(NameStr(target_attribute(target, attnum)->attname)));
}

static const char *
quoted_schema(Oid schema)
{
	return quote_identifier(get_namespace_name(schema));
}

static int
add_parameter(Statement *statement, Oid type, Datum value)
{
	statement->types[statement->count] = type;
	statement->parameters[statement->count] = value;
	return ++statement->count;
}

static char *
equality_operator(Oid type)
{
	Oid equals = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
	HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(equals));

	if (!tuple)
		elog(ERROR, "cache lookup failed for operator %u", equals);

	Form_pg_operator form = (Form_pg_operator) GETSTRUCT(tuple);
	char *name =
		psprintf("OPERATOR(%s.%s)", quoted_schema(form->oprnamespace), NameStr(form->oprname));

	ReleaseSysCache(tuple);
	return name;
}

static void
append_condition(Statement *statement, const Condition *condition)
{
	const char *column = quoted_column(statement->target, condition->attnum);
	const char *equals = equality_operator(condition->type);
	Oid array_type = get_array_type(condition->type);
	StringInfo text = &statement->text;

	/* Without the cast, anyone's operator for a domain in the same schema would be preferred. */
	if (target_attribute(statement->target, condition->attnum)->atttypid != condition->type)
		column =
			psprintf("%s::%s", column,
		             format_type_extended(condition->type, -1,
		                                  FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
	appendStringInfoString(text, " AND (false");
	if (condition->allows_null)
		appendStringInfo(text, " OR %s IS NOT DISTINCT FROM NULL", column);
	if (condition->count > 1 && OidIsValid(array_type))
	{
		TypeCacheEntry *type = lookup_type_cache(condition->type, 0);
		ArrayType *array = construct_array(condition->values, condition->count, condition->type,
		                                   type->typlen, type->typbyval, type->typalign);

		appendStringInfo(text, " OR %s %s ANY ($%d)", column, equals,
		                 add_parameter(statement, array_type, PointerGetDatum(array)));
	}
	else
		for (int i = 0; i < condition->count; i++)
			appendStringInfo(text, " OR %s %s $%d", column, equals,
			                 add_parameter(statement, condition->type, condition->values[i]));
	appendStringInfoChar(text, ')');
}

/* Connects to SPI, and writes the query up to the end of WHERE. */
static void
begin_statement(Statement *statement, Target *target)
{
	Relation relation = target->relation;
	Filter *filter = target->filter;
	StringInfo text = &statement->text;
	size_t most_parameters = 1;

	*statement = (Statement){.target = target, .caller = CurrentMemoryContext};
	SPI_connect();
	for (int i = 0; filter && i < filter->count; i++)
		most_parameters += filter->conditions[i].count;
	statement->types = palloc(most_parameters * sizeof(Oid));
	statement->parameters = palloc(most_parameters * sizeof(Datum));
	statement->scratch = palloc(dims_bytes(FACEVEC_MAX_DIMS));
	statement->value_type = extension_type(target->kind == VALUE_HASH ? "facehash" : "facevec");
	statement->value = psprintf("%s%s::%s", quoted_column(target, target->attnum),
	                            target->kind == VALUE_PGVECTOR ? "::real[]" : "",
	                            format_type_be_qualified(statement->value_type));

	initStringInfo(text);
	appendStringInfo(text, "SELECT %s", statement->value);
	for (int i = 0; i < target->carried_count; i++)
		appendStringInfo(text, ", %s", quoted_column(target, target->carried[i]));
	if (target->whole_row)
		appendStringInfo(text, ", CAST(t.* AS %s)",
		                 format_type_be_qualified(relation->rd_rel->reltype));
	appendStringInfo(text, " FROM %s.%s t WHERE true",
	                 quoted_schema(RelationGetNamespace(relation)),
	                 quote_identifier(RelationGetRelationName(relation)));
	for (int i = 0; filter && i < filter->count; i++)
		append_condition(statement, &filter->conditions[i]);
}

static bool
visit_tuple(Statement *statement, HeapTuple tuple, TupleDesc columns, RowVisitor visit,
            void *argument)
{
	Target *target = statement->target;
	ValueKind kind = target->kind == VALUE_HASH ? VALUE_HASH : VALUE_FACEVEC;
	NullableDatum carried[MAX_CARRIED + 1];
	Row row = {.root = statement->rows_visited++, .carried = carried};
	bool null;
	Datum datum = heap_getattr(tuple, 1, columns, &null);

	for (int i = 0; i < columns->natts - 1; i++)
		carried[i].value = heap_getattr(tuple, i + 2, columns, &carried[i].isnull);
	if (!null && target->dims == DIMS_UNKNOWN)
		target_set_dims(target, value_dims(kind, datum));
	if (!null)
		row.value = value_read(kind, target->dims, datum, statement->scratch);

	MemoryContext spi = MemoryContextSwitchTo(statement->caller);
	bool going = visit(&row, argument);

	MemoryContextSwitchTo(spi);
	return going;
}

/* Visits and frees what the last SPI call returned. */
static bool
visit_result(Statement *statement, RowVisitor visit, void *argument)
{
	SPITupleTable *result = SPI_tuptable;
	bool going = result->numvals > 0;

	for (uint64 i = 0; i < result->numvals && going; i++)
	{
		CHECK_FOR_INTERRUPTS();
		going = visit_tuple(statement, result->vals[i], result->tupdesc, visit, argument);
	}
	SPI_freetuptable(result);
	return going;
}

void
plain_sql_scan(Target *target, RowVisitor visit, void *argument)
{
	Statement statement;

	begin_statement(&statement, target);
	PushActiveSnapshot(target->snapshot);
	Portal portal =
		SPI_cursor_open_with_args(NULL, statement.text.data, statement.count, statement.types,
	                              statement.parameters, NULL, true, CURSOR_OPT_NO_SCROLL);
	PopActiveSnapshot();

	do
		SPI_cursor_fetch(portal, true, ROWS_PER_FETCH);
	while (visit_result(&statement, visit, argument));
	SPI_cursor_close(portal);
	SPI_finish();
}

static Datum
probe_datum(const Target *target, const void *probe)
{
	if (target->kind == VALUE_HASH)
		return UInt64GetDatum(*(const uint64 *) probe);

	Facevec *vector = facevec_new(target->dims);

	memcpy(vector->values, probe, dims_bytes(target->dims));
	return PointerGetDatum(vector);
}

void
plain_sql_nearest(Target *target, Metric metric, const void *probe, uint64 limit, RowVisitor visit,
                  void *argument)
{
	/* The score grows with the negative inner product. */
	const char *symbol = metric == METRIC_COSINE                         ? "<=>"
	                     : metric == METRIC_IP || metric == METRIC_SCORE ? "<#>"
	                                                                     : "<->";
	Statement statement;

	begin_statement(&statement, target);
	appendStringInfo(&statement.text, " ORDER BY %s OPERATOR(%s.%s) $%d LIMIT " INT64_FORMAT,
	                 statement.value, quoted_schema(extension_schema()), symbol,
	                 add_parameter(&statement, statement.value_type, probe_datum(target, probe)),
	                 (int64) Min(limit, PG_INT64_MAX));

	PushActiveSnapshot(target->snapshot);
	int status = SPI_execute_with_args(statement.text.data, statement.count, statement.types,
	                                   statement.parameters, NULL, true, 0);
	PopActiveSnapshot();

	if (status != SPI_OK_SELECT)
		elog(ERROR, "search query failed: %s", SPI_result_code_string(status));
	(void) visit_result(&statement, visit, argument);
	SPI_finish();
}
