/*
 * face_enroll: inserts a row unless its face is already in the table.
 *
 * Enrolments into one table take turns under a lock that the one who inserts keeps until its
 * transaction ends. The server releases locks after a commit has become visible, so a snapshot
 * taken under the lock sees every earlier enrolment: of two with one face, the second finds the
 * first. A transaction with a fixed snapshot may not return what that snapshot cannot see, and
 * must not insert either, so it gets a serialization error. That holds whatever the other
 * transaction's isolation level; predicate locks alone would need both to be SERIALIZABLE.
 *
 * The lock is on the root of the partition or inheritance tree, so that it does not matter which
 * member is named. It conflicts with no lock that SQL takes, and so blocks only enrolments.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "join/result.h"
#include "privacy.h"
#include "target/arguments.h"
#include "search/ranking.h"
#include "target/probes.h"
#include "target/target.h"
#include "heap/rows.h"
#include "type/facevec.h"

enum
{
	ARG_FACE,
	ARG_MAX_DISTANCE,
	ARG_METRIC,
	ARG_COL,
	ARG_FILTER,
};

typedef struct Enrolment
{
	Target *table; /* never prepared: each search opens its own */
	const char *column;
	Jsonb *filter;
	Metric metric;
	double max_distance;
	Snapshot own;    /* the transaction's, if it has a fixed one */
	Snapshot latest; /* taken under the lock, before the insert */

	/* The result. */
	bool enrolled;
	NullableDatum distance;
	NullableDatum face;
} Enrolment;

/* Lowest OID first, so that two enrolments cannot deadlock over a table with two parents. */
static List *
tree_roots(Oid relid)
{
	Relation catalog = table_open(InheritsRelationId, AccessShareLock);
	List *members = list_make1_oid(relid), *roots = NIL;

	for (int i = 0; i < list_length(members); i++)
	{
		Oid member = list_nth_oid(members, i);
		bool has_parent = false;
		ScanKeyData key;
		HeapTuple tuple;

		ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
		            ObjectIdGetDatum(member));

		SysScanDesc scan =
			systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);

		for (; (tuple = systable_getnext(scan)); has_parent = true)
			members =
				list_append_unique_oid(members, ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent);
		systable_endscan(scan);
		if (!has_parent)
			roots = lappend_oid(roots, member);
	}
	table_close(catalog, AccessShareLock);
	list_sort(roots, list_oid_cmp);
	return roots;
}

/* Before the lock, so that a role that cannot enrol cannot keep others waiting. */
static void
check_may_insert(Relation table)
{
	Oid relid = RelationGetRelid(table);
	char kind = table->rd_rel->relkind;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
		        errmsg("cannot enrol into relation \"%s\"", RelationGetRelationName(table)),
		        errdetail_relkind_not_supported(kind), errhint("Enrol into the table itself."));
	PreventCommandIfReadOnly("face_enroll()");
	if (pg_class_aclcheck(relid, GetUserId(), ACL_INSERT) != ACLCHECK_OK &&
	    pg_attribute_aclcheck_all(relid, GetUserId(), ACL_INSERT, ACLMASK_ANY) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		        errmsg("permission denied for table %s", RelationGetRelationName(table)));
}

/* A copy, because the original moves on with each command and would see our own insert. */
static Snapshot
hold_snapshot(Snapshot snapshot)
{
	PushCopiedSnapshot(snapshot);
	snapshot = RegisterSnapshot(GetActiveSnapshot());
	PopActiveSnapshot();
	return snapshot;
}

static NullableDatum
row_field(Datum row, AttrNumber attnum)
{
	NullableDatum field;

	field.value = GetAttributeByNum(DatumGetHeapTupleHeader(row), attnum, &field.isnull);
	return field;
}

/* Sets the result to the nearest row within the threshold, if this snapshot sees one. */
static bool
match_under(Enrolment *enrolment, Datum embedding, Snapshot snapshot)
{
	Target *target =
		target_open(RelationGetRelid(enrolment->table->spec.relation), enrolment->column, false);
	Oid type = getBaseType(spec_attribute(&target->spec, target->spec.attnum)->atttypid);

	target->spec.whole_row = true;
	target_output_key(target);
	target_filter(target, enrolment->filter);
	target_prepare(target, snapshot);

	Probes probe = read_probes(&target->spec, enrolment->metric, embedding, type, false);
	Search *search = search_begin(&target->spec, enrolment->metric);

	search_start(search, probe.values, 1, 1, enrolment->max_distance);
	(void) search_next_probe(search);

	const Match *match =
		ranking_next(ranking_begin(search, &target->spec, target->key_count, NO_LABEL));

	if (match)
	{
		Datum row = row_whole(&target->spec, match->heap, match->root, match->outputs);

		enrolment->enrolled = false;
		enrolment->distance = (NullableDatum){Float8GetDatum(match->distance)};
		enrolment->face = (NullableDatum){PointerGetDatum(PG_DETOAST_DATUM_COPY(row))};
	}
	search_end(search);
	target_close(target);
	return match != NULL;
}

static bool
find_match(Enrolment *enrolment, Datum embedding)
{
	if (!enrolment->own)
		return match_under(enrolment, embedding, enrolment->latest);
	if (match_under(enrolment, embedding, enrolment->own))
		return true;
	if (match_under(enrolment, embedding, enrolment->latest))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		        errmsg("could not serialize access due to concurrent enrolment"),
		        errdetail("Another transaction has stored a matching face."),
		        errhint("The transaction might succeed if retried."));
	return false;
}

/* A row value cannot say DEFAULT, so NULL fields are left out. */
static char *
insert_statement(const Target *table, Datum row)
{
	Relation relation = table->spec.relation;
	StringInfoData names, values;

	initStringInfo(&names);
	initStringInfo(&values);
	for (AttrNumber n = 1; n <= RelationGetNumberOfAttributes(relation); n++)
	{
		Form_pg_attribute column = spec_attribute(&table->spec, n);

		if (column->attisdropped || row_field(row, n).isnull)
			continue;

		const char *name = quote_identifier(NameStr(column->attname));

		appendStringInfo(&names, "%s%s", names.len ? ", " : "", name);
		appendStringInfo(&values, "%s($1).%s", values.len ? ", " : "", name);
	}
	return psprintf("INSERT INTO %s AS t %s RETURNING CAST(t.* AS %s)",
	                quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
	                                           RelationGetRelationName(relation)),
	                names.len ? psprintf("(%s) VALUES (%s)", names.data, values.data)
	                          : "DEFAULT VALUES",
	                format_type_be_qualified(relation->rd_rel->reltype));
}

/* A trigger may skip the insert, and then there is no row. */
static void
insert_row(Enrolment *enrolment, Datum row)
{
	Oid type = enrolment->table->spec.relation->rd_rel->reltype;

	SPI_connect();

	int status = SPI_execute_with_args(insert_statement(enrolment->table, row), 1, &type, &row,
	                                   NULL, false, 0);

	if (status != SPI_OK_INSERT_RETURNING)
		elog(ERROR, "enrolment failed: %s", SPI_result_code_string(status));
	if (SPI_processed > 0)
	{
		bool null;
		Datum stored = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &null);

		enrolment->enrolled = true;
		enrolment->face = (NullableDatum){SPI_datumTransfer(stored, false, -1)};
	}
	SPI_finish();
}

/* Whether the inserted row has another embedding than the given one, and that one matches. */
static bool
stored_face_matches(Enrolment *enrolment, NullableDatum given)
{
	if (!enrolment->enrolled)
		return false;

	Form_pg_attribute column =
		spec_attribute(&enrolment->table->spec, enrolment->table->spec.attnum);
	NullableDatum stored = row_field(enrolment->face.value, column->attnum);

	if (stored.isnull)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		        errmsg("cannot enrol a row whose column \"%s\" is null", NameStr(column->attname)));
	return (given.isnull ||
	        !datum_image_eq(given.value, stored.value, column->attbyval, column->attlen)) &&
	       find_match(enrolment, stored.value);
}

/* For an embedding that a default, a generated column or a trigger makes or changes. */
static void
insert_tentatively(Enrolment *enrolment, Datum row, NullableDatum given)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool keep = false;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		insert_row(enrolment, row);
		keep = !stored_face_matches(enrolment, given);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(context);
		CurrentResourceOwner = owner;
		ReThrowError(error);
	}
	PG_END_TRY();
	if (keep)
		ReleaseCurrentSubTransaction();
	else
		RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
}

static void
enroll(Enrolment *enrolment, Datum row)
{
	const TriggerDesc *triggers = enrolment->table->spec.relation->trigdesc;
	NullableDatum given = row_field(row, enrolment->table->spec.attnum);

	/* Subtransactions are costly in bulk, so the usual enrolment has none. */
	if (given.isnull || (triggers && triggers->trig_insert_before_row))
		insert_tentatively(enrolment, row, given);
	else if (!find_match(enrolment, given.value))
	{
		insert_row(enrolment, row);
		if (stored_face_matches(enrolment, given))
			ereport(ERROR, errcode(ERRCODE_EXCLUSION_VIOLATION),
			        errmsg("a partition's trigger changed the face into one that is enrolled"),
			        errhint("Define the trigger on the table that the row is enrolled into."));
	}
}

SQL_FUNCTION(face_enroll)
{
	Oid relid = get_typ_typrelid(get_fn_expr_argtype(fcinfo->flinfo, ARG_FACE));
	const char *metric = text_argument(fcinfo, ARG_METRIC);
	ListCell *root;

	if (!OidIsValid(relid) || PG_ARGISNULL(ARG_FACE))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("face_enroll needs a row of a table"),
		        errhint("Cast it to the table's type: ROW(NULL, 'Ada', $1)::faces."));
	if (PG_ARGISNULL(ARG_MAX_DISTANCE))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		        errmsg("max_distance must not be null"));

	Target *table = target_open(relid, text_argument(fcinfo, ARG_COL), is_hash_metric(metric));
	Enrolment enrolment = {
		.table = table,
		.column = NameStr(spec_attribute(&table->spec, table->spec.attnum)->attname),
		.filter = jsonb_argument(fcinfo, ARG_FILTER),
		.metric = target_metric(table, metric, true),
		.max_distance = threshold_argument(fcinfo, ARG_MAX_DISTANCE),
		.distance = NO_VALUE,
		.face = NO_VALUE,
	};

	check_may_insert(table->spec.relation);
	/* INSERT would take this later, and might then wait for it while others wait for us. */
	LockRelationOid(relid, RowExclusiveLock);

	List *roots = tree_roots(relid);

	foreach(root, roots)
		LockDatabaseObject(RelationRelationId, lfirst_oid(root), 0, ExclusiveLock);
	CommandCounterIncrement();
	if (IsolationUsesXactSnapshot())
		enrolment.own = hold_snapshot(GetTransactionSnapshot());
	enrolment.latest = hold_snapshot(GetLatestSnapshot());

	enroll(&enrolment, PointerGetDatum(PG_GETARG_HEAPTUPLEHEADER(ARG_FACE)));

	UnregisterSnapshot(enrolment.latest);
	UnregisterSnapshot(enrolment.own);
	if (!enrolment.distance.isnull)
		foreach(root, roots)
			UnlockDatabaseObject(RelationRelationId, lfirst_oid(root), 0, ExclusiveLock);
	target_close(table);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	RETURN_ROW(fcinfo, {BoolGetDatum(enrolment.enrolled)}, enrolment.distance, enrolment.face);
	return (Datum) 0;
}
