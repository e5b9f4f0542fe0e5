/* A whole flow with the table of release 0.1.0: the async flow at $ASYNC_FLOW_PATH, less every
   operation that has been added since. */
#include <dlfcn.h>
#include <gpubuf/flow.h>
#include <stdlib.h>

const gpubuf_flow *gpubuf_flow_entry(void)
{
    static gpubuf_flow table;
    const char *path = getenv("ASYNC_FLOW_PATH");
    void *async = path ? dlopen(path, RTLD_NOW) : NULL;
    const gpubuf_flow *(*entry)(void) = NULL;
    *(void **)&entry = async ? dlsym(async, "gpubuf_flow_entry") : NULL;
    if (!entry) {
        return NULL;
    }
    table = *entry();
    table.plugin.size = offsetof(gpubuf_flow, trim);
    table.plugin.name = "old_whole";
    return &table;
}
