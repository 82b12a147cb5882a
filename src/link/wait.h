/* What pg_stat_activity shows while facevec waits. Before version 17 that is only "Extension". */
#ifndef FACEVEC_LINK_WAIT_H
#define FACEVEC_LINK_WAIT_H

#include "utils/wait_event.h"

typedef enum WaitReason
{
	WAIT_FOR_ENGINE,
	WAIT_FOR_LOAD,
	WAIT_FOR_IMAGING,
	WAIT_FOR_START,
	WAIT_FOR_STOP,
	WAIT_IN_WORKER,
	WAIT_REASON_COUNT,
} WaitReason;

extern uint32 wait_event_for(WaitReason reason);

/* It can be interrupted, and may end early. */
extern void pause_for(WaitReason reason, long milliseconds);

#endif
