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

Oid
relation_by_name(const char *name)
{
	List *parts;

	if (!SplitIdentifierString(pstrdup(name), '.', &parts) || parts == NIL)
		return InvalidOid;
	return RangeVarGetRelid(
		makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(name))), AccessShareLock,
		true);
}

Oid
relation_argument(FunctionCallInfo fcinfo, int n)
{
	Oid type = getBaseType(get_fn_expr_argtype(fcinfo->flinfo, n));

	if (type == REGCLASSOID && !PG_ARGISNULL(n))
		return PG_GETARG_OID(n);
	if ((type == NAMEOID || type == TEXTOID) && !PG_ARGISNULL(n))
		return DatumGetObjectId(DirectFunctionCall1(
			text_regclass,
			type == NAMEOID ? CStringGetTextDatum(PG_GETARG_CSTRING(n)) : PG_GETARG_DATUM(n)));

	Oid relid = get_typ_typrelid(type);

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
