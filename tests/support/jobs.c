#include "support/jobs.h"

#include "support/files.h"

pid_t pid_in(const char *path) {
    wait_for_text(path, "\n");
    char *text = read_file(path, NULL);
    pid_t pid = (pid_t)strtol(text, NULL, 10);
    free(text);
    assert_true(pid > 1);
    return pid;
}

int occurrences(const char *text, const char *fragment) {
    int count = 0;
    for (const char *at = strstr(text, fragment); at != NULL; at = strstr(at + 1, fragment)) {
        count++;
    }
    return count;
}

void name_self(void) {
    char *path = realpath("/proc/self/exe", NULL);
    setenv("self", path == NULL ? "" : path, 1);
    free(path);
}
