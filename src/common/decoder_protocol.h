/*
 * What a backend and its decoder process say to each other, on a stream socket that is the
 * decoder's standard input. Uses no server header.
 */
#ifndef FACEVEC_COMMON_DECODER_PROTOCOL_H
#define FACEVEC_COMMON_DECODER_PROTOCOL_H

#include <stdint.h>

/* Followed by the file. */
typedef struct DecodeRequest
{
	uint32_t reader; /* a FormatReader */
	uint32_t file_bytes;
	uint64_t memory_limit;
} DecodeRequest;

/* Unless it `failed`, followed by uint8_t pixels[height][width]. */
typedef struct DecodeReply
{
	int32_t width;
	int32_t height;
	uint8_t flip_x;
	uint8_t flip_y;
	uint8_t transpose;
	uint8_t failed;
	uint32_t fault; /* an ImageFault */
	char cause[240];
} DecodeReply;

#endif
