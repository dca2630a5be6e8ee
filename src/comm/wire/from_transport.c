/* Starting a group on a transport that the program supplies. */
#include "base/options.h"
#include "comm/group.h"
#include "comm/wire/wire.h"

ls_group *ls_group_from_transport(const ls_transport *given, int rank, int size,
                                  const ls_group_opts *opts) {
    static const char op[] = "group_from_transport";
    ls_transport transport = LS_DEFAULTS(ls_transport);
    if (ls__require(op, "the transport", given) && ls__options_read(op, &transport, given) &&
        (transport.name == NULL || transport.open == NULL || transport.advance == NULL ||
         transport.close == NULL)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: the transport needs a name, open, advance and close",
                     op);
    }
    ls__roster roster;
    ls__roster_init(&roster, op, rank, size, opts);
    ls_group *group = ls__group_new(&roster);
    return group == NULL ? NULL : ls__group_join(group, ls__wire_open(&transport, &group->roster));
}
