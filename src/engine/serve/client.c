#include "engine/serve/client.h"

static const char *const messages[] = {
	[STATUS_STALE] = "the cache was changed or evicted",
	[STATUS_NO_DEVICE] = "no usable GPU was found",
	[STATUS_NO_MEMORY] = "the cache does not fit in the memory that is free and allowed",
	[STATUS_TOO_LARGE] = "one probe has more than 16,777,216 candidates",
	[STATUS_BAD_REQUEST] = "the request is malformed",
	[STATUS_FAILED] = "a device failed",
};

static void
unpin(Channel *channel)
{
	Device *gpu = devices_for(PLACE_GPU).items;

	gpu->backend->unpin(gpu->context, channel->buffer);
}

void
client_pin_buffer(Client *client)
{
	Channel *channel = &client->channel;
	DeviceList gpus = devices_for(PLACE_GPU);

	if (gpus.count == 0 || channel->before_unmapping || channel->mapped < CHANNEL_KEPT_BYTES)
		return;
	gpus.items->backend->pin(gpus.items->context, channel->buffer, CHANNEL_KEPT_BYTES);
	channel->before_unmapping = unpin;
}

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
