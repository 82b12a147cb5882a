#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "target/columns.h"
#include "type/storage.h"

static Form_pg_attribute
attribute(Relation relation, AttrNumber attnum)
{
	return TupleDescAttr(RelationGetDescr(relation), attnum - 1);
}

AttrNumber
find_column(Relation relation, const char *name)
{
	for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(relation); n++)
		if (!attribute(relation, n)->attisdropped &&
		    strcmp(NameStr(attribute(relation, n)->attname), name) == 0)
			return n;
	return InvalidAttrNumber;
}

static const Storage *
column_storage(Relation relation, AttrNumber attnum)
{
	Form_pg_attribute column = attribute(relation, attnum);
	int32 typmod = column->atttypmod;

	return column->attisdropped ? NULL : storage_of(column->atttypid, &typmod);
}

/* The names of all columns, or of those that can be searched. */
static char *
list_columns(Relation relation, bool searchable)
{
	StringInfoData names;

	initStringInfo(&names);
	for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(relation); n++)
		if (!attribute(relation, n)->attisdropped && (!searchable || column_storage(relation, n)))
			appendStringInfo(&names, "%s%s", names.len ? ", " : "",
			                 quote_identifier(NameStr(attribute(relation, n)->attname)));
	return names.data;
}

AttrNumber
lookup_column(Relation relation, const char *name)
{
	AttrNumber attnum = find_column(relation, name);
	List *identifiers;

	if (!attnum && SplitIdentifierString(pstrdup(name), '.', &identifiers) &&
	    list_length(identifiers) == 1)
		attnum = find_column(relation, linitial(identifiers));
	return attnum;
}

AttrNumber
named_column(Relation relation, const char *name, const char *argument)
{
	AttrNumber attnum = lookup_column(relation, name);

	if (!attnum)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		        errmsg("column \"%s\" of relation \"%s\" does not exist", name,
		               RelationGetRelationName(relation)),
		        errhint("For \"%s\" name one of: %s.", argument, list_columns(relation, false)));
	return attnum;
}

static AttrNumber
choose_column(Relation relation, bool prefer_hash)
{
	AttrNumber chosen = InvalidAttrNumber;
	bool several = false;
	int best = 0;

	for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(relation); n++)
	{
		const Storage *storage = column_storage(relation, n);

		if (!storage)
			continue;

		int rank =
			prefer_hash && storage->element == ELEMENT_HASH ? PG_INT32_MAX : storage->preference;

		if (!chosen || rank >= best)
		{
			several = chosen && rank == best;
			chosen = n;
			best = rank;
		}
	}
	if (several)
		ereport(
			ERROR, errcode(ERRCODE_AMBIGUOUS_COLUMN),
			errmsg("relation \"%s\" has several vector columns", RelationGetRelationName(relation)),
			errhint("Choose one with col => 'name': %s.", list_columns(relation, true)));
	return chosen;
}

AttrNumber
searched_column(Relation relation, const char *name, bool prefer_hash)
{
	AttrNumber attnum =
		name ? named_column(relation, name, "col") : choose_column(relation, prefer_hash);

	if (attnum && column_storage(relation, attnum))
		return attnum;
	ereport(ERROR, errcode(attnum ? ERRCODE_DATATYPE_MISMATCH : ERRCODE_UNDEFINED_COLUMN),
	        attnum
	            ? errmsg("column \"%s\" of type %s cannot be searched",
	                     NameStr(attribute(relation, attnum)->attname),
	                     format_type_be(attribute(relation, attnum)->atttypid))
	            : errmsg("relation \"%s\" has no vector column", RelationGetRelationName(relation)),
	        errhint("A search needs a column of type %s.", storage_names()));
}
