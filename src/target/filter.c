#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "heap/outputs.h"
#include "target/columns.h"
#include "target/filter.h"
#include "type/tag.h"

/* Of a column that has no tag. If it is too high, the rounds grow. */
#define UNKNOWN_SELECTIVITY 0.1

static int
compare_values(const void *a, const void *b, void *order)
{
	CHECK_FOR_INTERRUPTS();
	return ApplySortComparator(*(const Datum *) a, false, *(const Datum *) b, false, order);
}

/* What the column's input function is given. */
static char *
json_text(JsonbValue *value, Oid type)
{
	if (type == JSONBOID || value->type == jbvBinary)
	{
		Jsonb *json = JsonbValueToJsonb(value);

		return JsonbToCString(NULL, &json->root, VARSIZE(json));
	}
	if (value->type == jbvString)
		return pnstrdup(value->val.string.val, value->val.string.len);
	if (value->type == jbvBool)
		return value->val.boolean ? "true" : "false";
	/* Languages with one kind of number write 7 as 7.0. */
	if (type == INT2OID || type == INT4OID || type == INT8OID)
		return numeric_normalize(value->val.numeric);
	return DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(value->val.numeric)));
}

static void
name_filter_column(void *name)
{
	errcontext("filter on column \"%s\"", (const char *) name);
}

/* Values are read with no type modifier, which would round or cut them into a match. */
static void
parse_condition(Condition *condition, Form_pg_attribute column, JsonbValue *json)
{
	bool list = json->type == jbvBinary && JsonContainerIsArray(json->val.binary.data);
	int count = list ? (int) JsonContainerSize(json->val.binary.data) : 1;
	ErrorContextCallback context = {error_context_stack, name_filter_column,
	                                NameStr(column->attname)};
	FmgrInfo input;
	Oid function, parameter;

	if (json->type == jbvBinary && !list && getBaseType(column->atttypid) != JSONBOID)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("filter on column \"%s\" is an object", NameStr(column->attname)),
		        errhint("Give a value or a list of values. For other conditions search a view, or "
		                "use WHERE with ORDER BY and an index."));

	*condition = (Condition){.attnum = column->attnum,
	                         .type = getBaseType(column->atttypid),
	                         .values = palloc(count * sizeof(Datum))};
	prepare_order(&condition->order, column);
	condition->family = lookup_type_cache(condition->type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	getTypeInputInfo(condition->type, &function, &parameter);
	fmgr_info(function, &input);

	error_context_stack = &context;
	for (int i = 0; i < count; i++)
	{
		JsonbValue *value = list ? getIthJsonbValueFromContainer(json->val.binary.data, i) : json;

		CHECK_FOR_INTERRUPTS();
		if (value->type == jbvNull)
			condition->allows_null = true;
		else
			condition->values[condition->count++] =
				InputFunctionCall(&input, json_text(value, condition->type), parameter, -1);
	}
	error_context_stack = context.previous;

	qsort_arg(condition->values, condition->count, sizeof(Datum), compare_values,
	          &condition->order);
	condition->count = qunique_arg(condition->values, condition->count, sizeof(Datum),
	                               compare_values, &condition->order);
}

static bool
filter_passes(Predicate *predicate, const Heap *heap, HeapTuple tuple)
{
	JsonFilter *filter = (JsonFilter *) predicate;

	for (int i = 0; i < filter->count; i++)
	{
		Condition *condition = &filter->conditions[i];
		bool null;
		Datum value = heap_getattr(tuple, heap->attnums[condition->attnum - 1],
		                           RelationGetDescr(heap->table), &null);

		if (null ? !condition->allows_null
		         : !bsearch_arg(&value, condition->values, condition->count, sizeof(Datum),
		                        compare_values, &condition->order))
			return false;
	}
	return true;
}

/* Returns false if the engine cannot test this column. */
static bool
add_column_tags(TagCondition *tags, const Condition *condition, Form_pg_attribute column)
{
	TagKind kind = tag_kind(column);
	size_t first = condition_member_count(tags);
	bool is_first = condition_step_count(tags) == 0;

	if (kind == TAG_NONE || first + condition->count > MAX_CONDITION_MEMBERS ||
	    (OidIsValid(column->attcollation) && !get_collation_isdeterministic(column->attcollation)))
		return false;

	int tag = condition_tag(tags, condition->attnum);

	if (tag < 0)
		return false;
	for (int i = 0; i < condition->count; i++)
		condition_add_member(tags, tag_of(kind, condition->values[i]));
	condition_end_members(tags, STEP_IN, tag, first);
	if (condition->allows_null)
	{
		condition_add_step(tags, STEP_IS_NULL, tag, 0, 0);
		condition_add_step(tags, STEP_OR, tag, 0, 0);
	}
	if (!is_first)
		condition_add_step(tags, STEP_AND, tag, 0, 0);
	return true;
}

static void
add_tags(JsonFilter *filter)
{
	Predicate *predicate = &filter->predicate;

	condition_init(&predicate->condition);
	predicate->excludes_hidden = true;
	for (int i = 0; i < filter->count; i++)
		predicate->excludes_hidden &=
			add_column_tags(&predicate->condition, &filter->conditions[i],
		                    spec_attribute(filter->spec, filter->conditions[i].attnum));
	predicate->selectivity = predicate->excludes_hidden ? 1 : UNKNOWN_SELECTIVITY;
}

JsonFilter *
filter_parse(const ScanSpec *spec, Jsonb *json)
{
	if (!JB_ROOT_IS_OBJECT(json))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("filter is not a JSON object"),
		        errhint("Map columns to a value or a list of values: {\"owner\": [7, 8]}."));
	if (JB_ROOT_COUNT(json) == 0)
		return NULL;

	JsonFilter *filter = palloc(sizeof *filter + JB_ROOT_COUNT(json) * sizeof(Condition));
	JsonbIterator *iterator = JsonbIteratorInit(&json->root);
	AttrNumber attnum = InvalidAttrNumber;
	JsonbIteratorToken token;
	JsonbValue value;

	*filter = (JsonFilter){{filter_passes}, spec};
	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			attnum = named_column(spec->relation, json_text(&value, TEXTOID), "filter");
		else if (token == WJB_VALUE)
			parse_condition(&filter->conditions[filter->count++], spec_attribute(spec, attnum),
			                &value);
	}
	add_tags(filter);
	return filter;
}

static bool
leads_an_index(Relation table, AttrNumber attnum)
{
	List *indexes = table->rd_rel->relhasindex ? RelationGetIndexList(table) : NIL;
	bool leads = false;
	ListCell *cell;

	foreach(cell, indexes)
	{
		HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (!tuple)
			continue;
		leads |= ((Form_pg_index) GETSTRUCT(tuple))->indkey.values[0] == attnum;
		ReleaseSysCache(tuple);
	}
	return leads;
}

bool
filter_wants_planner(const JsonFilter *filter)
{
	bool wants = filter->predicate.selectivity < 1;

	for (int i = 0; i < filter->count && !wants; i++)
		wants = leads_an_index(filter->spec->relation, filter->conditions[i].attnum);
	return wants;
}
