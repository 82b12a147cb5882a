#include "rig.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "engine/codec/codec.h"
#include "common/service/memory.h"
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
	CHECK(server_run(&rig.settings, rig.listener, -1, rig.stop));
	return unused;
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

void
rig_stop(void)
{
	eventfd_write(rig.stop, 1);
	pthread_join(rig.thread, NULL);
	close(rig.stop);
	unlink(rig.address.sun_path);
	rmdir(rig.folder);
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

Status
rig_lease(Channel *channel, CacheKey key, uint64_t stamp, size_t table_rows)
{
	LeaseRequest request = {.key = key, .stamp = stamp, .table_blocks = BLOCKS_OF(table_rows)};
	return rig_call(channel, OP_LEASE, &request, sizeof request);
}

static Status
put_once(Channel *channel, size_t bytes, size_t first, const void *values, size_t count)
{
	size_t blocks = BLOCKS_OF(count), updates_at = round_up(sizeof(PutRequest) + bytes, 8);
	size_t length = updates_at + blocks * sizeof(BlockUpdate) + count * sizeof(uint16_t);
	char *body = channel_reserve(channel, length);
	BlockUpdate *updates = (BlockUpdate *) (body + updates_at);
	uint16_t *offsets = (uint16_t *) (updates + blocks);

	*(PutRequest *) body = (PutRequest){blocks, count};
	memcpy(body + sizeof(PutRequest), values, bytes);
	for (size_t b = 0; b < blocks; b++)
		updates[b] = (BlockUpdate){
			first / BLOCK_TUPLES + b, MIN(BLOCK_TUPLES, count - b * BLOCK_TUPLES), {1, 1, 0}};
	for (size_t i = 0; i < count; i++)
		offsets[i] = (uint16_t) ROW_ID(i);
	return rig_call(channel, OP_PUT, NULL, length);
}

Status
rig_put(Channel *channel, Shape shape, size_t first, const void *values, size_t count)
{
	size_t size = value_bytes(shape), most = round_up(PUT_BYTES / size, BLOCK_TUPLES);
	Status status = STATUS_SUCCESS;

	for (size_t done = 0; done < count && !status; done += most)
		status = put_once(channel, MIN(most, count - done) * size, first + done,
		                  (const char *) values + done * size, MIN(most, count - done));
	return status;
}

Status
rig_commit(Channel *channel, uint64_t stamp, size_t table_rows)
{
	CommitRequest request = {.stamp = stamp, .blocks = BLOCKS_OF(table_rows)};
	return rig_call(channel, OP_COMMIT, &request, sizeof request);
}

Status
rig_load(Channel *channel, CacheKey key, uint64_t stamp, const void *values, size_t rows)
{
	for (int loads = 0;; loads++)
	{
		Status status = rig_lease(channel, key, stamp, rows);
		if (status || !((LeaseReply *) channel->buffer)->granted)
			return status;
		CHECK(loads < 2);
		status = rig_put(channel, key.shape, 0, values, rows);
		status = status ? status : rig_commit(channel, stamp, rows);
		if (status)
			return status;
	}
}

void
rig_ask(Channel *channel, SearchRequest request, const void *probes)
{
	size_t bytes = request.probes * value_bytes(request.key.shape);
	SearchRequest *body = channel_reserve(channel, sizeof request + bytes);

	*body = request;
	memcpy(body + 1, probes, bytes);
	rig_send(channel, OP_SEARCH, NULL, sizeof request + bytes);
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
	}
	return answer;
}

RigAnswer
rig_search(Channel *channel, SearchRequest request, const void *probes)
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
