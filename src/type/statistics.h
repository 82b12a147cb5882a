/* Keeps ANALYZE from copying faces into the statistics catalogs. */
#ifndef FACEVEC_TYPE_STATISTICS_H
#define FACEVEC_TYPE_STATISTICS_H

extern void install_statistics_guard(void);

#endif
