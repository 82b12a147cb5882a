#include "rig.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "engine/cache/cache.h"
#include "engine/codec/codec.h"
#include "common/service/memory.h"
#include "engine/cache/layering.h"
#include "engine/serve/server.h"

#define PUT_BYTES (4 << 20)
#define SPINS 2000
#define TIMEOUT_MS 600000

char rig_case[256];

static struct
{
	ServiceSettings settings;
	char folder[32];
	struct sockaddr_un address;
	int listener;
	int stop;
	pthread_t thread;
	bool ended_well;
	SweepRequest sweep;
} rig;

ServiceSettings
rig_settings(int gpus)
{
	return (ServiceSettings){.gpu_count = gpus,
	                         .gpu_memory_limit = -1,
	                         .cpu_memory_limit = (int64_t) 16 << 30,
	                         .cpu_threads = (int) sysconf(_SC_NPROCESSORS_ONLN)};
}

static void *
serve(void *unused)
{
	rig.ended_well = server_run(&rig.settings, rig.listener, -1, rig.stop);
	return unused;
}

void
rig_scale_down(bool defers)
{
	fewest_gpu_bytes_for_layers = 0;
#ifdef HAVE_CUDA
	least_bytes_to_defer = defers ? 0 : INFINITY;
#else
	(void) defers;
#endif
}

void
rig_start(ServiceSettings settings)
{
	rig.settings = settings;
	snprintf(rig.folder, sizeof rig.folder, "/tmp/facevec-rig.XXXXXX");
	CHECK(mkdtemp(rig.folder));
	rig.address.sun_family = AF_UNIX;
	snprintf(rig.address.sun_path, sizeof rig.address.sun_path, "%s/socket", rig.folder);
	rig.listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
	rig.stop = eventfd(0, 0);
	CHECK(bind(rig.listener, (struct sockaddr *) &rig.address, sizeof rig.address) == 0);
	CHECK(listen(rig.listener, SOMAXCONN) == 0);
	CHECK(pthread_create(&rig.thread, NULL, serve, NULL) == 0);
}

bool
rig_join(void)
{
	eventfd_write(rig.stop, 1);
	pthread_join(rig.thread, NULL);
	close(rig.stop);
	unlink(rig.address.sun_path);
	rmdir(rig.folder);
	return rig.ended_well;
}

void
rig_stop(void)
{
	CHECK(rig_join());
}

Channel
rig_connect(void)
{
	Channel channel;
	int peer = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	CHECK(connect(peer, (struct sockaddr *) &rig.address, sizeof rig.address) == 0);
	CHECK(channel_open(&channel, peer));
	return channel;
}

void
rig_send(Channel *channel, Operation operation, const void *body, size_t length)
{
	if (body)
		memcpy(channel_reserve(channel, length), body, length);
	CHECK(channel_send(channel, operation, length));
}

Message
rig_receive(Channel *channel)
{
	Message message;
	Arrival arrival;

	for (int spins = 0; (arrival = channel_receive(channel, &message)) == ARRIVAL_NONE; spins++)
	{
		if (channel->worth_spinning && spins < SPINS)
			sched_yield();
		else
			CHECK(poll(&(struct pollfd){channel->socket, POLLIN, 0}, 1, TIMEOUT_MS) != 0);
	}
	CHECK(arrival == ARRIVAL_MESSAGE);
	return message;
}

Status
rig_call(Channel *channel, Operation operation, const void *body, size_t length)
{
	rig_send(channel, operation, body, length);
	return rig_receive(channel).code;
}

size_t
rig_write_put(Channel *channel, size_t at, Shape shape, RigRows rows)
{
	static uint64_t hashes;
	size_t blocks = BLOCKS_OF(rows.count), count = rows.values ? rows.count : 0;
	size_t bytes = count * value_bytes(shape), tag_count = count_tags(rows.tags.ids);
	size_t updates_at = round_up(at + sizeof(PutRequest) + bytes, 8);
	size_t offsets_at = updates_at + blocks * sizeof(BlockUpdate);
	size_t tags_at = round_up(offsets_at + count * sizeof(uint16_t), 8);
	size_t nulls_at = tags_at + count * tag_count * sizeof(int64_t);
	size_t end = round_up(nulls_at + (tag_count ? count : 0), 8);
	char *body = channel_reserve(channel, end);

	*(PutRequest *) (body + at) = (PutRequest){blocks, count};
	for (size_t b = 0; b < blocks; b++)
	{
		BlockUpdate *update = (BlockUpdate *) (body + updates_at) + b;

		*update =
			(BlockUpdate){.block = rows.first / BLOCK_TUPLES + b, .state.oddities = rows.oddities};
		if (!rows.values)
			continue;
		update->rows = MIN(BLOCK_TUPLES, count - b * BLOCK_TUPLES);
		update->state.lsn = 1;
		update->state.hash = rows.hash ?: ++hashes << 8;
	}
	for (size_t i = 0; i < count; i++)
		((uint16_t *) (body + offsets_at))[i] = (uint16_t) ROW_ID(i);
	if (count > 0)
		memcpy(body + at + sizeof(PutRequest), rows.values, bytes);
	if (count > 0 && rows.tags.values && rows.tags.nulls)
	{
		memcpy(body + tags_at, rows.tags.values, nulls_at - tags_at);
		memcpy(body + nulls_at, rows.tags.nulls, count);
	}
	return end;
}

SweepRequest
rig_sweep_request(CacheKey key, uint64_t stamp, size_t table_rows)
{
	return (SweepRequest){.key = key,
	                      .want = BLOCKS_OF(PUT_BYTES / value_bytes(key.shape)),
	                      .flags = SWEEP_START,
	                      .table_blocks = BLOCKS_OF(table_rows),
	                      .role = 1,
	                      .table_owner = 1,
	                      .stamp = stamp};
}

Status
rig_sweep(Channel *channel, SweepRequest request, RigRows rows)
{
	size_t length = rig_write_put(channel, sizeof request, request.key.shape, rows);

	request.first = rows.first / BLOCK_TUPLES;
	request.count = BLOCKS_OF(rows.count);
	memcpy(channel->buffer, &request, sizeof request);
	return rig_call(channel, OP_SWEEP, NULL, length);
}

Status
rig_patch(Channel *channel, PatchRequest request, RigRows rows)
{
	size_t length = rig_write_put(channel, sizeof request, request.key.shape, rows);

	memcpy(channel->buffer, &request, sizeof request);
	return rig_call(channel, OP_PATCH, NULL, length);
}

/* The rows of some blocks; none if the table ends before them. */
static RigRows
rows_of_run(RigRows all, Shape shape, uint32_t first_block, uint32_t blocks)
{
	RigRows run = all;

	run.first = (size_t) first_block * BLOCK_TUPLES;
	run.count = (size_t) blocks * BLOCK_TUPLES;
	if (run.first >= all.count)
	{
		run.values = NULL;
		return run;
	}
	run.count = MIN(run.count, all.count - run.first);
	run.values = (const char *) all.values + run.first * value_bytes(shape);
	if (all.tags.values)
	{
		run.tags.values += run.first * count_tags(all.tags.ids);
		run.tags.nulls += run.first;
	}
	return run;
}

Status
rig_sweep_all(Channel *channel, SweepRequest request, RigRows rows)
{
	Status status = rig_sweep(channel, request, (RigRows){0});

	while (!status && ((SweepReply *) channel->buffer)->count > 0)
	{
		SweepReply reply = *(SweepReply *) channel->buffer;

		CHECK(memcmp(reply.state.tags, rows.tags.ids, sizeof reply.state.tags) == 0);
		request.sweep = reply.state.sweep;
		status = rig_sweep(channel, request,
		                   rows_of_run(rows, request.key.shape, reply.first, reply.count));
	}
	return status;
}

Status
rig_load_tagged(Channel *channel, CacheKey key, uint64_t stamp, const void *values, size_t rows,
                RigTags tags)
{
	SweepRequest request = rig_sweep_request(key, stamp, rows);

	request.family = tags.family;
	memcpy(request.tags, tags.ids, sizeof request.tags);
	return rig_sweep_all(channel, request,
	                     (RigRows){.count = rows, .values = values, .tags = tags});
}

Status
rig_load(Channel *channel, CacheKey key, uint64_t stamp, const void *values, size_t rows)
{
	return rig_load_tagged(channel, key, stamp, values, rows, (RigTags){0});
}

Status
rig_begin_sweep(Channel *channel, CacheKey key, uint64_t stamp, size_t table_rows)
{
	rig.sweep = rig_sweep_request(key, stamp, table_rows);

	Status status = rig_sweep(channel, rig.sweep, (RigRows){0});
	rig.sweep.sweep = ((SweepReply *) channel->buffer)->state.sweep;
	rig.sweep.want = 0;
	return status;
}

Status
rig_put(Channel *channel, Shape shape, size_t first, const void *values, size_t count)
{
	size_t size = value_bytes(shape), most = round_up(PUT_BYTES / size, BLOCK_TUPLES);
	Status status = STATUS_SUCCESS;

	for (size_t done = 0; done < count && !status; done += most)
		status = rig_sweep(channel, rig.sweep,
		                   (RigRows){.first = first + done,
		                             .count = MIN(most, count - done),
		                             .values = (const char *) values + done * size});
	return status;
}

Status
rig_end_sweep(Channel *channel, uint64_t stamp, size_t table_rows)
{
	SweepRequest rest = rig.sweep;

	CHECK(stamp == rest.stamp);
	rest.count = BLOCKS_OF(table_rows);
	rest.want = 1;
	memcpy(channel->buffer, &rest, sizeof rest);

	Status status = rig_call(channel, OP_SWEEP, NULL,
	                         rig_write_put(channel, sizeof rest, rest.key.shape, (RigRows){0}));
	while (!status && ((SweepReply *) channel->buffer)->count > 0)
		status = rig_sweep(
			channel, rest,
			(RigRows){.first = (size_t) ((SweepReply *) channel->buffer)->first * BLOCK_TUPLES,
		              .count = BLOCK_TUPLES});
	return status;
}

void
rig_ask_message(Channel *channel, const SearchMessage *message)
{
	char *body = channel_reserve(channel, search_message_write(message, NULL));

	rig_send(channel, OP_SEARCH, NULL, search_message_write(message, body));
}

void
rig_ask(Channel *channel, RigSearch request, const void *probes)
{
	SearchedCache cache = {.key = request.key, .stamp = request.stamp};
	SearchHead head = {request.want, request.max_distance, request.metric, request.probes,
	                   .cache_count = 1};

	rig_ask_message(channel, &(SearchMessage){.head = head, .caches = &cache, .probes = probes});
}

RigAnswer
rig_answer(Channel *channel)
{
	RigAnswer answer = {.status = rig_receive(channel).code};

	if (answer.status == STATUS_SUCCESS)
	{
		answer.reply = *(SearchReply *) channel->buffer;
		answer.answers = (ProbeAnswer *) (channel->buffer + sizeof(SearchReply));
		answer.candidates = (const Candidate *) (answer.answers + answer.reply.answered);
		answer.status = answer.reply.stale > 0 ? STATUS_STALE : STATUS_SUCCESS;
	}
	return answer;
}

RigAnswer
rig_search(Channel *channel, RigSearch request, const void *probes)
{
	rig_ask(channel, request, probes);
	return rig_answer(channel);
}

CacheInfo
rig_cache(Channel *channel, uint32_t table)
{
	rig_send(channel, OP_CACHES, NULL, 0);
	size_t count = rig_receive(channel).length / sizeof(CacheInfo);

	for (const CacheInfo *info = (CacheInfo *) channel->buffer; count > 0; info++, count--)
		if (info->key.table == table)
			return *info;
	return (CacheInfo){0};
}

CacheInfo
rig_settled_cache(Channel *channel, uint32_t table)
{
	CacheInfo info;

	while ((info = rig_cache(channel, table)).awaits_layers)
		usleep(5000);
	return info;
}
