#include "postgres.h"

#include "mirror/failure.h"

void
raise_failure(const char *table, Reply reply)
{
	const char *reason = reply.body;

	Assert(reply.status != STATUS_SUCCESS);
	if (reply.status == STATUS_NO_DEVICE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		        errmsg("no GPU is available"), errdetail("The engine reported: %s.", reason),
		        errhint("Set facevec.device to auto or cpu."));
	if (reply.status == STATUS_NO_MEMORY)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
		        errmsg("cache of \"%s\" does not fit in the engine's memory", table),
		        errdetail("The engine reported: %s.", reason),
		        errhint("Raise facevec.gpu_memory_limit or facevec.cpu_memory_limit. With "
		                "facevec.device = auto a search does without the cache."));
	ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR),
	        errmsg("facevec engine could not serve \"%s\"", table),
	        errdetail("The cause: %s.", reason),
	        errhint("With facevec.device = auto a search does without the engine."));
}
