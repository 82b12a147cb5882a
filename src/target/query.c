/*
 * Every name in the query is quoted and qualified, and every value is a parameter. It orders by
 * the operators, so an index under a view or on a foreign server can serve it.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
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
#include "heap/outputs.h"
#include "target/filter.h"
#include "target/query.h"
#include "type/facevec.h"

/* Enough that a fetch's own costs vanish, and few enough that wide rows fit in memory. */
#define ROWS_PER_FETCH 64

#define ALIAS "searched"

/* Planning takes as long as a search, so a session keeps its last few statements' plans. */
typedef struct KeptPlan
{
	char *text;
	SPIPlanPtr plan;
	int users; /* a policy's function may search while the plan is running */
} KeptPlan;

static KeptPlan kept_plans[16];

typedef struct Statement
{
	const ScanSpec *spec;
	StringInfoData text;
	int count; /* of parameters */
	Oid *types;
	Datum *parameters;
} Statement;

typedef struct QueryCursor
{
	RowCursor cursor;
	ScanSpec *spec;
	int probe_count; /* 0 unless it is ordered */
	double max_distance;
	Portal portal; /* NULL if the query has been run to its end */

	MemoryContext fetched;
	TupleDesc columns;
	HeapTuple *tuples;
	uint64 count;
	uint64 next;

	RowId rows_read;
	void *scratch;
	Row row;
	NullableDatum outputs[MAX_OUTPUTS + 1];
} QueryCursor;

static const char *
quoted_column(const ScanSpec *spec, AttrNumber attnum)
{
	return psprintf(ALIAS ".%s", quote_identifier(NameStr(spec_attribute(spec, attnum)->attname)));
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

static int
add_array(Statement *statement, Oid element_type, Datum *values, int count)
{
	TypeCacheEntry *type = lookup_type_cache(element_type, 0);
	ArrayType *array =
		construct_array(values, count, element_type, type->typlen, type->typbyval, type->typalign);

	return add_parameter(statement, get_array_type(element_type), PointerGetDatum(array));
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
	const char *column = quoted_column(statement->spec, condition->attnum);
	const char *equals = equality_operator(condition->type);
	StringInfo text = &statement->text;

	/* Without the cast, anyone's operator for a domain in the same schema would be preferred. */
	if (spec_attribute(statement->spec, condition->attnum)->atttypid != condition->type)
		column =
			psprintf("%s::%s", column,
		             format_type_extended(condition->type, -1,
		                                  FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
	appendStringInfoString(text, " AND (false");
	if (condition->allows_null)
		appendStringInfo(text, " OR %s IS NOT DISTINCT FROM NULL", column);
	if (condition->count > 1 && OidIsValid(get_array_type(condition->type)))
		appendStringInfo(
			text, " OR %s %s ANY ($%d)", column, equals,
			add_array(statement, condition->type, condition->values, condition->count));
	else
		for (int i = 0; i < condition->count; i++)
			appendStringInfo(text, " OR %s %s $%d", column, equals,
			                 add_parameter(statement, condition->type, condition->values[i]));
	appendStringInfoChar(text, ')');
}

static Oid
probe_type(const ScanSpec *spec)
{
	return extension_type(spec->shape.element == ELEMENT_HASH ? "facehash" : "facevec");
}

static Datum
probe_datum(const ScanSpec *spec, const Ordering *ordering, int number)
{
	const char *probe = (const char *) ordering->probes + number * value_bytes(spec->shape);

	if (spec->shape.element == ELEMENT_HASH)
		return UInt64GetDatum(*(const uint64 *) probe);

	Facevec *vector = facevec_new(spec->shape.dims);

	memcpy(vector->values, probe, value_bytes(spec->shape));
	return PointerGetDatum(vector);
}

static char *
distance_expression(Statement *statement, const Ordering *ordering)
{
	const ScanSpec *spec = statement->spec;
	Oid type = probe_type(spec);
	const char *schema = quoted_schema(extension_schema());
	char *value = psprintf("%s%s::%s", quoted_column(spec, spec->attnum),
	                       spec->storage->cast_through, format_type_be_qualified(type));
	const char *probe =
		ordering->probe_count > 1
			? "probes.probe"
			: psprintf("$%d", add_parameter(statement, type, probe_datum(spec, ordering, 0)));

	if (ordering->metric == METRIC_SCORE)
		return psprintf("%s.face_score(%s, %s)", schema, value, probe);
	return psprintf("(%s OPERATOR(%s.%s) %s)", value, schema,
	                ordering->metric == METRIC_COSINE ? "<=>"
	                : ordering->metric == METRIC_IP   ? "<#>"
	                                                  : "<->",
	                probe);
}

/* Joins the statement to the list of probes, and adds a column for their numbers from 1. */
static void
repeat_for_each_probe(Statement *statement, const Ordering *ordering)
{
	Datum *probes = palloc(ordering->probe_count * sizeof(Datum));
	const char *for_one = statement->text.data;

	for (int i = 0; i < ordering->probe_count; i++)
		probes[i] = probe_datum(statement->spec, ordering, i);
	initStringInfo(&statement->text);
	appendStringInfo(
		&statement->text,
		"SELECT near.*, probes.number FROM pg_catalog.unnest($%d) WITH ORDINALITY"
		" probes (probe, number), LATERAL (%s) near ORDER BY probes.number, 1",
		add_array(statement, probe_type(statement->spec), probes, ordering->probe_count), for_one);
}

/* The first column is the value or, with an ordering, the distance. The outputs follow. */
static Statement
write_statement(const ScanSpec *spec, const Ordering *ordering)
{
	const JsonFilter *filter = (const JsonFilter *) spec->predicate;
	Relation relation = spec->relation;
	Statement statement = {spec};
	StringInfo text = &statement.text;
	size_t most_parameters = 3;

	for (int i = 0; filter && i < filter->count; i++)
		most_parameters += filter->conditions[i].count;
	statement.types = palloc(most_parameters * sizeof(Oid));
	statement.parameters = palloc(most_parameters * sizeof(Datum));

	const char *first = ordering             ? distance_expression(&statement, ordering)
	                    : spec->skips_values ? "NULL"
	                                         : quoted_column(spec, spec->attnum);

	initStringInfo(text);
	appendStringInfo(text, "SELECT %s", first);
	for (int i = 0; i < spec->output_count; i++)
		appendStringInfo(text, ", %s", quoted_column(spec, spec->outputs[i]));
	if (spec->whole_row)
		appendStringInfo(text, ", CAST(" ALIAS ".* AS %s)",
		                 format_type_be_qualified(relation->rd_rel->reltype));
	appendStringInfo(text, " FROM %s.%s " ALIAS " WHERE true",
	                 quoted_schema(RelationGetNamespace(relation)),
	                 quote_identifier(RelationGetRelationName(relation)));
	for (int i = 0; filter && i < filter->count; i++)
		append_condition(&statement, &filter->conditions[i]);
	/* It may be tested before a view's conditions, on rows that must not be measured. */
	if (ordering && ordering->max_distance != INFINITY && spec->dims_declared &&
	    relation->rd_rel->relkind != RELKIND_VIEW)
		appendStringInfo(
			text, " AND %s OPERATOR(pg_catalog.<=) $%d", first,
			add_parameter(&statement, FLOAT8OID, Float8GetDatum(ordering->max_distance)));
	if (ordering)
		appendStringInfoString(text, " ORDER BY 1");
	if (ordering && ordering->limit != WANT_ALL)
		appendStringInfo(text, " LIMIT " UINT64_FORMAT, ordering->limit);
	if (ordering && ordering->probe_count > 1)
		repeat_for_each_probe(&statement, ordering);
	return statement;
}

/* The statement names its table and columns, and a schema can be renamed under any lock. */
static void
check_types(const QueryCursor *query)
{
	const ScanSpec *spec = query->spec;
	Oid first = query->probe_count > 0 ? FLOAT8OID : spec_attribute(spec, spec->attnum)->atttypid;
	bool are_right = (spec->skips_values && query->probe_count == 0) ||
	                 SPI_gettypeid(query->columns, 1) == first;

	for (int i = 0; i < outputs_count(spec); i++)
		are_right &= SPI_gettypeid(query->columns, i + 2) ==
		             (i < spec->output_count ? output_attribute(spec, i)->atttypid
		                                     : spec->relation->rd_rel->reltype);
	if (!are_right)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		        errmsg("relation \"%s\" was renamed during the search",
		               RelationGetRelationName(spec->relation)));
}

/* Keeps what the last SPI call returned past the end of the connection. */
static void
keep_result(QueryCursor *query)
{
	MemoryContextReset(query->fetched);

	MemoryContext spi = MemoryContextSwitchTo(query->fetched);

	query->columns = CreateTupleDescCopy(SPI_tuptable->tupdesc);
	check_types(query);
	query->count = SPI_tuptable->numvals;
	query->next = 0;
	query->tuples = palloc(query->count * sizeof(HeapTuple));
	for (uint64 i = 0; i < query->count; i++)
		query->tuples[i] = heap_copytuple(SPI_tuptable->vals[i]);
	MemoryContextSwitchTo(spi);
}

/* NULL at the end. */
static HeapTuple
next_tuple(QueryCursor *query)
{
	CHECK_FOR_INTERRUPTS();
	if (query->next == query->count && query->portal)
	{
		SPI_connect();
		SPI_cursor_fetch(query->portal, true, ROWS_PER_FETCH);
		keep_result(query);
		SPI_finish();
	}
	return query->next < query->count ? query->tuples[query->next++] : NULL;
}

static const Row *
next_row(RowCursor *cursor)
{
	QueryCursor *query = (QueryCursor *) cursor;
	int output_count = outputs_count(query->spec);
	bool null;

	for (HeapTuple tuple; (tuple = next_tuple(query));)
	{
		Datum first = heap_getattr(tuple, 1, query->columns, &null);

		query->row = (Row){.root = query->rows_read++, .outputs = query->outputs};
		if (query->probe_count > 0)
			query->row.distance = null ? NAN : DatumGetFloat8(first);
		else if (!null)
			query->row.value = spec_read_value(query->spec, first, &query->scratch);
		for (int i = 0; i < output_count; i++)
			query->outputs[i].value =
				heap_getattr(tuple, i + 2, query->columns, &query->outputs[i].isnull);
		if (query->probe_count > 1)
			query->row.heap =
				(int) DatumGetInt64(heap_getattr(tuple, output_count + 2, query->columns, &null)) -
				1;
		if (query->row.distance <= query->max_distance)
			return &query->row;
		if (query->probe_count == 1)
			break;
	}
	return NULL;
}

static void
close_query(RowCursor *cursor)
{
	QueryCursor *query = (QueryCursor *) cursor;

	if (query->portal)
		SPI_cursor_close(query->portal);
	if (query->scratch)
		pfree(query->scratch);
	MemoryContextDelete(query->fetched);
	pfree(query);
}

static bool
is_plan_of(const KeptPlan *kept, const Statement *statement)
{
	bool is_same = kept->plan && strcmp(kept->text, statement->text.data) == 0;

	for (int i = 0; is_same && i < statement->count; i++)
		is_same = SPI_getargtypeid(kept->plan, i) == statement->types[i];
	return is_same;
}

/* The server plans it again when its tables, its policies or the role change. */
static SPIPlanPtr
plan_statement(const Statement *statement, KeptPlan *kept)
{
	if (is_plan_of(kept, statement))
		return kept->plan;

	/* A probe's value changes no plan, but a filter's or a threshold's may. */
	int options = CURSOR_OPT_FACE_SEARCH | CURSOR_OPT_PARALLEL_OK |
	              (statement->count == 1 ? CURSOR_OPT_GENERIC_PLAN : 0);
	SPIPlanPtr plan =
		SPI_prepare_cursor(statement->text.data, statement->count, statement->types, options);

	if (kept->users > 0)
		return plan;
	if (kept->plan)
	{
		SPI_freeplan(kept->plan);
		kept->plan = NULL;
		pfree(kept->text);
	}
	kept->text = MemoryContextStrdup(TopMemoryContext, statement->text.data);
	SPI_keepplan(plan);
	return kept->plan = plan;
}

static void
run_to_end(const Statement *statement)
{
	KeptPlan *kept =
		&kept_plans[hash_bytes((const unsigned char *) statement->text.data, statement->text.len) %
	                lengthof(kept_plans)];
	SPIPlanPtr plan = plan_statement(statement, kept);

	kept->users++;
	PG_TRY();
	{
		if (SPI_execute_plan(plan, statement->parameters, NULL, true, 0) != SPI_OK_SELECT)
			elog(ERROR, "search query failed");
	}
	PG_FINALLY();
	{
		kept->users--;
	}
	PG_END_TRY();
}

/* A query for one LIMIT is run to its end, since a cursor would keep it from parallel workers. */
RowCursor *
open_query(ScanSpec *spec, const Ordering *ordering)
{
	QueryCursor *query = palloc(sizeof *query);

	*query = (QueryCursor){.cursor = {next_row, close_query},
	                       .spec = spec,
	                       .probe_count = ordering ? ordering->probe_count : 0,
	                       .max_distance = ordering ? ordering->max_distance : INFINITY};
	query->fetched =
		AllocSetContextCreate(CurrentMemoryContext, "facevec query", ALLOCSET_DEFAULT_SIZES);
	SPI_connect();

	Statement statement = write_statement(spec, ordering);

	PushActiveSnapshot(spec->snapshot);
	if (!ordering || ordering->limit == WANT_ALL || ordering->probe_count > 1)
		query->portal = SPI_cursor_open_with_args(NULL, statement.text.data, statement.count,
		                                          statement.types, statement.parameters, NULL, true,
		                                          CURSOR_OPT_FACE_SEARCH | CURSOR_OPT_NO_SCROLL);
	else
	{
		run_to_end(&statement);
		keep_result(query);
	}
	PopActiveSnapshot();
	SPI_finish();
	return &query->cursor;
}
