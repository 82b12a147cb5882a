#include "postgres.h"

#include <math.h>

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "compat.h"
#include "target/arguments.h"
#include "type/facevec.h"

static Oid
relation_by_name(text *name)
{
	List *parts;
	Oid relid = InvalidOid;

	/* A name such as My Faces gets our hint, not the server's bare syntax error. */
	if (SplitIdentifierString(text_to_cstring(name), '.', &parts) && parts != NIL)
		relid = RangeVarGetRelid(makeRangeVarFromNameList(textToQualifiedNameList(name)),
		                         AccessShareLock, true);

	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
		        errmsg("relation \"%s\" does not exist", text_to_cstring(name)),
		        errhint("Write the name as in SQL: with its schema if that is not in search_path, "
		                "and in double quotes if it has capitals or spaces."));
	return relid;
}

Oid
relation_argument(FunctionCallInfo fcinfo, int n)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, n);
	Oid relid;

	if (type == TEXTOID && !PG_ARGISNULL(n))
		return relation_by_name(PG_GETARG_TEXT_PP(n));
	if (type == REGCLASSOID && !PG_ARGISNULL(n))
		return PG_GETARG_OID(n);
	relid = get_typ_typrelid(type);
	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("argument %d does not name a table", n + 1),
		        errhint("Pass a name such as 'faces', or NULL::faces for whole rows."));
	return relid;
}

char *
text_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(n));
}

Jsonb *
jsonb_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : PG_GETARG_JSONB_P(n);
}

double
threshold_argument(FunctionCallInfo fcinfo, int n)
{
	if (PG_ARGISNULL(n))
		return INFINITY;
	if (isnan(PG_GETARG_FLOAT8(n)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("distance threshold is NaN"));
	return PG_GETARG_FLOAT8(n);
}

bool
is_hash_metric(const char *metric)
{
	return metric && metric_from_name(metric) == METRIC_HAMMING;
}
