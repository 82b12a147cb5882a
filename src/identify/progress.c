/* Uses the counters behind pg_stat_progress_*, under a command number that the server has not. */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "compat.h"
#include "identify/progress.h"
#include "identify/result.h"
#include "privacy.h"

#define FACEVEC_COMMAND ((ProgressCommandType) 0x66616365)
#define WHOLE_SHARE 1e9

enum
{
	COUNTER_TASK,
	COUNTER_PHASE,
	COUNTER_SHARE,
	COUNTER_MATCHES,
};

OuterProgress
progress_begin(Task task, Oid relation)
{
	OuterProgress outer = {MyBEEntry->st_progress_command, MyBEEntry->st_progress_command_target};

	memcpy(outer.counters, MyBEEntry->st_progress_param, sizeof outer.counters);
	pgstat_progress_start_command(FACEVEC_COMMAND, relation);
	pgstat_progress_update_param(COUNTER_TASK, task);
	return outer;
}

void
progress_end(const OuterProgress *outer)
{
	pgstat_progress_start_command(outer->command, outer->relation);
	for (int i = 0; i < PGSTAT_NUM_PROGRESS_PARAM; i++)
		pgstat_progress_update_param(i, outer->counters[i]);
}

void
progress_phase(Phase phase)
{
	pgstat_progress_update_param(COUNTER_PHASE, phase);
}

void
progress_compared(double share)
{
	pgstat_progress_update_param(COUNTER_SHARE, (int64) (Min(share, 1) * WHOLE_SHARE));
}

void
progress_matches(uint64 matches)
{
	pgstat_progress_update_param(COUNTER_MATCHES, (int64) matches);
}

SQL_FUNCTION(facevec_list_progress)
{
	static const char *const tasks[] = {[TASK_PAIRS] = "face_pairs",
	                                    [TASK_CLUSTER] = "face_cluster",
	                                    [TASK_CMC] = "face_cmc",
	                                    [TASK_EVALUATE] = "face_evaluate",
	                                    [TASK_THRESHOLD] = "face_threshold"};
	static const char *const phases[] = {[PHASE_READING] = "reading",
	                                     [PHASE_COMPARING] = "comparing",
	                                     [PHASE_RETURNING] = "returning"};

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 1; i <= pgstat_fetch_stat_numbackends(); i++)
	{
		const PgBackendStatus *backend = &pgstat_get_local_beentry_by_index(i)->backendStatus;
		const int64 *counters = backend->st_progress_param;

		/* The rule of pg_stat_activity. */
		if (backend->st_progress_command != FACEVEC_COMMAND ||
		    !(has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS) ||
		      has_privs_of_role(GetUserId(), backend->st_userid)))
			continue;
		RETURN_ROW(
			fcinfo, {Int32GetDatum(backend->st_procpid)},
			{ObjectIdGetDatum(backend->st_databaseid)},
			{ObjectIdGetDatum(backend->st_progress_command_target)},
			{CStringGetTextDatum(tasks[(uint64) counters[COUNTER_TASK] % lengthof(tasks)])},
			{CStringGetTextDatum(phases[(uint64) counters[COUNTER_PHASE] % lengthof(phases)])},
			{Float8GetDatum((double) counters[COUNTER_SHARE] / WHOLE_SHARE)},
			{Int64GetDatum(counters[COUNTER_MATCHES])});
	}
	return (Datum) 0;
}
