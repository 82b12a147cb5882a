/* The facevec value and its type modifier. */
#ifndef FACEVEC_TYPE_FACEVEC_H
#define FACEVEC_TYPE_FACEVEC_H

#include "fmgr.h"

#include "common/metric.h"

/* Laid out like pgvector's vector, so one reader serves both. Every value is finite. */
typedef struct Facevec
{
	int32 vl_len_;
	int16 dims;
	int16 unused; /* zero */
	float values[FLEXIBLE_ARRAY_MEMBER];
} Facevec;

#define FACEVEC_SIZE(dims) (offsetof(Facevec, values) + sizeof(float) * (dims))
#define DatumGetFacevec(datum) ((Facevec *) PG_DETOAST_DATUM(datum))
#define PG_GETARG_FACEVEC(n) DatumGetFacevec(PG_GETARG_DATUM(n))

/* A zero vector in the current memory context. */
extern Facevec *facevec_new(int dims);

extern PGDLLEXPORT Datum facevec_out(PG_FUNCTION_ARGS);

/* Reads any spelling that text input takes, with its errors. */
extern Facevec *facevec_from_text(const char *text);
extern Facevec *facevec_from_json(Datum jsonb);

/* Converts an array of real, float8, integer or numeric as the casts do, with their errors. */
extern Facevec *facevec_from_array(Datum array);

/* Raises the error that every operator gives for vectors of different lengths. */
extern void check_same_dims(int a, int b);

/* Raise the errors for a length out of range, one that a modifier forbids, and NaN or infinity. */
extern void check_dims(int64 dims);
extern bool check_typmod(int32 typmod, int dims, struct Node *soft_errors);
extern void check_finite(const Facevec *vector);

extern bool all_finite(const float *values, int dims);

/* Rounds the result of arithmetic, and raises an error if it is too large. */
extern float result_to_float(double value);

/* 0 and METRIC_NONE where the modifier declares none. */
extern int typmod_dims(int32 typmod);
extern Metric typmod_metric(int32 typmod);

/* Raises an error that lists the names if there is no such metric. */
extern Metric metric_from_name(const char *name);
extern const char *metric_name(Metric metric);

#endif
