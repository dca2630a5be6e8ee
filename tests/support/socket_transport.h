/* A small transport over Unix sockets, written against the public table alone. */
#ifndef TESTS_SUPPORT_SOCKET_TRANSPORT_H
#define TESTS_SUPPORT_SOCKET_TRANSPORT_H

#include <lockstep/comm.h>

/* `job` tells this job's sockets from those of others, and must outlive the groups. */
ls_transport socket_transport(const char *job);

#endif
