/* The connections of backends, and the order in which their requests are served. */
#ifndef FACEVEC_IMAGING_CLIENTS_H
#define FACEVEC_IMAGING_CLIENTS_H

#include "common/channel.h"

typedef struct ImagingClient
{
	Channel channel;
	Message request;
	bool waiting; /* its request has not been taken up yet */
	bool gone;    /* it is closed once no job runs */
	struct ImagingClient *next;
} ImagingClient;

/* Seconds on a clock that never jumps. */
extern double now(void);

/*
 * Takes up the next request, or returns NULL at the deadline. While a job of `owner` runs, only its
 * own requests and anyone's OP_IMAGES are taken up, and NULL also means that it is gone.
 */
extern ImagingClient *next_client(const ImagingClient *owner, double deadline);

#endif
