/*
 * Rewrites a distance between operands of any types to the operator between two facevecs or two
 * facehashes. A constant probe is then converted once and not for each row, and the search's
 * planner has one form to recognize.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog.h"
#include "privacy.h"
#include "type/convert.h"

/* Every overload of a function here stands for one operator between two values of one type. */
typedef struct Canonical
{
	const char *function;
	const char *operator_name;
	const char *type;
	const char *cast;
	Element element;
} Canonical;

static const Canonical canonicals[] = {
	{"facevec_cosine_distance", "<=>", "facevec", "facevec_from_probe", ELEMENT_FLOAT},
	{"facevec_l2_distance", "<->", "facevec", "facevec_from_probe", ELEMENT_FLOAT},
	{"facevec_negative_inner_product", "<#>", "facevec", "facevec_from_probe", ELEMENT_FLOAT},
	{"facehash_distance", "<->", "facehash", "facehash_from_probe", ELEMENT_HASH},
};

static Expr *
converted(PlannerInfo *root, const Canonical *canonical, Oid type, Expr *operand)
{
	Oid given = exprType((Node *) operand);

	if (given == type)
		return operand;
	check_converts(canonical->element, given);

	Oid cast = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(canonical->cast),
	                           PointerGetDatum(buildoidvector(&(Oid){ANYELEMENTOID}, 1)),
	                           ObjectIdGetDatum(extension_schema()));
	Node *call = (Node *) makeFuncExpr(cast, type, list_make1(operand), InvalidOid, InvalidOid,
	                                   COERCE_EXPLICIT_CALL);

	return (Expr *) eval_const_expressions(root, call);
}

SQL_FUNCTION(facevec_distance_support)
{
	SupportRequestSimplify *request = (SupportRequestSimplify *) PG_GETARG_POINTER(0);

	if (!IsA(request, SupportRequestSimplify))
		PG_RETURN_POINTER(NULL);

	const char *function = get_func_name(request->fcall->funcid);
	List *operands = request->fcall->args;

	for (const Canonical *c = canonicals; c < canonicals + lengthof(canonicals); c++)
	{
		if (strcmp(function, c->function) != 0)
			continue;

		Oid type = extension_type(c->type);
		Oid operator_id = GetSysCacheOid4(
			OPERNAMENSP, Anum_pg_operator_oid, CStringGetDatum(c->operator_name),
			ObjectIdGetDatum(type), ObjectIdGetDatum(type), ObjectIdGetDatum(extension_schema()));
		Expr *distance = make_opclause(
			operator_id, FLOAT8OID, false, converted(request->root, c, type, linitial(operands)),
			converted(request->root, c, type, lsecond(operands)), InvalidOid, InvalidOid);

		set_opfuncid((OpExpr *) distance);
		PG_RETURN_POINTER(distance);
	}
	PG_RETURN_POINTER(NULL);
}
