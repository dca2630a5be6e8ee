/* The shares are disjoint, and together they cover the mask, however few threads the ranks have.
 * So two jobs on one machine do not crowd onto its first cores: each of their shares holds ranks of
 * both, and the kernel spreads those within it. */
#include "launch/cores.h"

#include <limits.h>
#include <stdlib.h>

#include "base/shape.h"

enum { MOST_NODES = 64 };

/* What the kernel calls a CPU, and where it is. */
typedef struct hardware_thread {
    int node;
    int package;
    int core; /* the lowest-numbered of its siblings */
    int id;
} hardware_thread;

/* The threads in the order of where they are, in units that no share splits. */
typedef struct layout {
    hardware_thread threads[CPU_SETSIZE];
    int unit_starts[CPU_SETSIZE + 1];
    int units;
} layout;

static bool read_line(const char *path, char line[LS__CORE_LIST_BYTES]) {
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return false;
    }
    bool has_line = fgets(line, LS__CORE_LIST_BYTES, file) != NULL;
    fclose(file);
    return has_line;
}

static int read_topology(const char *root, int id, const char *name, int fallback) {
    char path[PATH_MAX];
    char line[LS__CORE_LIST_BYTES];
    snprintf(path, sizeof path, "%s/sys/devices/system/cpu/cpu%d/topology/%s", root, id, name);
    return read_line(path, line) ? (int)strtol(line, NULL, 10) : fallback;
}

static void read_nodes(const char *root, hardware_thread *threads, int count) {
    for (int node = 1; node < MOST_NODES; node++) {
        char path[PATH_MAX];
        char line[LS__CORE_LIST_BYTES];
        snprintf(path, sizeof path, "%s/sys/devices/system/node/node%d/cpulist", root, node);
        cpu_set_t members;
        ls__core_list_read(read_line(path, line) ? line : "", &members);
        for (int i = 0; i < count; i++) {
            if (CPU_ISSET((size_t)threads[i].id, &members)) {
                threads[i].node = node;
            }
        }
    }
}

static int compare_places(const void *first, const void *second) {
    const hardware_thread *a = first;
    const hardware_thread *b = second;
    if (a->node != b->node) {
        return a->node - b->node;
    }
    if (a->package != b->package) {
        return a->package - b->package;
    }
    return a->core != b->core ? a->core - b->core : a->id - b->id;
}

static void make_units(layout *machine, int count, bool are_whole_cores) {
    machine->units = 0;
    for (int i = 0; i < count; i++) {
        if (i == 0 || !are_whole_cores ||
            machine->threads[i].core != machine->threads[i - 1].core) {
            machine->unit_starts[machine->units++] = i;
        }
    }
    machine->unit_starts[machine->units] = count;
}

static void read_layout(const ls__core_request *request, layout *machine) {
    int count = 0;
    for (int id = 0; id < CPU_SETSIZE; id++) {
        if (CPU_ISSET((size_t)id, &request->mask)) {
            machine->threads[count++] = (hardware_thread){
                .package = read_topology(request->root, id, "physical_package_id", 0),
                .core = read_topology(request->root, id, "thread_siblings_list", id),
                .id = id};
        }
    }
    read_nodes(request->root, machine->threads, count);
    qsort(machine->threads, (size_t)count, sizeof *machine->threads, compare_places);
    make_units(machine, count, true);
    if (machine->units < request->ranks) {
        make_units(machine, count, false);
    }
}

/* Cuts `units` units, from number `first`, into even shares. */
static void deal(const layout *machine, int first, int units, int ranks, cpu_set_t *shares) {
    for (int rank = 0; rank < ranks; rank++) {
        int begin = machine->unit_starts[first + ls__part_start(units, ranks, rank)];
        int end = machine->unit_starts[first + ls__part_start(units, ranks, rank + 1)];
        CPU_ZERO(&shares[rank]);
        for (int i = begin; i < end; i++) {
            CPU_SET((size_t)machine->threads[i].id, &shares[rank]);
        }
    }
}

/* Gives each rank in turn to the NUMA node where its share would be largest, so no share spans two
 * nodes. */
static void deal_by_node(const layout *machine, int ranks, cpu_set_t *shares) {
    int units[MOST_NODES] = {0};
    int guests[MOST_NODES] = {0};
    for (int unit = 0; unit < machine->units; unit++) {
        units[machine->threads[machine->unit_starts[unit]].node]++;
    }
    for (int rank = 0; rank < ranks; rank++) {
        int best = 0;
        for (int node = 1; node < MOST_NODES; node++) {
            if (units[node] * (guests[best] + 1) > units[best] * (guests[node] + 1)) {
                best = node;
            }
        }
        guests[best]++;
    }
    int first = 0;
    for (int node = 0; node < MOST_NODES; node++) {
        deal(machine, first, units[node], guests[node], shares);
        first += units[node];
        shares += guests[node];
    }
}

static int smallest_share(const cpu_set_t *shares, int ranks) {
    int smallest = INT_MAX;
    for (int rank = 0; rank < ranks; rank++) {
        smallest = (int)ls__min(smallest, CPU_COUNT(&shares[rank]));
    }
    return smallest;
}

static int total_of(const cpu_set_t *shares, int ranks) {
    int total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        total += CPU_COUNT(&shares[rank]);
    }
    return total;
}

/* Returns the size of the smallest share. The slowest rank sets the pace, so keeping within nodes
 * may cost it a quarter of its cores at most, and none that its threads need. */
static int make_shares(const ls__core_request *request, cpu_set_t *shares) {
    layout machine;
    int ranks = request->ranks;
    read_layout(request, &machine);
    deal(&machine, 0, machine.units, ranks, shares);
    int even = smallest_share(shares, ranks);
    deal_by_node(&machine, ranks, shares);
    int by_node = smallest_share(shares, ranks);
    if (4 * by_node >= 3 * even && by_node >= request->threads &&
        total_of(shares, ranks) == CPU_COUNT(&request->mask)) {
        return by_node;
    }
    deal(&machine, 0, machine.units, ranks, shares);
    return even;
}

void ls__cores_plan(const ls__core_request *request, ls__core_plan *plan) {
    int fitting = request->allowance / request->ranks;
    plan->all = request->mask;
    plan->threads = request->threads > 0 ? request->threads : (int)ls__max(fitting, 1);
    plan->binds = request->binds && request->ranks > 1 && plan->threads <= fitting &&
                  request->ranks <= CPU_COUNT(&request->mask);
    if (plan->binds) {
        int smallest = make_shares(request, plan->shares);
        plan->binds = request->threads <= smallest;
        if (plan->binds) {
            plan->threads = (int)ls__min(plan->threads, smallest);
        }
    }
}
