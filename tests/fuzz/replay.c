/* Runs a fuzz target without libFuzzer: on each file of its corpus, cut short at every length. */
#include "tests/fuzz/target.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void)
{
    static uint8_t data[1 << 16];
    size_t files = 0;
    DIR *folder = opendir(fuzz_corpus);
    if (!folder) {
        perror(fuzz_corpus);
        return EXIT_FAILURE;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.') {
            continue;
        }
        (void)fprintf(stderr, "%s\n", entry->d_name);
        const int file = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
        const ssize_t size = read(file, data, sizeof data);
        if (size < 0) {
            perror(entry->d_name);
            abort();
        }
        close(file);
        for (size_t length = 0; length <= (size_t)size; length++) {
            LLVMFuzzerTestOneInput(data, length);
        }
        files++;
    }
    closedir(folder);
    return files ? EXIT_SUCCESS : EXIT_FAILURE;
}
