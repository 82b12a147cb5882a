/* The distances that facevec orders by. Shared by the server and the engine. */
#ifndef FACEVEC_COMMON_METRIC_H
#define FACEVEC_COMMON_METRIC_H

#define FACEVEC_MAX_DIMS 16000

/* Column type modifiers store these numbers, so they never change. */
typedef enum Metric
{
	METRIC_NONE = 0,    /* a column that declares none */
	METRIC_COSINE = 1,  /* 1 - a.b / (|a| |b|), undefined for a zero vector */
	METRIC_L2 = 2,      /* |a - b| */
	METRIC_IP = 3,      /* -a.b */
	METRIC_SCORE = 4,   /* 2 - 2 a.b */
	METRIC_HAMMING = 5, /* differing bits of two 64-bit hashes */
} Metric;

#endif
