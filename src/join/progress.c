/* Uses the counters behind pg_stat_progress_*, under a command number that the server has not. */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "compat.h"
#include "join/progress.h"
#include "join/result.h"
#include "privacy.h"

/* "face" in ASCII. */
#define FACEVEC_COMMAND ((ProgressCommandType) 0x66616365)
/* Counters are integers. */
#define WHOLE_SHARE 1e9

enum
{
	COUNTER_ACTIVITY,
	COUNTER_ROLE, /* whose privileges the call has */
	COUNTER_PHASE,
	COUNTER_SHARE,
	COUNTER_MATCHES,
};

enum
{
	PHASE_READING,
	PHASE_COMPARING,
	PHASE_RETURNING,
};

OuterProgress
progress_begin(Activity activity, Oid relation)
{
	OuterProgress outer = {MyBEEntry->st_progress_command, MyBEEntry->st_progress_command_target};

	memcpy(outer.counters, MyBEEntry->st_progress_param, sizeof outer.counters);
	pgstat_progress_start_command(FACEVEC_COMMAND, relation);
	pgstat_progress_update_param(COUNTER_ACTIVITY, activity);
	pgstat_progress_update_param(COUNTER_ROLE, GetUserId());
	return outer;
}

void
progress_end(const OuterProgress *outer)
{
	pgstat_progress_start_command(outer->command, outer->relation);
	for (int i = 0; i < PGSTAT_NUM_PROGRESS_PARAM; i++)
		pgstat_progress_update_param(i, outer->counters[i]);
}

static void
set_counter(int counter, int64 value)
{
	if (MyBEEntry->st_progress_command == FACEVEC_COMMAND)
		pgstat_progress_update_param(counter, value);
}

void
progress_compared(double share)
{
	set_counter(COUNTER_PHASE, PHASE_COMPARING);
	set_counter(COUNTER_SHARE, (int64) (Min(share, 1) * WHOLE_SHARE));
}

void
progress_returning(void)
{
	set_counter(COUNTER_SHARE, (int64) WHOLE_SHARE);
	set_counter(COUNTER_PHASE, PHASE_RETURNING);
}

void
progress_matches(uint64 matches)
{
	set_counter(COUNTER_MATCHES, (int64) matches);
}

SQL_FUNCTION(facevec_list_progress)
{
	static const char *const functions[] = {[ACTIVITY_PAIRS] = "face_pairs",
	                                        [ACTIVITY_CLUSTER] = "face_cluster",
	                                        [ACTIVITY_CMC] = "face_cmc",
	                                        [ACTIVITY_EVALUATE] = "face_evaluate",
	                                        [ACTIVITY_THRESHOLD] = "face_threshold"};
	static const char *const phases[] = {[PHASE_READING] = "reading",
	                                     [PHASE_COMPARING] = "comparing",
	                                     [PHASE_RETURNING] = "returning"};

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 1; i <= pgstat_fetch_stat_numbackends(); i++)
	{
		const PgBackendStatus *backend = &pgstat_get_local_beentry_by_index(i)->backendStatus;
		const int64 *counters = backend->st_progress_param;

		if (backend->st_progress_command != FACEVEC_COMMAND)
			continue;

		/* A SECURITY DEFINER call counts faces that the role of its session may not see. */
		bool sees_faces = has_privs_of_role(GetUserId(), (Oid) counters[COUNTER_ROLE]);

		if (!has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS) &&
		    !(sees_faces && has_privs_of_role(GetUserId(), backend->st_userid)))
			continue;
		RETURN_ROW(
			fcinfo, {Int32GetDatum(backend->st_procpid)},
			{ObjectIdGetDatum(backend->st_databaseid)},
			{ObjectIdGetDatum(backend->st_progress_command_target)},
			{CStringGetTextDatum(
				functions[(uint64) counters[COUNTER_ACTIVITY] % lengthof(functions)])},
			{CStringGetTextDatum(phases[(uint64) counters[COUNTER_PHASE] % lengthof(phases)])},
			{Float8GetDatum((double) counters[COUNTER_SHARE] / WHOLE_SHARE)},
			{Int64GetDatum(counters[COUNTER_MATCHES]), !sees_faces});
	}
	return (Datum) 0;
}
