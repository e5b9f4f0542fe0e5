/* Calls the toolkit's header-only NVTX, which does nothing unless a profiler has attached. */
#include "plugins/flow/timeline/nvtx.h"

#ifdef HAVE_NVTX

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static nvtxDomainHandle_t created_domain;

static void create_domain(void)
{
    created_domain = nvtxDomainCreateA("gpubuf");
}

static nvtxDomainHandle_t domain(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    return created_domain;
}

#define MESSAGE(text)                                                                              \
    (&(nvtxEventAttributes_t){.version = NVTX_VERSION,                                             \
                              .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,                               \
                              .messageType = NVTX_MESSAGE_TYPE_ASCII,                              \
                              .message.ascii = (text)})
#define WITH_NVTX(call, unused) (call)

#else

#define WITH_NVTX(call, unused) ((void)(unused))

#endif

uint64_t nvtx_start(const char *text)
{
    uint64_t range = 0;
    WITH_NVTX(range = nvtxDomainRangeStartEx(domain(), MESSAGE(text)), text);
    return range;
}

void nvtx_end(uint64_t range)
{
    WITH_NVTX(nvtxDomainRangeEnd(domain(), range), range);
}

void nvtx_push(const char *text)
{
    WITH_NVTX(nvtxDomainRangePushEx(domain(), MESSAGE(text)), text);
}

void nvtx_pop(void)
{
    WITH_NVTX(nvtxDomainRangePop(domain()), 0);
}

void nvtx_mark(const char *text)
{
    WITH_NVTX(nvtxDomainMarkEx(domain(), MESSAGE(text)), text);
}
