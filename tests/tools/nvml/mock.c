/* A libnvidia-ml.so.1 whose devices have as many MiB free as the number of their PCI bus. It knows
   none on a bus above 2. */
#include <gpubuf/types.h>

#include <stdlib.h>
#include <string.h>

enum {
    SUCCESS = 0,
    NOT_FOUND = 6,
    BUSES = 3
};

GPUBUF_API int nvmlInit_v2(void);
GPUBUF_API int nvmlDeviceGetHandleByPciBusId_v2(const char *pci_id, void **out);
GPUBUF_API int nvmlDeviceGetMemoryInfo(void *device, unsigned long long total_free_used[3]);

static char devices[BUSES];

int nvmlInit_v2(void)
{
    return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *pci_id, void **out)
{
    const unsigned long bus = strtoul(strchr(pci_id, ':') + 1, NULL, 16);
    if (bus >= BUSES) {
        return NOT_FOUND;
    }
    *out = &devices[bus];
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long total_free_used[3])
{
    total_free_used[1] = (unsigned long long)((char *)device - devices) << 20U;
    return SUCCESS;
}
