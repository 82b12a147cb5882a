#include "postgres.h"

#include "link/sweep_client.h"

/* Pages full of values fill a put with about this many. */
#define FIRST_BLOCKS_WANTED 512

/* Checking this many unchanged pages takes a few milliseconds. */
#define MOST_BLOCKS_WANTED 8192

static Reply
send_put(const SweepRequest *request, PutWriter *put)
{
	size_t length = put_finish(put);

	memcpy(link_buffer(SERVICE_ENGINE, length), request, sizeof *request);
	return link_call(SERVICE_ENGINE, OP_SWEEP, length);
}

/* Aims at a put that is nearly full: what does not fit waits until all else has been handed out. */
static uint32
next_blocks_wanted(uint32 blocks, const PutWriter *put)
{
	double fitting = 0.9 * blocks / Max(put_fullness(put), 0.01);

	return (uint32) Max(1, Min(fitting, MOST_BLOCKS_WANTED));
}

Reply
share_sweep(SweepRequest request, const Sweeper *sweeper)
{
	BlockState *cached = palloc(MOST_BLOCKS_WANTED * sizeof *cached);
	Reply reply;

	Assert(request.sweep == 0 && sweeper->put->start == sizeof request);
	request.want = FIRST_BLOCKS_WANTED;
	while ((reply = send_put(&request, sweeper->put)).status == STATUS_SUCCESS)
	{
		SweepReply task = *(const SweepReply *) reply.body;

		if (task.count == 0)
			break;
		Assert(task.count <= request.want);
		memcpy(cached, (const SweepReply *) reply.body + 1, task.count * sizeof *cached);
		if (request.sweep == 0 && sweeper->joined && !sweeper->joined(sweeper->argument, &task))
		{
			reply = STALE_REPLY;
			break;
		}
		request.sweep = task.state.sweep;
		request.first = task.first;
		for (request.count = 0; request.count < task.count && put_fullness(sweeper->put) < 1;
		     request.count++)
			sweeper->add_block(sweeper->argument, task.first + request.count,
			                   cached[request.count]);
		request.want = next_blocks_wanted(request.count, sweeper->put);
	}
	pfree(cached);
	return reply;
}
