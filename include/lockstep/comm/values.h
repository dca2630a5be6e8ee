/* Moving opaque values whose length the receiver does not know.
 *
 * These calls block, and cannot be coalesced. A value that comes out is new memory, followed by a
 * zero byte, for the caller to free(). After a failure, all that would have come out are NULL. */
#ifndef LOCKSTEP_COMM_VALUES_H
#define LOCKSTEP_COMM_VALUES_H

#include <lockstep/comm/messages.h>

LS_BEGIN_DECLS

typedef struct ls_value {
    void *data;
    size_t size;
} ls_value;

/* Every rank, the root too, gets a copy of the root's input. Other inputs are ignored. */
ls_status ls_broadcast_value(ls_group *group, ls_value *output, ls_value input, int root,
                             const ls_call_opts *opts);

/* `outputs` and `inputs` have a value for each rank. Where there is a root, only it needs them. */
ls_status ls_all_gather_values(ls_group *group, ls_value *outputs, ls_value input,
                               const ls_call_opts *opts);
ls_status ls_gather_values(ls_group *group, ls_value *outputs, ls_value input, int root,
                           const ls_call_opts *opts);
ls_status ls_scatter_values(ls_group *group, ls_value *output, const ls_value *inputs, int root,
                            const ls_call_opts *opts);

/* Each is two messages, so only one thread at a time may use a tag for them. */
ls_status ls_send_value(ls_group *group, ls_value input, int destination, int tag,
                        const ls_call_opts *opts);
ls_status ls_receive_value(ls_group *group, ls_value *output, int source, int tag, int *sender,
                           const ls_call_opts *opts);

LS_END_DECLS

#endif
