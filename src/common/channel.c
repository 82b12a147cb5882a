#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "common/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SMALLEST_BUFFER ((size_t) 64 << 10)

/* The first message of a connection carries the buffer's descriptor. */
typedef struct Greeting
{
	struct msghdr header;
	struct iovec part;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} Greeting;

static void
greeting_init(Greeting *greeting, Message *message)
{
	memset(greeting, 0, sizeof *greeting);
	greeting->part = (struct iovec){message, sizeof *message};
	greeting->header.msg_iov = &greeting->part;
	greeting->header.msg_iovlen = 1;
	greeting->header.msg_control = greeting->control;
	greeting->header.msg_controllen = sizeof greeting->control;
}

static void
announce_unmapping(Channel *channel)
{
	if (channel->before_unmapping)
		channel->before_unmapping(channel);
	channel->before_unmapping = NULL;
}

/* Maps all of the memory file, which the peer may have grown. */
static bool
map_buffer(Channel *channel)
{
	struct stat file;
	if (fstat(channel->memory, &file) != 0)
		return false;

	announce_unmapping(channel);
	void *buffer =
		channel->buffer
			? mremap(channel->buffer, channel->mapped, file.st_size, MREMAP_MAYMOVE)
			: mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, channel->memory, 0);
	if (buffer == MAP_FAILED)
		return false;
	madvise(buffer, file.st_size, MADV_DONTDUMP);
	channel->buffer = buffer;
	channel->mapped = file.st_size;
	return true;
}

bool
channel_open(Channel *channel, int socket)
{
	*channel = (Channel){.socket = socket};
	channel->memory = memfd_create("facevec", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (channel->memory < 0 || fcntl(channel->memory, F_ADD_SEALS, F_SEAL_SHRINK) != 0 ||
	    !channel_reserve(channel, SMALLEST_BUFFER))
		return false;

	Message message = {.version = LINK_VERSION};
	Greeting greeting;
	greeting_init(&greeting, &message);
	struct cmsghdr *rights = CMSG_FIRSTHDR(&greeting.header);
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	rights->cmsg_len = CMSG_LEN(sizeof(int));
	memcpy(CMSG_DATA(rights), &channel->memory, sizeof(int));
	return sendmsg(socket, &greeting.header, MSG_NOSIGNAL) == sizeof message;
}

bool
channel_accept(Channel *channel, int listener)
{
	*channel = (Channel){.memory = -1};
	channel->socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	return channel->socket >= 0;
}

void *
channel_reserve(Channel *channel, size_t length)
{
	if (length <= channel->mapped)
		return channel->buffer;

	size_t size = SMALLEST_BUFFER;
	while (size < length && size <= SIZE_MAX / 4)
		size *= 2;
	/* The seal refuses this if the peer has grown the file further, which is as good. */
	if (ftruncate(channel->memory, size) != 0 && errno != EPERM)
		return NULL;
	return map_buffer(channel) && length <= channel->mapped ? channel->buffer : NULL;
}

bool
channel_send(Channel *channel, uint32_t code, size_t length)
{
	Message message = {LINK_VERSION, channel->worth_spinning, code, length};
	return send(channel->socket, &message, sizeof message, MSG_NOSIGNAL | MSG_DONTWAIT) ==
	       sizeof message;
}

bool
channel_refuse(Channel *channel, uint32_t status, const char *text)
{
	size_t length = strlen(text) + 1;
	if (!channel_reserve(channel, length))
		return false;
	memcpy(channel->buffer, text, length);
	return channel_send(channel, status, length);
}

static Arrival
classify(ssize_t received, const Message *message)
{
	if (received < 0 && (errno == EAGAIN || errno == EINTR))
		return ARRIVAL_NONE;
	if (received != sizeof *message || message->version < LINK_VERSION)
		return ARRIVAL_CLOSED;
	return message->version > LINK_VERSION ? ARRIVAL_MISMATCH : ARRIVAL_MESSAGE;
}

static Arrival
receive_greeting(Channel *channel)
{
	Message message;
	Greeting greeting;
	greeting_init(&greeting, &message);
	ssize_t received = recvmsg(channel->socket, &greeting.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	struct cmsghdr *rights = received > 0 ? CMSG_FIRSTHDR(&greeting.header) : NULL;
	if (rights && rights->cmsg_type == SCM_RIGHTS)
		memcpy(&channel->memory, CMSG_DATA(rights), sizeof(int));

	Arrival arrival = classify(received, &message);
	return arrival == ARRIVAL_MESSAGE && !map_buffer(channel) ? ARRIVAL_CLOSED : arrival;
}

Arrival
channel_receive(Channel *channel, Message *message)
{
	Arrival arrival = channel->buffer ? ARRIVAL_MESSAGE : receive_greeting(channel);
	if (arrival == ARRIVAL_MESSAGE)
		arrival = classify(recv(channel->socket, message, sizeof *message, MSG_DONTWAIT), message);
	if (arrival != ARRIVAL_MESSAGE)
		return arrival;

	if (message->length > channel->mapped &&
	    (!map_buffer(channel) || message->length > channel->mapped))
		return ARRIVAL_CLOSED;
	channel->worth_spinning = message->worth_spinning;
	return ARRIVAL_MESSAGE;
}

void
channel_scrub(Channel *channel, size_t length)
{
	if (length > CHANNEL_KEPT_BYTES)
		fallocate(channel->memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, CHANNEL_KEPT_BYTES,
		          channel->mapped - CHANNEL_KEPT_BYTES);
	explicit_bzero(channel->buffer, length < CHANNEL_KEPT_BYTES ? length : CHANNEL_KEPT_BYTES);
}

void
channel_close(Channel *channel)
{
	announce_unmapping(channel);
	if (channel->buffer)
		munmap(channel->buffer, channel->mapped);
	if (channel->memory >= 0)
		close(channel->memory);
	close(channel->socket);
	*channel = (Channel){.socket = -1, .memory = -1};
}
