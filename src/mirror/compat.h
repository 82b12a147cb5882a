/* The differences between servers 15 to 18 that only the mirror meets. */
#ifndef FACEVEC_MIRROR_COMPAT_H
#define FACEVEC_MIRROR_COMPAT_H

#include "access/heapam_xlog.h"
#include "access/xlogreader.h"
#include "pgstat.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/sinvaladt.h"

/* In this folder "compat.h" means this file. */
#include "../compat.h"

#if PG_VERSION_NUM >= 160000
#define STORAGE_OF(holder, old_field, field)                                                       \
	((StorageId){(holder)->field.spcOid, (holder)->field.dbOid, (holder)->field.relNumber})
#define last_vacuum_of(counts) Max((counts)->last_vacuum_time, (counts)->last_autovacuum_time)
#else
#define STORAGE_OF(holder, field, new_field)                                                       \
	((StorageId){(holder)->field.spcNode, (holder)->field.dbNode, (holder)->field.relNode})
#define last_vacuum_of(counts) Max((counts)->vacuum_timestamp, (counts)->autovac_vacuum_timestamp)
#endif

#define storage_of_relation(relation) STORAGE_OF(relation, rd_node, rd_locator)
#define storage_in_record(part) STORAGE_OF(part, rnode, rlocator)

#if PG_VERSION_NUM < 170000
#define TransamVariables ShmemVariableCache
#endif

/* Whether a record of RM_HEAP2_ID removes row versions. */
static inline bool
record_prunes(XLogReaderState *record)
{
	uint8 kind = XLogRecGetInfo(record) & XLOG_HEAP_OPMASK;

#if PG_VERSION_NUM >= 170000
	return (kind == XLOG_HEAP2_PRUNE_ON_ACCESS || kind == XLOG_HEAP2_PRUNE_VACUUM_SCAN) &&
	       ((const xl_heap_prune *) XLogRecGetData(record))->flags &
	           (XLHP_HAS_REDIRECTIONS | XLHP_HAS_DEAD_ITEMS | XLHP_HAS_NOW_UNUSED_ITEMS);
#else
	return kind == XLOG_HEAP2_PRUNE;
#endif
}

/* InvalidTransactionId if the transaction has none, or has ended. */
static inline TransactionId
xid_of_running(VirtualTransactionId running)
{
#if PG_VERSION_NUM >= 170000
	volatile PGPROC *process = ProcNumberGetProc(running.procNumber);
	bool same = process && process->vxid.lxid == running.localTransactionId;
#else
	volatile PGPROC *process = BackendIdGetProc(running.backendId);
	bool same = process && process->lxid == running.localTransactionId;
#endif
	return same ? process->xid : InvalidTransactionId;
}

#endif
