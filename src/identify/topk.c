/* face_topk and face_topk_batch, in the form that gives keys and the one that gives whole rows. */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "privacy.h"
#include "target/arguments.h"
#include "heap/outputs.h"
#include "search/ranking.h"
#include "target/gallery_lock.h"
#include "target/probes.h"
#include "target/target.h"
#include "heap/rows.h"
#include "type/facevec.h"

enum
{
	ARG_GALLERY,
	ARG_PROBE,
	ARG_K,
	ARG_METRIC,
	ARG_MAX_DISTANCE,
	ARG_COL,
	ARG_FILTER,
	ARG_PER,
};

#define MOST_RESULT_COLUMNS 6

/* Only a hint of how many rows to read for each person. */
#define FACES_PER_PERSON 8

/* The planner's guesses where an argument is not known. */
#define USUAL_K 10
#define USUAL_MATCHES 100
#define USUAL_PROBES 100

typedef struct TopkCall
{
	Target *target;
	bool batch;
	uint64 k;
	int label;
	ReturnSetInfo *result;
} TopkCall;

static uint64
k_argument(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(ARG_K) && PG_ARGISNULL(ARG_MAX_DISTANCE))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		        errmsg("k and max_distance are both null"),
		        errhint("Give k, or give max_distance for every match within it."));
	if (PG_ARGISNULL(ARG_K))
		return WANT_ALL;
	if (PG_GETARG_INT64(ARG_K) < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("k must not be negative"),
		        errhint("For every match within a threshold pass k => NULL and max_distance."));
	return PG_GETARG_INT64(ARG_K);
}

static bool
is_hash_probe(Oid type)
{
	Oid element = get_element_type(type);
	int32 typmod = -1;
	const Storage *storage = storage_of(OidIsValid(element) ? element : type, &typmod);

	return storage && storage->element == ELEMENT_HASH;
}

static void
return_match(const TopkCall *call, int probe, uint64 rank, const Match *match)
{
	Target *target = call->target;
	NullableDatum row[MOST_RESULT_COLUMNS];
	Datum values[MOST_RESULT_COLUMNS];
	bool nulls[MOST_RESULT_COLUMNS];
	int count = 0;

	if (call->batch)
		row[count++] = (NullableDatum){Int32GetDatum(probe)};
	row[count++] = (NullableDatum){UInt64GetDatum(rank)};
	if (!target->spec.whole_row)
	{
		row[count++] = key_id(target, match->outputs);
		row[count++] = key_text(target, match->outputs);
	}
	row[count++] = (NullableDatum){Float8GetDatum(match->distance)};
	if (target->spec.whole_row)
		row[count++] =
			(NullableDatum){row_whole(&target->spec, match->heap, match->root, match->outputs)};
	row[count++] = call->label == NO_LABEL
	                   ? (NullableDatum){.isnull = true}
	                   : output_text(&target->spec, call->label, match->outputs);

	for (int i = 0; i < count; i++)
	{
		values[i] = row[i].value;
		nulls[i] = row[i].isnull;
	}
	tuplestore_putvalues(call->result->setResult, call->result->setDesc, values, nulls);
}

static void
search_probes(const TopkCall *call, Metric metric, Probes probes, double max_distance)
{
	ScanSpec *spec = &call->target->spec;
	Search *search = search_begin(spec, metric);
	MemoryContext per_probe =
		AllocSetContextCreate(CurrentMemoryContext, "face_topk probe", ALLOCSET_DEFAULT_SIZES);
	MemoryContext per_row =
		AllocSetContextCreate(CurrentMemoryContext, "face_topk row", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = CurrentMemoryContext;
	uint64 rows_needed = call->k;

	if (call->label != NO_LABEL)
		rows_needed = Min(rows_needed, WANT_ALL / FACES_PER_PERSON) * FACES_PER_PERSON;
	search_start(search, probes.values, call->k > 0 ? probes.count : 0, rows_needed, max_distance);
	for (int i = 0; i < probes.count && search_next_probe(search); i++)
	{
		MemoryContextSwitchTo(per_probe);

		Ranking *ranking = ranking_begin(search, spec, call->target->key_count, call->label);
		const Match *match;

		MemoryContextSwitchTo(per_row);
		for (uint64 rank = 1; rank <= call->k && (match = ranking_next(ranking)); rank++)
		{
			CHECK_FOR_INTERRUPTS();
			return_match(call, probes.numbers[i], rank, match);
			MemoryContextReset(per_row);
		}
		ranking_end(ranking);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_probe);
	}
	MemoryContextDelete(per_row);
	MemoryContextDelete(per_probe);
	search_end(search);
}

static Datum
topk(FunctionCallInfo fcinfo, bool batch)
{
	Oid gallery_type = get_fn_expr_argtype(fcinfo->flinfo, ARG_GALLERY);
	Oid probe_type = get_fn_expr_argtype(fcinfo->flinfo, ARG_PROBE);
	const char *metric_text = text_argument(fcinfo, ARG_METRIC);
	const char *per = text_argument(fcinfo, ARG_PER);
	Target *target =
		target_open(relation_argument(fcinfo, ARG_GALLERY), text_argument(fcinfo, ARG_COL),
	                is_hash_probe(probe_type) || is_hash_metric(metric_text));
	TopkCall call = {target, batch, k_argument(fcinfo), NO_LABEL,
	                 (ReturnSetInfo *) fcinfo->resultinfo};
	Metric metric = target_metric(target, metric_text, !PG_ARGISNULL(ARG_MAX_DISTANCE));
	double max_distance = threshold_argument(fcinfo, ARG_MAX_DISTANCE);
	Probes probes = {0};

	target->spec.whole_row = type_is_rowtype(gallery_type);
	target_output_key(target);
	if (target->key_count == 0 && !target->spec.whole_row)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		        errmsg("relation \"%s\" has neither a primary key nor a column named id",
		               RelationGetRelationName(target->spec.relation)),
		        errhint("Add one, or ask for whole rows: face_topk(NULL::%s, ...).",
		                format_type_be(target->spec.relation->rd_rel->reltype)));
	if (per)
		call.label = target_output(target, per, "per");
	target_filter(target, jsonb_argument(fcinfo, ARG_FILTER));
	target->has_one_probe = !batch;
	target_prepare(target, GetActiveSnapshot());
	if (!PG_ARGISNULL(ARG_PROBE))
		probes = read_probes(&target->spec, metric, PG_GETARG_DATUM(ARG_PROBE), probe_type, batch);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	search_probes(&call, metric, probes, max_distance);
	target_close(target);
	return (Datum) 0;
}

SQL_FUNCTION(face_topk)
{
	return topk(fcinfo, false);
}

SQL_FUNCTION(face_topk_batch)
{
	return topk(fcinfo, true);
}

static Node *
estimated_argument(SupportRequestRows *request, int n)
{
	Node *argument = list_nth(castNode(FuncExpr, request->node)->args, n);

	return request->root ? estimate_expression_value(request->root, argument) : argument;
}

static double
estimate_probes(Node *probes)
{
	if (IsA(probes, ArrayExpr))
		return list_length(((ArrayExpr *) probes)->elements);
	if (!IsA(probes, Const) || !type_is_array(((Const *) probes)->consttype))
		return USUAL_PROBES;
	if (((Const *) probes)->constisnull)
		return 0;

	ArrayType *array = DatumGetArrayTypeP(((Const *) probes)->constvalue);

	return ARR_NDIM(array) > 0 ? ARR_DIMS(array)[0] : 0;
}

static Datum
support_planner(Node *node, bool batch)
{
	lock_galleries(node);
	if (!IsA(node, SupportRequestRows) || !IsA(((SupportRequestRows *) node)->node, FuncExpr))
		return PointerGetDatum(NULL);

	SupportRequestRows *request = (SupportRequestRows *) node;
	Const *k = (Const *) estimated_argument(request, ARG_K);

	request->rows = !IsA(k, Const)   ? USUAL_K
	                : k->constisnull ? USUAL_MATCHES
	                                 : (double) DatumGetInt64(k->constvalue);
	if (batch)
		request->rows *= estimate_probes(estimated_argument(request, ARG_PROBE));
	request->rows = Max(request->rows, 1);
	return PointerGetDatum(request);
}

SQL_FUNCTION(face_topk_support)
{
	return support_planner((Node *) PG_GETARG_POINTER(0), false);
}

SQL_FUNCTION(face_topk_batch_support)
{
	return support_planner((Node *) PG_GETARG_POINTER(0), true);
}
