#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "heap/outputs.h"
#include "identify/apart.h"
#include "join/row_store.h"
#include "target/columns.h"

/* Enough that a fetch's own costs vanish. */
#define PAIRS_PER_FETCH 1024

/* Reads a key from its text, so that a pair's columns need not have the key's very type. */
typedef struct KeyParser
{
	TupleDesc record; /* NULL for a key of one column */
	FmgrInfo input;
	Oid parameter;
	int32 typmod;
} KeyParser;

static KeyParser
key_parser(const Target *gallery)
{
	KeyParser parser = {.typmod = -1};
	Oid type = getBaseType(output_attribute(&gallery->spec, 0)->atttypid), function;

	if (gallery->key_count > 1)
	{
		parser.record = CreateTemplateTupleDesc(gallery->key_count);
		for (int i = 0; i < gallery->key_count; i++)
			TupleDescInitEntry(parser.record, (AttrNumber) (i + 1), NULL,
			                   getBaseType(output_attribute(&gallery->spec, i)->atttypid), -1, 0);
		parser.typmod = BlessTupleDesc(parser.record)->tdtypmod;
		type = RECORDOID;
	}
	getTypeInputInfo(type, &function, &parser.parameter);
	fmgr_info(function, &parser.input);
	return parser;
}

static void
add_key(Sorter *sorter, KeyParser *parser, char *text, uint32 pair)
{
	NullableDatum key = {
		InputFunctionCall(&parser->input, text, parser->parameter, parser->typmod)};

	if (!parser->record)
		sorter_fill(sorter, &key, 1);
	for (int n = 1; parser->record && n <= parser->record->natts; n++)
	{
		NullableDatum field;

		field.value =
			GetAttributeByNum(DatumGetHeapTupleHeader(key.value), (AttrNumber) n, &field.isnull);
		sorter_fill(sorter, &field, 1);
	}
	sorter_add(sorter, Int64GetDatum(pair));
}

/* With `category`, only those of that kind of type, and not the relation's own id. */
static bool
find_only_two(Relation relation, TYPCATEGORY category, AttrNumber columns[2])
{
	int count = 0;

	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(relation), i);

		if (column->attisdropped ||
		    (category != TYPCATEGORY_INVALID && (TypeCategory(column->atttypid) != category ||
		                                         strcmp(NameStr(column->attname), "id") == 0)))
			continue;
		if (count < 2)
			columns[count] = column->attnum;
		count++;
	}
	return count == 2;
}

static bool
find_named_two(Relation relation, const char *a, const char *b, AttrNumber columns[2])
{
	return (columns[0] = find_column(relation, a)) && (columns[1] = find_column(relation, b));
}

static char *
select_pairs(Relation relation, const Target *gallery)
{
	Oid key_type = gallery->key_count > 1 ? TEXTOID : output_attribute(&gallery->spec, 0)->atttypid;
	TYPCATEGORY category = TypeCategory(key_type);
	Oid relid = RelationGetRelid(relation);
	AttrNumber columns[2];

	/* face_pairs gives both pairs of names, and its ids are NULL unless the key is an integer. */
	if (!(category == TYPCATEGORY_NUMERIC && find_named_two(relation, "id_a", "id_b", columns)) &&
	    !find_named_two(relation, "key_a", "key_b", columns) &&
	    !find_named_two(relation, "id_a", "id_b", columns) &&
	    !find_only_two(relation, TYPCATEGORY_INVALID, columns) &&
	    !find_only_two(relation, category, columns))
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_COLUMN),
		        errmsg("cannot tell which two columns of \"%s\" hold the keys",
		               RelationGetRelationName(relation)),
		        errhint("Name them id_a and id_b, or pass a view of those two as apart."));
	return psprintf("SELECT t.%s, t.%s FROM %s t",
	                quote_identifier(get_attname(relid, columns[0], false)),
	                quote_identifier(get_attname(relid, columns[1], false)),
	                quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
	                                           RelationGetRelationName(relation)));
}

static void
name_apart(void *relation)
{
	errcontext("reading the keys in \"%s\"", RelationGetRelationName((Relation) relation));
}

Sorter *
read_apart(Oid relid, const Target *gallery, uint32 *pairs)
{
	Relation relation = relation_open(relid, AccessShareLock);
	ErrorContextCallback context = {error_context_stack, name_apart, relation};
	const char *query = select_pairs(relation, gallery);
	KeyParser parser = key_parser(gallery);
	Sorter *sorter = sorter_begin(maintenance_work_mem, false);

	sorter_declare_outputs(sorter, &gallery->spec, 0, gallery->key_count);
	sorter_declare(sorter, INT8OID);
	error_context_stack = &context;
	SPI_connect();

	MemoryContext per_fetch = create_row_context();
	Portal portal =
		SPI_cursor_open_with_args(NULL, query, 0, NULL, NULL, NULL, true, CURSOR_OPT_NO_SCROLL);

	do
	{
		SPI_cursor_fetch(portal, true, PAIRS_PER_FETCH);

		MemoryContext spi = MemoryContextSwitchTo(per_fetch);

		for (uint64 i = 0; i < SPI_processed; i++, ++*pairs)
			for (int end = 1; end <= 2; end++)
			{
				char *key = SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, end);

				if (key)
					add_key(sorter, &parser, key, *pairs);
			}
		MemoryContextSwitchTo(spi);
		MemoryContextReset(per_fetch);
		SPI_freetuptable(SPI_tuptable);
	} while (SPI_processed > 0);
	SPI_cursor_close(portal);
	SPI_finish();
	error_context_stack = context.previous;
	relation_close(relation, NoLock);
	return sorter;
}
