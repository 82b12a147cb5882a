#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/plancache.h"

#include "heap/spec.h"
#include "plan/kept_plans.h"

static fmgr_hook_type next_function_hook;
static List *roles_with_own_plans;

void
reserve_plan_for_own_use(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	roles_with_own_plans = list_append_unique_oid(roles_with_own_plans, GetUserId());
	MemoryContextSwitchTo(caller);
}

/* The server calls it for every SECURITY DEFINER function, after it has changed the role. */
static void
drop_own_plans(FmgrHookEventType event, FmgrInfo *function, Datum *state)
{
	if (event == FHET_START && list_member_oid(roles_with_own_plans, GetUserId()) &&
	    runs_for_another_role())
	{
		ResetPlanCache();
		list_free(roles_with_own_plans);
		roles_with_own_plans = NIL;
	}
	if (next_function_hook)
		next_function_hook(event, function, state);
}

void
install_definer_hook(void)
{
	next_function_hook = fmgr_hook;
	fmgr_hook = drop_own_plans;
}
