#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/planmain.h"
#include "parser/parse_coerce.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "identify/enroll_json.h"
#include "privacy.h"
#include "target/gallery_lock.h"

static Datum
populate_record(Oid type, NullableDatum base, Jsonb *fields)
{
	LOCAL_FCINFO(call, 2);
	FmgrInfo function;

	/* It learns the row's type from its expression. */
	fmgr_info(F_JSONB_POPULATE_RECORD, &function);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_JSONB_POPULATE_RECORD, type,
	                                         list_make2(makeNullConst(type, -1, InvalidOid),
	                                                    makeNullConst(JSONBOID, -1, InvalidOid)),
	                                         InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
	                   &function);
	InitFunctionCallInfoData(*call, &function, 2, InvalidOid, NULL, NULL);
	call->args[0] = base;
	call->args[1] = (NullableDatum){JsonbPGetDatum(fields)};
	return FunctionCallInvoke(call);
}

/* Programs write null for a key that is yet to be made, so a column that cannot be NULL is left
 * out. */
NewRow
row_from_json(Relation table, NullableDatum base, Jsonb *fields, AttrNumber face)
{
	if (!JB_ROOT_IS_OBJECT(fields))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("the fields to enrol are not a JSON object"));

	NewRow new_row = {table, populate_record(table->rd_rel->reltype, base, fields)};

	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), i);
		const char *name = NameStr(column->attname);
		const JsonbValue *value =
			getKeyJsonValueFromContainer(&fields->root, name, (int) strlen(name), NULL);

		if (value && value->type == jbvNull && !column->attnotnull && !column->attgenerated &&
		    column->attnum != face)
			new_row.nulls = bms_add_member(new_row.nulls, column->attnum);
	}
	return new_row;
}

/* InvalidOid if it has gone. By its exact signature and schema, so that no other can stand in. */
static Oid
json_function(Oid face_enroll)
{
	const Oid types[] = {ANYELEMENTOID, JSONBOID, FLOAT8OID, TEXTOID, TEXTOID, JSONBOID};

	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("face_enroll_json"),
	                       PointerGetDatum(buildoidvector(types, lengthof(types))),
	                       ObjectIdGetDatum(get_func_namespace(face_enroll)));
}

/* Its text would change on the way through jsonb. */
static bool
has_json_column(Oid row_type)
{
	TupleDesc columns = lookup_rowtype_tupdesc(row_type, -1);
	bool found = false;

	for (int i = 0; i < columns->natts; i++)
		found |= !TupleDescAttr(columns, i)->attisdropped &&
		         (getBaseType(TupleDescAttr(columns, i)->atttypid) == JSONOID ||
		          getBaseType(TupleDescAttr(columns, i)->atttypid) == JSONARRAYOID);
	ReleaseTupleDesc(columns);
	return found;
}

/* The executor checks only the function that the plan is left with. */
static bool
may_execute(PlannerInfo *root, Oid function)
{
	if (!root)
		return false;
	root->glob->dependsOnRole = true;
	record_plan_function_dependency(root, function);
	return function_aclcheck(function, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK;
}

/* face_enroll(jsonb_populate_record(base, fields), ...) becomes face_enroll_json(base, fields,
 * ...). */
SQL_FUNCTION(face_enroll_support)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);

	lock_galleries(request);
	if (!IsA(request, SupportRequestSimplify))
		PG_RETURN_POINTER(NULL);

	const FuncExpr *call = ((SupportRequestSimplify *) request)->fcall;
	const FuncExpr *row = linitial(call->args);

	if (!IsA(row, FuncExpr) || !OidIsValid(get_typ_typrelid(row->funcresulttype)) ||
	    (row->funcid != F_JSONB_POPULATE_RECORD &&
	     (row->funcid != F_JSON_POPULATE_RECORD || has_json_column(row->funcresulttype))))
		PG_RETURN_POINTER(NULL);

	if (!may_execute(((SupportRequestSimplify *) request)->root, call->funcid))
		PG_RETURN_POINTER(NULL);

	FuncExpr *rewritten = copyObject(unconstify(FuncExpr *, call));
	Node *fields = lsecond(row->args);

	fields = coerce_to_target_type(NULL, fields, exprType(fields), JSONBOID, -1, COERCION_EXPLICIT,
	                               COERCE_EXPLICIT_CAST, -1);
	rewritten->funcid = json_function(call->funcid);
	rewritten->args =
		list_concat(list_make2(linitial(row->args), fields), list_copy_tail(call->args, 1));
	PG_RETURN_POINTER(OidIsValid(rewritten->funcid) ? rewritten : NULL);
}
