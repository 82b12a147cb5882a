#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"

#include "link/wait.h"

uint32
wait_event_for(WaitReason reason)
{
#if PG_VERSION_NUM >= 170000
	static const char *const names[WAIT_REASON_COUNT] = {
		[WAIT_FOR_ENGINE] = "FacevecEngine",   [WAIT_FOR_LOAD] = "FacevecLoad",
		[WAIT_FOR_IMAGING] = "FacevecImaging", [WAIT_FOR_START] = "FacevecStart",
		[WAIT_FOR_STOP] = "FacevecStop",       [WAIT_IN_WORKER] = "FacevecWorkerMain",
	};
	static uint32 events[WAIT_REASON_COUNT];

	if (events[reason] == 0)
		events[reason] = WaitEventExtensionNew(names[reason]);
	return events[reason];
#else
	return PG_WAIT_EXTENSION;
#endif
}

void
pause_for(WaitReason reason, long milliseconds)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
	                 wait_event_for(reason));
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}
