/* What facevec_prewarm does. */
#ifndef FACEVEC_ADMIN_PREWARM_RELATION_H
#define FACEVEC_ADMIN_PREWARM_RELATION_H

/* `column` may be NULL. Returns the number of pages sent. */
extern uint64 prewarm_relation(Oid relation, const char *column);

#endif
