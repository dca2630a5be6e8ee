/* A program that needs only liblockstep_comm. Exits with 0 on two ranks. */
#include <lockstep/comm.h>

int main(void) {
    ls_group *world = ls_group_from_env(NULL);
    int32_t ranks = 1;
    ls_all_reduce(world, ls_buffer_of(&ranks, LS_INT32, 1), LS_SUM, NULL);
    return ls_error_report(stderr) + (ranks != 2);
}
