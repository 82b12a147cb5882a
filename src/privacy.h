/* Keeps faces out of the server log. */
#ifndef FACEVEC_PRIVACY_H
#define FACEVEC_PRIVACY_H

#include "fmgr.h"

/* Stands in a message for what its reader may not see. */
#define WITHHELD "<withheld>"

/* From now on, whatever the running statement logs is logged without its text and its values. */
extern void statement_handles_faces(void);

/* Starts the definition of a function that SQL calls. Nothing else is exported. */
#define SQL_FUNCTION(name)                                                                         \
	static inline Datum name##_body(PG_FUNCTION_ARGS);                                             \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                               \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	Datum name(PG_FUNCTION_ARGS)                                                                   \
	{                                                                                              \
		statement_handles_faces();                                                                 \
		return name##_body(fcinfo);                                                                \
	}                                                                                              \
	static inline Datum name##_body(PG_FUNCTION_ARGS)

extern void install_log_filter(void);

#endif
