/*
 * RETURNING shows a row before its AFTER triggers, and nothing of one that a trigger or a rule has
 * inserted instead. So unless the transaction's statistics show that this row was the only write,
 * the new rows are looked for in the heaps, by the subtransaction that made them.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "identify/enroll_insert.h"

/* What this transaction has done to the table, or to one of its children. */
typedef struct WriteCounts
{
	Oid relid;
	int64 inserts;
	int64 others;
} WriteCounts;

NullableDatum
row_field(Datum row, AttrNumber attnum)
{
	NullableDatum field;

	field.value = GetAttributeByNum(DatumGetHeapTupleHeader(row), attnum, &field.isnull);
	return field;
}

/* The server's own triggers check foreign keys and deferred uniqueness, and write nothing. */
static bool
has_insert_trigger(Relation table)
{
	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
		if (TRIGGER_FOR_INSERT(table->trigdesc->triggers[i].tgtype) &&
		    !table->trigdesc->triggers[i].tgisinternal)
			return true;
	return false;
}

/* Most partitions have no trigger, and are neither opened nor locked. */
static bool
partition_may_differ(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));

	if (!tuple)
		return false;

	bool has_triggers = ((Form_pg_class) GETSTRUCT(tuple))->relhastriggers;

	ReleaseSysCache(tuple);

	Relation partition = has_triggers ? try_table_open(relid, AccessShareLock) : NULL;
	bool may_differ = partition && has_insert_trigger(partition);

	if (partition)
		table_close(partition, AccessShareLock);
	return may_differ;
}

bool
insert_may_differ(Relation table)
{
	ListCell *cell;

	if (table->rd_rules || has_insert_trigger(table))
		return true;
	if (table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		foreach(cell, find_all_inheritors(RelationGetRelid(table), NoLock, NULL))
			if (partition_may_differ(lfirst_oid(cell)))
				return true;
	return false;
}

static char *
table_name(Relation table)
{
	return quote_qualified_identifier(get_namespace_name(RelationGetNamespace(table)),
	                                  RelationGetRelationName(table));
}

static char *
whole_row(Relation table)
{
	return psprintf("CAST(t.* AS %s)", format_type_be_qualified(table->rd_rel->reltype));
}

/* Returns the first column of the first row, if there is one. */
static List *
run_for_row(Relation table, const char *statement, int count, Oid *types, Datum *parameters)
{
	Pointer row = NULL;
	bool null;

	SPI_connect();

	int status = SPI_execute_with_args(statement, count, types, parameters, NULL, false, 0);

	if (status < 0)
		elog(ERROR, "enrolment failed: %s", SPI_result_code_string(status));
	if (SPI_tuptable && SPI_tuptable->numvals > 0 &&
	    (status == SPI_OK_INSERT_RETURNING || status == SPI_OK_SELECT))
	{
		/* The statement names the table, and a schema can be renamed under any lock. */
		if (SPI_gettypeid(SPI_tuptable->tupdesc, 1) != table->rd_rel->reltype)
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			        errmsg("relation \"%s\" was renamed during the enrolment",
			               RelationGetRelationName(table)));
		row = DatumGetPointer(SPI_datumTransfer(
			SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &null), false, -1));
	}
	SPI_finish();
	return row ? list_make1(row) : NIL;
}

/* A rule may forbid RETURNING, or return what it likes. */
List *
insert_plainly(const NewRow *new_row)
{
	Relation table = new_row->table;
	Datum row = new_row->row;
	StringInfoData names, values;

	initStringInfo(&names);
	initStringInfo(&values);
	for (int n = 1; n <= RelationGetNumberOfAttributes(table); n++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), n - 1);

		if (column->attisdropped ||
		    (row_field(row, column->attnum).isnull && !bms_is_member(n, new_row->nulls)))
			continue;

		const char *name = quote_identifier(NameStr(column->attname));

		appendStringInfo(&names, "%s%s", names.len ? ", " : "", name);
		appendStringInfo(&values, "%s($1).%s", values.len ? ", " : "", name);
	}
	return run_for_row(table,
	                   psprintf("INSERT INTO %s AS t %s %s", table_name(table),
	                            names.len ? psprintf("(%s) VALUES (%s)", names.data, values.data)
	                                      : "DEFAULT VALUES",
	                            table->rd_rules ? "" : psprintf("RETURNING %s", whole_row(table))),
	                   1, &table->rd_rel->reltype, &row);
}

static WriteCounts
count_writes(Oid relid)
{
	Datum table = ObjectIdGetDatum(relid);

	return (WriteCounts){
		relid, DatumGetInt64(DirectFunctionCall1(pg_stat_get_xact_tuples_inserted, table)),
		DatumGetInt64(DirectFunctionCall1(pg_stat_get_xact_tuples_updated, table)) +
			DatumGetInt64(DirectFunctionCall1(pg_stat_get_xact_tuples_deleted, table))};
}

static List *
add_page_inserts(List *inserts, Relation heap, BlockNumber block)
{
	TransactionId first = GetCurrentTransactionId();
	Buffer buffer = ReadBuffer(heap, block);
	Page page = BufferGetPage(buffer);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);

	OffsetNumber last = PageGetMaxOffsetNumber(page);

	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		ItemId item = PageGetItemId(page, offset);
		HeapTupleHeader tuple =
			ItemIdIsNormal(item) ? (HeapTupleHeader) PageGetItem(page, item) : NULL;

		if (!tuple || tuple->t_infomask & HEAP_UPDATED ||
		    TransactionIdPrecedes(HeapTupleHeaderGetXmin(tuple), first) ||
		    !TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple)))
			continue;
		inserts = lappend(inserts, palloc(sizeof(ItemPointerData)));
		ItemPointerSet((ItemPointer) llast(inserts), block, offset);
	}
	UnlockReleaseBuffer(buffer);
	return inserts;
}

/* The places of this subtransaction's inserts. It starts at the end, where new rows mostly are. */
static List *
find_inserts(Relation heap, int64 most)
{
	Buffer map = InvalidBuffer;
	List *inserts = NIL;

	for (BlockNumber block = RelationGetNumberOfBlocks(heap);
	     block-- > 0 && list_length(inserts) < most;)
	{
		CHECK_FOR_INTERRUPTS();
		if (!VM_ALL_VISIBLE(heap, block, &map))
			inserts = add_page_inserts(inserts, heap, block);
	}
	if (BufferIsValid(map))
		ReleaseBuffer(map);
	return inserts;
}

/* A query reads the rows, so that privileges and policies apply. Counts the hidden ones. */
static List *
read_inserts(Relation table, Relation heap, int64 most, int *hidden)
{
	const char *query = psprintf("SELECT %s FROM %s t WHERE t.tableoid OPERATOR(pg_catalog.=) $1 "
	                             "AND t.ctid OPERATOR(pg_catalog.=) $2",
	                             whole_row(table), table_name(table));
	TableScanDesc scan = table_beginscan_tid(heap, SnapshotSelf);
	List *rows = NIL;
	ListCell *cell;

	foreach(cell, find_inserts(heap, most))
	{
		ItemPointer place = lfirst(cell);

		table_tuple_get_latest_tid(scan, place);

		HeapTupleData tuple = {.t_self = *place};
		Buffer buffer;

		if (!heap_fetch(heap, SnapshotSelf, &tuple, &buffer, false))
			continue;
		ReleaseBuffer(buffer);

		List *row = run_for_row(
			table, query, 2, (Oid[]){OIDOID, TIDOID},
			(Datum[]){ObjectIdGetDatum(RelationGetRelid(heap)), PointerGetDatum(place)});

		*hidden += row == NIL;
		rows = list_concat(rows, row);
	}
	table_endscan(scan);
	return rows;
}

List *
insert_and_trace(const NewRow *new_row)
{
	Relation table = new_row->table;
	List *members = find_all_inheritors(RelationGetRelid(table), AccessShareLock, NULL);
	WriteCounts *before = palloc(list_length(members) * sizeof *before);
	int64 writes = 0;
	int hidden = 0;
	ListCell *cell;

	Assert(IsSubTransaction());
	foreach(cell, members)
		before[foreach_current_index(cell)] = count_writes(lfirst_oid(cell));

	List *returned = insert_plainly(new_row), *stored = NIL;

	for (int i = 0; i < list_length(members); i++)
	{
		WriteCounts now = count_writes(before[i].relid);

		writes += now.inserts - before[i].inserts + now.others - before[i].others;
	}
	if (returned && !table->rd_rules && pgstat_track_counts && writes <= 1)
		return returned;

	/* A trigger may have made the child that it inserted into. */
	CommandCounterIncrement();
	foreach(cell, find_all_inheritors(RelationGetRelid(table), AccessShareLock, NULL))
	{
		Relation heap = table_open(lfirst_oid(cell), NoLock);
		int64 inserts = count_writes(lfirst_oid(cell)).inserts;

		for (int i = 0; inserts > 0 && i < list_length(members); i++)
			inserts -= before[i].relid == lfirst_oid(cell) ? before[i].inserts : 0;
		if (!pgstat_track_counts)
			inserts = PG_INT64_MAX;
		if (inserts > 0 && heap->rd_tableam == GetHeapamTableAmRoutine() &&
		    !RELATION_IS_OTHER_TEMP(heap))
			stored = list_concat(stored, read_inserts(table, heap, inserts, &hidden));
		else if (inserts > 0 && heap->rd_tableam && !RELATION_IS_OTHER_TEMP(heap))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			        errmsg("cannot tell what triggers or rules stored in \"%s\"",
			               RelationGetRelationName(heap)),
			        errdetail("The table's access method is not heap."));
		table_close(heap, NoLock);
	}
	if (!stored && hidden > 0)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
		        errmsg("new row violates row-level security policy for table \"%s\"",
		               RelationGetRelationName(table)));
	return stored;
}
