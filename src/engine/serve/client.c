#include "engine/serve/client.h"

static const char *const messages[] = {
	[STATUS_STALE] = "the cache was changed or evicted",
	[STATUS_NO_DEVICE] = "no usable GPU was found",
	[STATUS_NO_MEMORY] = "the cache does not fit in the memory that is free and allowed",
	[STATUS_TOO_LARGE] = "one probe has more than 16,777,216 candidates",
	[STATUS_BAD_REQUEST] = "the request is malformed",
	[STATUS_FAILED] = "a device failed",
};

void *
client_reply_buffer(Client *client, size_t length)
{
	void *buffer = channel_reserve(&client->channel, length);
	if (!buffer)
		client_report(client, STATUS_NO_MEMORY);
	return buffer;
}

void
client_reply(Client *client, size_t length)
{
	channel_send(&client->channel, STATUS_SUCCESS, length);
}

void
client_report(Client *client, Status status)
{
	if (status == STATUS_SUCCESS)
		client_reply(client, 0);
	else
		channel_refuse(&client->channel, status, messages[status]);
}
