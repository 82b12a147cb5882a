/* Arguments that the SQL functions share. */
#ifndef FACEVEC_TARGET_ARGUMENTS_H
#define FACEVEC_TARGET_ARGUMENTS_H

#include "fmgr.h"
#include "utils/jsonb.h"

/* Locks it. InvalidOid if there is none of that name. */
extern Oid relation_by_name(const char *name);

/* The relation named by argument `n`: a name, regclass, or any value of the relation's row type. */
extern Oid relation_argument(FunctionCallInfo fcinfo, int n);

/* NULL for SQL's NULL. */
extern char *text_argument(FunctionCallInfo fcinfo, int n);
extern Jsonb *jsonb_argument(FunctionCallInfo fcinfo, int n);

/* A float8 threshold: INFINITY for NULL, an error for NaN. */
extern double threshold_argument(FunctionCallInfo fcinfo, int n);

/* Whether a `metric` argument, which may be NULL, asks for a column of hashes. */
extern bool is_hash_metric(const char *metric);

#endif
