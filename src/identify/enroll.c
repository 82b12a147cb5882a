/*
 * face_enroll: inserts a row unless its face is already in the table.
 *
 * Enrolments take turns under a lock that the one who inserts keeps until its transaction ends. The
 * server releases locks after a commit has become visible, so a snapshot taken under the lock sees
 * every earlier enrolment: of two with one face, the second finds the first. A transaction with a
 * fixed snapshot may not return what that snapshot cannot see, and must not insert either, so it
 * gets a serialization error. That holds whatever the other transaction's isolation level;
 * predicate locks alone would need both to be SERIALIZABLE.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "heap/rows.h"
#include "identify/enroll_json.h"
#include "identify/enroll_lock.h"
#include "identify/gallery.h"
#include "join/result.h"
#include "privacy.h"
#include "search/ranking.h"
#include "target/probes.h"

/* face_enroll_json has the fields after the row. Then come max_distance, metric, col and filter. */
enum
{
	ARG_ROW,
	ARG_FIELDS,
};

typedef struct Enrolment
{
	Gallery gallery; /* never prepared: each search opens its own */
	double max_distance;
	Snapshot own;    /* the transaction's, if it has a fixed one */
	Snapshot latest; /* taken under the lock, before the insert */

	/* The result: the rows that were stored, or else the match. */
	List *stored;
	NullableDatum distance;
	NullableDatum match;
} Enrolment;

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

/* Sets the result to the row of this rank within the threshold, if the snapshot sees so many. */
static bool
match_under(Enrolment *enrolment, Datum embedding, Snapshot snapshot, int rank)
{
	const Gallery *gallery = &enrolment->gallery;
	const ScanSpec *table = &gallery->target->spec;
	Target *target = target_open(RelationGetRelid(table->relation), spec_column_name(table), false);
	Oid type = getBaseType(spec_attribute(table, table->attnum)->atttypid);

	target->spec.whole_row = true;
	target->has_one_probe = true;
	target_output_key(target);
	target_filter(target, gallery->filter);
	target_prepare(target, snapshot);

	Probes probe = read_probes(&target->spec, gallery->metric, embedding, type, false);
	Search *search = search_begin(&target->spec, gallery->metric);

	search_start(search, probe.values, 1, rank, enrolment->max_distance);
	(void) search_next_probe(search);

	Ranking *ranking = ranking_begin(search, &target->spec, target->key_count, NO_LABEL);
	const Match *match = ranking_next(ranking);

	while (match && --rank > 0)
		match = ranking_next(ranking);
	if (match)
	{
		Datum row = row_whole(&target->spec, match->heap, match->root, match->outputs);

		enrolment->distance = (NullableDatum){Float8GetDatum(match->distance)};
		enrolment->match = (NullableDatum){PointerGetDatum(PG_DETOAST_DATUM_COPY(row))};
	}
	ranking_end(ranking);
	search_end(search);
	target_close(target);
	return match != NULL;
}

static bool
find_match(Enrolment *enrolment, Datum embedding)
{
	if (!enrolment->own)
		return match_under(enrolment, embedding, enrolment->latest, 1);
	if (match_under(enrolment, embedding, enrolment->own, 1))
		return true;
	if (match_under(enrolment, embedding, enrolment->latest, 1))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
		        errmsg("could not serialize access due to concurrent enrolment"),
		        errdetail("Another transaction has stored a matching face."),
		        errhint("The transaction might succeed if retried."));
	return false;
}

static Datum
stored_face(const Enrolment *enrolment, const ListCell *row)
{
	const ScanSpec *table = &enrolment->gallery.target->spec;
	NullableDatum face = row_field(PointerGetDatum(lfirst(row)), table->attnum);

	if (face.isnull)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		        errmsg("cannot enrol a row whose column \"%s\" is null", spec_column_name(table)));
	return face.value;
}

/* No earlier row matches them, so a second match for one of these rows is another of them. */
static void
refuse_copies(Enrolment *enrolment, const List *rows)
{
	ListCell *cell;

	CommandCounterIncrement();

	Snapshot now = hold_snapshot(GetTransactionSnapshot());

	foreach(cell, rows)
		if (match_under(enrolment, stored_face(enrolment, cell), now, 2))
			ereport(ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
			        errmsg("a trigger or rule stored the enrolled face more than once"),
			        errhint("Store the copy outside the table and its children, or pass a filter "
			                "that leaves it out."));
	UnregisterSnapshot(now);
}

/* Returns whether what the insert did is to be kept. */
static bool
insert_unless_matched(Enrolment *enrolment, const NewRow *new_row, NullableDatum given)
{
	List *rows = insert_and_trace(new_row);
	ListCell *cell;

	foreach(cell, rows)
		if (find_match(enrolment, stored_face(enrolment, cell)))
			return false;
	if (list_length(rows) > 1)
		refuse_copies(enrolment, rows);
	enrolment->stored = rows;
	return rows != NIL || given.isnull || !find_match(enrolment, given.value);
}

/* For a face that a default, a generated column, a trigger or a rule may make or change. */
static void
insert_tentatively(Enrolment *enrolment, const NewRow *new_row, NullableDatum given)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;
	volatile bool keep = false;

	/* Its scan would show the new row under any snapshot, and the row would match itself. */
	if (new_row->table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE &&
	    has_foreign_table(RelationGetRelid(new_row->table)))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot enrol into \"%s\" a face that a default, a trigger or a rule may change",
		           RelationGetRelationName(new_row->table)),
			errdetail("It has a foreign partition."));
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		keep = insert_unless_matched(enrolment, new_row, given);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	if (keep)
		ReleaseCurrentSubTransaction();
	else
		RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	/* Without triggers a match comes before any constraint, as a retry with the same key needs. */
	if (error &&
	    (ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
	     given.isnull || !find_match(enrolment, given.value)))
		ReThrowError(error);
}

static void
enroll_under_lock(Enrolment *enrolment, const NewRow *new_row)
{
	NullableDatum given = row_field(new_row->row, enrolment->gallery.target->spec.attnum);

	/* Whoever held the lock may have given the table its first child. */
	AcceptInvalidationMessages();
	CommandCounterIncrement();
	if (IsolationUsesXactSnapshot())
		enrolment->own = hold_snapshot(GetTransactionSnapshot());
	enrolment->latest = hold_snapshot(GetLatestSnapshot());
	/* Subtransactions are costly in bulk, so the usual enrolment has none. */
	if (given.isnull || insert_may_differ(new_row->table))
		insert_tentatively(enrolment, new_row, given);
	else if (!find_match(enrolment, given.value))
		enrolment->stored = insert_plainly(new_row);
	UnregisterSnapshot(enrolment->latest);
	UnregisterSnapshot(enrolment->own);
}

static Datum
enroll(FunctionCallInfo fcinfo, bool takes_json)
{
	int max_distance = ARG_FIELDS + takes_json;
	Jsonb *fields = takes_json ? jsonb_argument(fcinfo, ARG_FIELDS) : NULL;

	if (!OidIsValid(get_typ_typrelid(get_fn_expr_argtype(fcinfo->flinfo, ARG_ROW))) ||
	    (PG_ARGISNULL(ARG_ROW) && !fields))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("face_enroll needs a row of a table"),
		        errhint("Cast it to the table's type: ROW(NULL, 'Ada', $1)::faces."));

	Enrolment enrolment = {.gallery = gallery_open(fcinfo, max_distance + 1, true),
	                       .max_distance = max_distance_argument(fcinfo, max_distance),
	                       .distance = NO_VALUE,
	                       .match = NO_VALUE};
	const ScanSpec *spec = &enrolment.gallery.target->spec;
	Jsonb *filter = enrolment.gallery.filter;
	ListCell *cell;

	check_may_insert(spec->relation);

	NewRow new_row =
		fields ? row_from_json(spec->relation, fcinfo->args[ARG_ROW], fields, spec->attnum)
			   : (NewRow){spec->relation, PointerGetDatum(PG_GETARG_HEAPTUPLEHEADER(ARG_ROW))};

	/* INSERT would take this later, and might then wait for it while others wait for us. */
	LockRelationOid(RelationGetRelid(spec->relation), RowExclusiveLock);

	EnrolmentLock *lock =
		enrolment_lock(spec->relation, filter ? filter_parse(spec, filter) : NULL);

	enroll_under_lock(&enrolment, &new_row);
	foreach(cell, enrolment.stored)
		enrolment_lock_keep(lock, PointerGetDatum(lfirst(cell)));
	if (!enrolment.stored)
		enrolment_unlock(lock);
	target_close(enrolment.gallery.target);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	RETURN_ROW(fcinfo, {BoolGetDatum(enrolment.stored != NIL)}, enrolment.distance,
	           enrolment.stored ? (NullableDatum){PointerGetDatum(linitial(enrolment.stored))}
	                            : enrolment.match);
	return (Datum) 0;
}

SQL_FUNCTION(face_enroll)
{
	return enroll(fcinfo, false);
}

SQL_FUNCTION(face_enroll_json)
{
	return enroll(fcinfo, true);
}
